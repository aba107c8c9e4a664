"""The Huxley-Gödel Machine (Wang et al., arXiv:2510.21614): expand by clade, evaluate one task at a time."""

import math
from functools import lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from siftloop.core.config import Count, Section
from siftloop.core.events import Standings
from siftloop.core.jobs import Propose, Trial
from siftloop.core.money import covers
from siftloop.core.search import Candidate, SearchState
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.common import choose_evidence, estimate, next_trial, original_of, startup_check

COLDEST = 10_000.0


class Hgm:
    class Settings(Section):
        tasks: Count = 60
        first_children: Count = 5
        widening: Annotated[float, Field(gt=0, le=1)] = 0.6
        cooling: Annotated[float, Field(ge=0, le=10)] = 1.0
        evaluations: Count | None = None
        random_task_chance: Annotated[float, Field(ge=0, le=1)] = 1.0
        pick_quantile: Annotated[float, Field(ge=0.001, le=0.999)] = 0.01

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or self.Settings()

    @property
    def candidate_limits(self) -> dict[str, int]:
        most = round((self.settings.evaluations or 0) ** self.settings.widening)
        return {"search.hgm.evaluations": most} if most else {}

    def next(self, state: SearchState) -> Decision | None:
        settings, tasks = self.settings, state.tasks[: self.settings.tasks]
        if trial := next_trial(state.start, tasks):
            return trial
        if not tasks or len(state.start.trials) < len(state.start.runs):
            return None
        pending = [each for each in state.candidates if each.state == "pending"]
        for child in pending:
            if step := Ruling(child.id) if child.checked else startup_check(state, child):
                return step
        for own in state.added:
            if own.state == "admitted" and (trial := next_trial(own, tasks)):
                return trial
        if settings.evaluations and _evaluations_begun(state) >= settings.evaluations:
            return None
        nodes = [each for each in state.candidates if each.state == "admitted"]
        children = len(nodes) - 1 + len(pending) + state.tallies["propose"].running
        open_nodes = [node for node in nodes if not all(map(node.runs.__contains__, tasks))]
        is_due = self._may_widen(state, children) or not (open_nodes or state.running)
        is_affordable = covers(state.remaining_usd, state.price("propose") + state.price("trial"))
        if is_due and is_affordable and state.can_propose:
            return self._expand(state, nodes)
        return self._evaluate(state, open_nodes, tasks) if open_nodes else None

    def standings(self, state: SearchState) -> Standings:
        """The pick is the node whose own record has the best pessimistic reading."""
        nodes = [each for each in state.candidates if each.state == "admitted" and each.trials]
        floors = {
            node.id: beta_quantile(self.settings.pick_quantile, 1 + passes, 1 + failures)
            for node, (passes, failures) in zip(nodes, own_counts(state, nodes).tolist(), strict=True)
        }
        pick = max(floors, key=floors.__getitem__, default=state.start.id)
        return Standings(pick, {node.id: estimate(node.trials) for node in nodes})

    def sharpness(self, state: SearchState) -> float:
        """Draws narrow as the search nears whichever of its limits is nearest."""
        limits, evaluations = state.limits, self.settings.evaluations
        used = max(
            _evaluations_begun(state) / evaluations if evaluations else 0.0,
            state.spent_usd / state.budget_usd if state.budget_usd else 0.0,
            state.proposals / limits.max_proposals if limits.max_proposals else 0.0,
            state.seconds / (60 * limits.max_minutes) if limits.max_minutes else 0.0,
        )
        return min(float((1 - used) ** -self.settings.cooling), COLDEST) if used < 1 else COLDEST

    def _may_widen(self, state: SearchState, children: int) -> bool:
        """After the first few, a child is due whenever a power of the evaluations reaches their number."""
        power = self.settings.widening
        first = min(self.settings.first_children, math.floor(state.limits.workers**power + 1e-9))
        return bool(children < first or _evaluations_begun(state) ** power >= children)

    def _expand(self, state: SearchState, nodes: list[Candidate]) -> Propose:
        rng, own = state.rng(), own_counts(state, nodes)
        draws = rng.beta(
            *(self.sharpness(state) * (1 + clade_counts(nodes, own, replayed_counts(state, nodes)))).T
        )
        # Where nothing has succeeded yet, every node may be a parent.
        parent = nodes[np.argmax(draws + (own[:, 0] > 0))]
        return Propose(parent.id, choose_evidence(state, parent, rng), record=False)

    def _evaluate(self, state: SearchState, nodes: list[Candidate], tasks: list[str]) -> Trial:
        rng = state.rng()
        node = nodes[np.argmax(rng.beta(*(self.sharpness(state) * (1 + own_counts(state, nodes))).T))]
        left = [task for task in tasks if task not in node.runs]
        at_random = rng.random() < self.settings.random_task_chance
        return Trial(node.id, left[rng.integers(len(left)) if at_random else 0])


def own_counts(state: SearchState, nodes: list[Candidate]) -> NDArray[np.float64]:
    """Successes and failures by node. A score between the extremes counts as part of each."""
    trials = np.array([len(node.trials) for node in nodes])
    totals = np.array([node.total_score for node in nodes])
    successes = np.clip((totals - trials * state.lowest) / (state.highest - state.lowest), 0, trials)
    return np.column_stack([successes, trials - successes])


def replayed_counts(state: SearchState, nodes: list[Candidate]) -> NDArray[np.float64]:
    """Of each node's successes and failures, those that only replay another trial."""
    counts = np.zeros((len(nodes), 2))
    for row, node in zip(counts, nodes, strict=True):
        if scores := [state.unit(trial.score) for trial in node.trials if original_of(state, trial)]:
            row += sum(scores), len(scores) - sum(scores)
    return counts


def clade_counts(
    nodes: list[Candidate], own: NDArray[np.float64], replayed: NDArray[np.float64] | float = 0.0
) -> NDArray[np.float64]:
    """Each node's counts with its descendants' new ones. `nodes` lists parents before their children."""
    place = {node: index for index, node in enumerate(nodes)}
    clade = own - replayed
    for node in reversed(nodes):
        if node.parent in place:
            clade[place[node.parent]] += clade[place[node]]
    return clade + replayed


@lru_cache(maxsize=4096)
def beta_quantile(level: float, a: float, b: float) -> float:
    """By the midpoint rule, for `a` and `b` of at least 1."""
    mean = a / (a + b)
    reach = 12 * math.sqrt(mean * (1 - mean) / (a + b + 1))
    edges = np.linspace(max(mean - reach, 0), min(mean + reach, 1), 2001)
    middles = (edges[1:] + edges[:-1]) / 2
    log_density = (a - 1) * np.log(middles) + (b - 1) * np.log1p(-middles)
    mass = np.cumsum(np.append(0, np.exp(log_density - log_density.max())))
    return float(np.interp(level * mass[-1], mass, edges))


def _evaluations_begun(state: SearchState) -> int:
    """The measurement of the start, and of what the user added, is not among them."""
    given = len(state.start.trials) + sum(len(own.runs) for own in state.added)
    return len(state.measurements) + state.tallies["trial"].running - given
