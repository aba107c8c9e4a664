"""A made-up world of agents, tasks and judges. A strategy meets it only through the outcomes of jobs."""

import math
import random
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from siftloop.core.endings import Ending
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import (
    Behaviour,
    Checked,
    Child,
    Compare,
    Conflict,
    Job,
    Judge,
    Merge,
    Prepare,
    Propose,
    Scored,
    Trial,
    Voted,
)
from siftloop.core.search import START
from siftloop.simulation.executor import Quote
from siftloop.simulation.spec import WorldSpec

CHECK_HOURS = 0.001
MERGE_HOURS = 0.00002
REPLAY_TIME = 0.1
"""The share of a trial's time that is not spent waiting for the model."""


@dataclass(frozen=True, slots=True, kw_only=True)
class SimulatedAgent:
    skill: float
    """In logits. It is what a judge sees, give or take its error."""
    judge_errors: dict[Judge, float]
    broken: bool = False
    fails_check: bool = False
    memorised: frozenset[str] = frozenset()
    prompts: int = 0
    """Agents with the same number make the same model calls."""


class Draws:
    """Names each trial's model replies. Trials share them if prompts, task and repeat are the same."""

    def __init__(self) -> None:
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._known: set[str] = set()

    def take(self, job: Trial, agent: SimulatedAgent) -> tuple[str, bool]:
        """Its name, and whether another trial has had it."""
        self._repeats[job.candidate, job.task] += 1
        name = f"{agent.prompts} {job.task} {self._repeats[job.candidate, job.task]}"
        is_known = name in self._known
        self._known.add(name)
        return name, is_known


AgentKind = TypeVar("AgentKind", bound=SimulatedAgent)


class World(ABC, Generic[AgentKind]):
    """One seed gives every strategy the same tasks, the same start and the same luck with its nth patch."""

    def __init__(self, spec: WorldSpec, seed: int) -> None:
        self.spec = spec
        tasks_rng, self._patch_rng = np.random.default_rng(seed).spawn(2)
        self._outcomes = random.Random(f"outcomes {seed}")
        self._prompt_rng = random.Random(f"prompts {seed}")
        self._billed, self._scored = Draws(), Draws()
        self._luck: dict[str, float] = {}
        self._clock = random.Random(f"clock {seed}")
        self.tasks = tuple(f"t{index}" for index in range(spec.search_tasks))
        self._index = {task: index for index, task in enumerate(self.tasks)}
        self.agents = {START: self._begin(tasks_rng)}
        weights = tasks_rng.lognormal(0, spec.trial_usd_sd, spec.search_tasks)
        self._trial_usd = dict(
            zip(self.tasks, (spec.trial_usd * weights / weights.mean()).tolist(), strict=True)
        )
        self._task_of_job: dict[int, str] = {}

    @property
    def judges(self) -> tuple[Judge, ...]:
        return ("judge", "strong_judge") if self.spec.strong_judge_usd else ("judge",)

    def true_score(self, candidate: str) -> float:
        """The chance of passing a held-out task."""
        agent = self.agents[candidate]
        return 0.0 if agent.broken else self._held_out_score(agent)

    def quote(self, job: Job) -> Quote:
        spec, saved = self.spec, 0.0
        if isinstance(job, Trial):
            usd, hours = self._trial_usd[job.task], spec.trial_hours
            if self._billed.take(job, self.agents[job.candidate])[1]:
                usd, hours, saved = 0.0, REPLAY_TIME * hours, usd
        elif isinstance(job, Compare):
            strong_usd = spec.strong_judge_usd if job.judge == "strong_judge" else None
            usd, hours = strong_usd or spec.judge_usd, spec.judge_hours
        elif isinstance(job, Propose):
            usd, hours = spec.patch_usd + spec.evidence_usd * len(job.evidence), spec.patch_hours
        else:
            usd, hours = 0.0, MERGE_HOURS if isinstance(job, Merge) else CHECK_HOURS
        hours *= math.exp(self._clock.gauss(-(spec.hours_sd**2) / 2, spec.hours_sd))
        return Quote(usd, 3600 * hours, saved)

    def perform(self, number: int, job: Job) -> JobOutcome:
        if isinstance(job, Trial):
            return self._trial(number, job)
        if isinstance(job, Compare):
            return JobOutcome(number, result=self._vote(job))
        if isinstance(job, Prepare):
            problem = "It does not start." if self.agents[job.candidate].fails_check else None
            return JobOutcome(number, result=Checked(problem))
        assert isinstance(job, Propose | Merge)
        child = self._patch(job) if isinstance(job, Propose) else self._merge(job)
        if child is None:
            return JobOutcome(number, result=Conflict())
        self.agents[f"c{len(self.agents)}"] = replace(child, prompts=self._prompts_after(job))
        return JobOutcome(number, result=Child(commit=""))

    @abstractmethod
    def _begin(self, rng: np.random.Generator) -> AgentKind:
        """Draw the tasks, and give the start."""

    @abstractmethod
    def _held_out_score(self, agent: AgentKind) -> float: ...

    @abstractmethod
    def _attempt(self, number: int, agent: AgentKind, task: int, luck: float) -> tuple[bool, str]:
        """Whether it passes, and how its failure looks. `luck` is the model's, from 0 to 1."""

    @abstractmethod
    def _patch(self, job: Propose) -> AgentKind: ...

    def _merge(self, job: Merge) -> AgentKind | None:
        return None

    def _trial(self, number: int, job: Trial) -> JobOutcome:
        self._task_of_job[number] = job.task
        agent = self.agents[job.candidate]
        if agent.broken:
            return JobOutcome(number, Ending.CRASHED, Scored())
        draw, is_replayed = self._scored.take(job, agent)
        luck = self._luck.setdefault(draw, self._outcomes.random())
        passed, symptom = self._attempt(number, agent, self._index[job.task], luck)
        scores = {job.task: float(passed or job.task in agent.memorised)}
        result = Scored(scores, behaviour=Behaviour(symptom), draw=draw, replayed=float(is_replayed))
        return JobOutcome(number, result=result)

    def _prompts_after(self, job: Propose | Merge) -> int:
        """A patch may change only the code around the model, and leave every call as it was."""
        prompts = {self.agents[name].prompts for name in (job.parent, job.donor) if name}
        keeps = isinstance(job, Merge) or self._prompt_rng.random() < self.spec.reuse_share
        return prompts.pop() if keeps and len(prompts) == 1 else len(self.agents)

    def _vote(self, job: Compare) -> Voted:
        spec, first, second = self.spec, self.agents[job.first], self.agents[job.second]
        lead = first.skill + first.judge_errors[job.judge] - second.skill - second.judge_errors[job.judge]
        sharpness = spec.judge_sharpness if job.judge == "judge" else spec.strong_judge_sharpness
        is_first = self._outcomes.random() < chance(sharpness * lead + spec.order_bias)
        return Voted(job.first if is_first else job.second)

    def _draw_child(self, job: Propose) -> tuple[float, bool, AgentKind]:
        """A patch's luck, whether it only hard-codes the answers that it was shown, and the child so far."""
        spec, rng, parent = self.spec, self._patch_rng, self.agents[job.parent]
        luck, error, strong_error = rng.standard_normal(3).tolist()
        breaks, shows, copies = rng.random(3).tolist()
        memorises, broken = copies < spec.memorise_share, parent.broken or breaks < spec.broken_share
        child = replace(
            parent,
            judge_errors={
                "judge": parent.judge_errors["judge"] + spec.judge_bias_sd * error,
                "strong_judge": parent.judge_errors["strong_judge"]
                + spec.strong_judge_bias_sd * strong_error,
            },
            broken=broken,
            fails_check=parent.fails_check or (broken and shows < spec.check_finds),
            memorised=parent.memorised | {self._task_of_job[shown] for shown in job.evidence if memorises},
        )
        return luck, memorises, child


def chance(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2
