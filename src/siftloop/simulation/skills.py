"""Worlds in which an agent is one skill, and a patch is a random step whatever its evidence."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from siftloop.core.jobs import Propose
from siftloop.simulation.spec import SkillSpec
from siftloop.simulation.world import SimulatedAgent, World, chance

QUIRK_KEPT = 0.9


@dataclass(frozen=True, kw_only=True)
class SkillAgent(SimulatedAgent):
    quirks: NDArray[np.float64]
    """Its own luck with each task."""


class SkillWorld(World[SkillAgent]):
    spec: SkillSpec

    def _begin(self, rng: np.random.Generator) -> SkillAgent:
        spec = self.spec
        self.difficulty = rng.normal(0, spec.task_sd, spec.search_tasks + spec.held_out_tasks)
        skill = _skill_for(spec.start_score, self.difficulty)
        self._ceiling = skill + spec.headroom
        quirks = np.zeros_like(self.difficulty)
        return SkillAgent(skill=skill, quirks=quirks, judge_errors={"judge": 0.0, "strong_judge": 0.0})

    def _held_out_score(self, agent: SkillAgent) -> float:
        return _mean_chance((agent.skill + agent.quirks - self.difficulty)[self.spec.search_tasks :])

    def _attempt(self, number: int, agent: SkillAgent, task: int, luck: float) -> tuple[bool, str]:
        return luck < chance(agent.skill + agent.quirks.item(task) - self.difficulty.item(task)), ""

    def _patch(self, job: Propose) -> SkillAgent:
        spec, parent = self.spec, self.agents[job.parent]
        luck, memorises, child = self._draw_child(job)
        room = self._ceiling - parent.skill
        step = spec.drift + spec.pull * room + spec.step_sd * luck
        if step > 0:
            step = 0.0 if memorises else room * (1 - math.exp(-step / max(room, 1e-9)))
        quirks = QUIRK_KEPT * parent.quirks + self._patch_rng.normal(0, spec.quirk_sd, len(parent.quirks))
        return replace(child, skill=parent.skill + step, quirks=quirks)


def _mean_chance(logits: NDArray[np.float64]) -> float:
    return float(1 + np.tanh(logits / 2).mean()) / 2


def _skill_for(score: float, difficulty: NDArray[np.float64]) -> float:
    low, high = -200.0, 200.0
    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = (middle, high) if _mean_chance(middle - difficulty) < score else (low, middle)
    return low
