"""Made-up agents whose true gain is known, put through a short search and the real verdict."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from siftloop.core.events import Added, Began, Halted, Limits, Plan, Ranked, Resumed, Standings
from siftloop.core.jobs import Trial
from siftloop.core.state import RunState
from siftloop.engine.looks import plan_look
from tests.support.matches import add_trial, play_look

TASK_SD, LUCK_SD, START_SCORE, SEARCH_TASKS = 2.2, 0.5, 0.35, 50


@cache
def skill_for(score, luck_sd):
    nodes, weights = np.polynomial.hermite_e.hermegauss(61)
    spread = np.hypot(TASK_SD, luck_sd)
    return brentq(lambda skill: np.average(expit(skill + spread * nodes), weights=weights) - score, -15, 15)


@dataclass
class World:
    """Tasks differ in difficulty as real ones do, and each agent has its own lasting luck with each group."""

    tasks: int
    gain: float = 0.0
    repeats: int | None = None
    largest_group: int = 1
    luck_sd: float = LUCK_SD
    ties: bool = False
    """The agents share every reply. A child differs only in solving some tasks that the start never does."""
    touched: float = 1.0
    """The share of the tasks on which a child behaves differently. Its whole gain lies on those."""
    reuse: bool = False
    """On the other tasks, each repeat has the same luck for every agent."""

    def verdicts(self, seed, picks=1):
        """For each pick in turn, as after a resume: the verdict, and the held-out trials so far."""
        rng = np.random.default_rng([self.tasks, self.largest_group, round(100 * self.gain), seed])
        names = [f"s{n}" for n in range(SEARCH_TASKS)] + [f"h{n}" for n in range(self.tasks)]
        sizes = rng.integers(1, self.largest_group + 1, self.tasks)
        group = np.r_[
            np.arange(SEARCH_TASKS), SEARCH_TASKS + np.repeat(np.arange(self.tasks), sizes)[: self.tasks]
        ]
        plan = Plan(
            tasks=tuple(names[:SEARCH_TASKS]),
            held_out=tuple(names[SEARCH_TASKS:]),
            groups=dict(zip(names, map(str, group), strict=True)),
            repeats=self.repeats or 1,
            choose_repeats=self.repeats is None,
        )
        state = RunState(Began(0.0, plan, Limits(budget_usd=0, max_job_usd=0), ""))
        chances = {
            f"c{number}": dict(zip(names, row[group], strict=True))
            for number, row in enumerate(self._chances(rng, picks, group[-1] + 1))
        }

        untouched = {name for name in names if self.touched < 1 and rng.random() >= self.touched}
        runs, shared_luck = Counter(), defaultdict(rng.random)

        def score(side, task):
            runs[side, task] += 1
            luck = shared_luck[task, runs[side, task]] if self.reuse and task in untouched else rng.random()
            return luck < chances["c0" if task in untouched else side][task]

        for side in chances:
            if side != "c0":
                state.apply(Resumed(0.0, state.limits, reopened=True))
                state.apply(Added(0.0, side))
            for task in plan.tasks:
                add_trial(state, Trial(side, task), score(side, task))
            if side != "c0":
                state.apply(Ranked(0.0, Standings(side)))
                state.apply(plan_look(state, 0.0))
                state.apply(Halted(0.0, "finished", verdict=(verdict := play_look(state, score))))
                yield verdict, sum(map(len, state.held_out.values()))

    def _chances(self, rng, picks, groups):
        if self.ties:
            place = rng.random(groups)
            return [1.0 * (place < START_SCORE + gain) for gain in [0] + [self.gain] * picks]
        gains = [0] + [self.gain / self.touched] * picks
        skills = [[skill_for(START_SCORE + gain, self.luck_sd)] for gain in gains]
        return expit(
            skills - rng.normal(0, TASK_SD, groups) + rng.normal(0, self.luck_sd, (picks + 1, groups))
        )
