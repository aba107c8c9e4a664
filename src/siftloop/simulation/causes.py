"""Worlds in which tasks fail for hidden causes, and a patch mends only those that its evidence shows.

An agent is a set of edits, so a child behaves like its parent on all but a few tasks, and two can be merged.
"""

import math
import random
from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from siftloop.core.jobs import Merge, Propose
from siftloop.simulation.spec import CauseSpec
from siftloop.simulation.world import SimulatedAgent, World

NO_CAUSE = 0


class CauseEdit(NamedTuple):
    patch: int
    cause: int
    mends: bool
    """Otherwise it undoes an earlier mend."""


@dataclass(frozen=True, kw_only=True)
class CauseAgent(SimulatedAgent):
    edits: frozenset[CauseEdit] = frozenset()
    mended: frozenset[int] = frozenset([NO_CAUSE])


class CauseWorld(World[CauseAgent]):
    spec: CauseSpec

    def _begin(self, rng: np.random.Generator) -> CauseAgent:
        spec = self.spec
        weights = np.arange(1.0, spec.causes + 1) ** -spec.skew
        self._shares = np.append(spec.start_score, (1 - spec.start_score) * weights / weights.sum())
        self._causes: list[int] = rng.choice(len(self._shares), spec.search_tasks, p=self._shares).tolist()
        self._telling: list[bool] = (rng.random(len(self._shares)) < spec.telling_share).tolist()
        self._cause_of_job: dict[int, int] = {}
        self._merge_seed = int(rng.integers(2**32))
        return self._edited(
            CauseAgent(skill=0, judge_errors={"judge": 0.0, "strong_judge": 0.0}), frozenset()
        )

    def _held_out_score(self, agent: CauseAgent) -> float:
        return (1 - self.spec.luck) * float(self._shares[list(agent.mended)].sum())

    def _attempt(self, number: int, agent: CauseAgent, task: int, luck: float) -> tuple[bool, str]:
        cause = self._causes[task]
        if luck < self.spec.luck:
            return False, ""
        if cause not in agent.mended and self.tasks[task] not in agent.memorised:
            self._cause_of_job[number] = cause
        return cause in agent.mended, str(cause) if self._telling[cause] else ""

    def _patch(self, job: Propose) -> CauseAgent:
        spec, parent, number = self.spec, self.agents[job.parent], len(self.agents)
        _, memorises, child = self._draw_child(job)
        rng = random.Random(self._patch_rng.random())
        if job.donor and rng.random() < spec.mend_chance:
            parent = self._edited(parent, parent.edits | self.agents[job.donor].edits)
        seen = Counter(self._cause_of_job[shown] for shown in job.evidence if shown in self._cause_of_job)
        # A failure of an ancestor may have been mended since, and still take up the improver's effort.
        aims = [c for c, _ in seen.most_common() if c not in parent.mended or rng.random() < spec.stale_share]
        mends = (
            [] if memorises else [cause for cause in aims[: spec.mends] if rng.random() < spec.mend_chance]
        )
        edits = {CauseEdit(number, cause, True) for cause in mends if cause not in parent.mended}
        if (earlier := sorted(parent.mended - {NO_CAUSE})) and rng.random() < spec.break_chance:
            edits.add(CauseEdit(number, rng.choice(earlier), False))
        return self._edited(child, parent.edits | edits)

    def _merge(self, job: Merge) -> CauseAgent | None:
        parent, donor = self.agents[job.parent], self.agents[job.donor]
        own, brought = parent.edits - donor.edits, donor.edits - parent.edits
        same_place = {edit.cause for edit in own} & {edit.cause for edit in brought}
        # Asking again with the same patches to bring in gives the same answer.
        luck = random.Random(f"{self._merge_seed} {sorted({edit.patch for edit in brought})}").random()
        if same_place or (own and luck < self.spec.conflict_share):
            return None
        flaws = {
            name: getattr(parent, name) | getattr(donor, name)
            for name in ("broken", "fails_check", "memorised")
        }
        return self._edited(replace(parent, **flaws), parent.edits | donor.edits)

    def _edited(self, agent: CauseAgent, edits: frozenset[CauseEdit]) -> CauseAgent:
        latest = {edit.cause: edit.mends for edit in sorted(edits)}
        mended = frozenset([NO_CAUSE, *(cause for cause, mends in latest.items() if mends)])
        share = min(float(self._shares[list(mended)].sum()), 0.995)
        return replace(agent, skill=math.log(share / (1 - share)), edits=edits, mended=mended)
