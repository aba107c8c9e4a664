"""The `gepa` package's own optimiser in a simulated world, at the world's prices.

It gets what our baselines get: all the search tasks, the free start-up check, and no charge for a trial that
it has already paid for. Merging is off, since a world cannot cross two agents.
"""

from itertools import count
from typing import NamedTuple

import gepa

from siftloop.core.jobs import Prepare, Propose, Trial
from siftloop.core.search import START
from siftloop.simulation.search import make_world
from siftloop.simulation.spec import WorldSpec
from siftloop.simulation.world import World


class Setup(NamedTuple):
    """The defaults are gepa's own, but for `reuse`."""

    minibatch: int = 3
    selection: str = "pareto"
    acceptance: str = "strict_improvement"
    reuse: bool = True


class WorldAdapter:
    """A candidate's one text is the name of an agent of the world."""

    def __init__(self, world: World, reuse: bool) -> None:
        self.world, self.reuse = world, reuse
        self.spent_usd = self.patch_usd = self.seconds = 0.0
        self._numbers = count()
        self._trials = {}
        self._unstartable = set()

    def evaluate(self, batch, candidate, capture_traces=False):
        trials = [self._trial(candidate["agent"], task) for task in batch]
        numbers, scores = map(list, zip(*trials, strict=True))
        return gepa.EvaluationBatch(numbers, scores, numbers if capture_traces else None)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        return {"agent": [{"trial": number} for number in eval_batch.trajectories]}

    def propose_new_texts(self, candidate, reflective_dataset, components_to_update):
        shown = tuple(row["trial"] for row in reflective_dataset["agent"] if row["trial"] is not None)
        self._buy(Propose(candidate["agent"], shown))
        self.patch_usd += self.world.spec.patch_usd
        child = next(reversed(self.world.agents))
        if self._buy(Prepare(child)).result.problem:
            self._unstartable.add(child)
        return {"agent": child}

    def _trial(self, agent, task):
        if agent in self._unstartable:
            return None, -1.0  # Below any real score, so that it is never accepted as an equal.
        if not self.reuse or (agent, task) not in self._trials:
            outcome = self._buy(Trial(agent, task))
            self._trials[agent, task] = outcome.number, outcome.result.items.get(task, 0.0)
        return self._trials[agent, task]

    def _buy(self, job):
        quote = self.world.quote(job)
        self.spent_usd += quote.usd
        self.seconds += quote.seconds
        return self.world.perform(next(self._numbers), job)


class Silent:
    def log(self, message):
        pass


def play_gepa(spec: WorldSpec, setup: Setup, budget_usd: float, seed: int) -> dict[str, float]:
    world = make_world(spec, seed)
    adapter = WorldAdapter(world, setup.reuse)
    # It checks its budget only between rounds. Stopping half a full evaluation early spends it, on average.
    stop_usd = budget_usd - len(world.tasks) * spec.trial_usd / 2
    result = gepa.optimize(
        seed_candidate={"agent": START},
        trainset=list(world.tasks),
        adapter=adapter,
        candidate_selection_strategy=setup.selection,
        acceptance_criterion=setup.acceptance,
        reflection_minibatch_size=setup.minibatch,
        # Reused passes are free, so skipping perfect minibatches could go round for ever.
        skip_perfect_score=not setup.reuse,
        stop_callbacks=lambda state: adapter.spent_usd >= stop_usd,
        track_best_outputs=False,
        logger=Silent(),
        seed=seed,
    )
    hours = adapter.seconds / 3600
    return {
        "score": world.true_score(result.best_candidate["agent"]),
        "spent_usd": adapter.spent_usd,
        "patch_usd": adapter.patch_usd,
        "hours": hours,
        "cpu_hours": hours,
    }
