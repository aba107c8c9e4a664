"""A made-up world of agents, tasks and judges. A strategy meets it only through the outcomes of jobs."""

import math
import random
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from siftloop.core.endings import Ending
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import (
    Checked,
    Child,
    Compare,
    Conflict,
    Job,
    Judge,
    Prepare,
    Propose,
    Scored,
    Trial,
    Voted,
)
from siftloop.core.search import START
from siftloop.simulation.executor import Quote
from siftloop.simulation.spec import WorldSpec

QUIRK_KEPT = 0.9
CHECK_HOURS = 0.001


@dataclass(frozen=True, slots=True)
class Agent:
    skill: float
    quirks: NDArray[np.float64]
    """Its own luck with each task."""
    judge_errors: dict[Judge, float]
    broken: bool = False
    fails_check: bool = False
    memorised: frozenset[str] = frozenset()


class World:
    """One seed gives every strategy the same tasks, the same start and the same luck with its nth patch."""

    def __init__(self, spec: WorldSpec, seed: int) -> None:
        self.spec = spec
        tasks_rng, self._patch_rng = np.random.default_rng(seed).spawn(2)
        self._outcomes = random.Random(f"outcomes {seed}")
        self._clock = random.Random(f"clock {seed}")
        self.tasks = tuple(f"t{index}" for index in range(spec.search_tasks))
        self._index = {task: index for index, task in enumerate(self.tasks)}
        self.difficulty = tasks_rng.normal(0, spec.task_sd, spec.search_tasks + spec.held_out_tasks)
        weights = tasks_rng.lognormal(0, spec.trial_usd_sd, spec.search_tasks)
        self._trial_usd = dict(
            zip(self.tasks, (spec.trial_usd * weights / weights.mean()).tolist(), strict=True)
        )
        skill = _skill_for(spec.start_score, self.difficulty)
        self._ceiling = skill + spec.headroom
        errors: dict[Judge, float] = {"judge": 0.0, "strong_judge": 0.0}
        self.agents = {START: Agent(skill, np.zeros_like(self.difficulty), errors)}
        self._task_of_job: dict[int, str] = {}

    @property
    def judges(self) -> tuple[Judge, ...]:
        return ("judge", "strong_judge") if self.spec.strong_judge_usd else ("judge",)

    def true_score(self, candidate: str) -> float:
        """The chance of passing a held-out task."""
        agent = self.agents[candidate]
        margins = (agent.skill + agent.quirks - self.difficulty)[self.spec.search_tasks :]
        return 0.0 if agent.broken else _mean_chance(margins)

    def quote(self, job: Job) -> Quote:
        spec = self.spec
        if isinstance(job, Trial):
            usd, hours = self._trial_usd[job.task], spec.trial_hours
        elif isinstance(job, Compare):
            strong_usd = spec.strong_judge_usd if job.judge == "strong_judge" else None
            usd, hours = strong_usd or spec.judge_usd, spec.judge_hours
        elif isinstance(job, Propose):
            usd, hours = spec.patch_usd, spec.patch_hours
        else:
            usd, hours = 0.0, CHECK_HOURS
        return Quote(usd, 3600 * hours * math.exp(self._clock.gauss(-(spec.hours_sd**2) / 2, spec.hours_sd)))

    def perform(self, number: int, job: Job) -> JobOutcome:
        if isinstance(job, Trial):
            return self._trial(number, job)
        if isinstance(job, Compare):
            return JobOutcome(number, result=self._vote(job))
        if isinstance(job, Prepare):
            problem = "It does not start." if self.agents[job.candidate].fails_check else None
            return JobOutcome(number, result=Checked(problem))
        if not isinstance(job, Propose):  # These agents have no parts that could be merged.
            return JobOutcome(number, result=Conflict())
        self.agents[f"c{len(self.agents)}"] = self._patch(job)
        return JobOutcome(number, result=Child(commit=""))

    def _trial(self, number: int, job: Trial) -> JobOutcome:
        self._task_of_job[number] = job.task
        agent, index = self.agents[job.candidate], self._index[job.task]
        if agent.broken:
            return JobOutcome(number, Ending.CRASHED, Scored())
        margin = agent.skill + agent.quirks.item(index) - self.difficulty.item(index)
        passed = self._happens(margin) or job.task in agent.memorised
        return JobOutcome(number, result=Scored({job.task: float(passed)}))

    def _vote(self, job: Compare) -> Voted:
        spec, first, second = self.spec, self.agents[job.first], self.agents[job.second]
        lead = first.skill + first.judge_errors[job.judge] - second.skill - second.judge_errors[job.judge]
        sharpness = spec.judge_sharpness if job.judge == "judge" else spec.strong_judge_sharpness
        return Voted(job.first if self._happens(sharpness * lead + spec.order_bias) else job.second)

    def _patch(self, job: Propose) -> Agent:
        spec, rng, parent = self.spec, self._patch_rng, self.agents[job.parent]
        luck, error, strong_error = rng.standard_normal(3).tolist()
        breaks, shows, memorises = rng.random(3).tolist()
        room = self._ceiling - parent.skill
        step = spec.drift + spec.pull * room + spec.step_sd * luck
        if step > 0:
            step = room * (1 - math.exp(-step / max(room, 1e-9)))
        memorised = parent.memorised
        if memorises < spec.memorise_share:
            # It hard-codes the answers that it was shown instead of getting better.
            step, memorised = min(step, 0.0), memorised | {self._task_of_job[shown] for shown in job.evidence}
        broken = parent.broken or breaks < spec.broken_share
        return Agent(
            parent.skill + step,
            QUIRK_KEPT * parent.quirks + rng.normal(0, spec.quirk_sd, len(parent.quirks)),
            {
                "judge": parent.judge_errors["judge"] + spec.judge_bias_sd * error,
                "strong_judge": parent.judge_errors["strong_judge"]
                + spec.strong_judge_bias_sd * strong_error,
            },
            broken,
            parent.fails_check or (broken and shows < spec.check_finds),
            memorised,
        )

    def _happens(self, logit: float) -> bool:
        return self._outcomes.random() < (1 + math.tanh(logit / 2)) / 2


def _mean_chance(logits: NDArray[np.float64]) -> float:
    return float(1 + np.tanh(logits / 2).mean()) / 2


def _skill_for(score: float, difficulty: NDArray[np.float64]) -> float:
    low, high = -200.0, 200.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if _mean_chance(middle - difficulty) < score else (low, middle)
    return low
