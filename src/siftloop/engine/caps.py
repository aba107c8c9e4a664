"""What one job may spend, and when a search cannot be had for its budget."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from siftloop.core.endings import Ending
from siftloop.core.events import JobEnded
from siftloop.core.jobs import Job, Propose, Trial
from siftloop.core.money import Account
from siftloop.core.power import FEWEST_TO_CONFIRM, VERDICT_MARGIN, VERDICT_SHARE
from siftloop.core.state import RunState

HEADROOM = 4
"""A default cap is so many times the dearest job of its kind that ran freely."""
UNKNOWN_SHARE = 0.25
"""Of the budget: the most for one proposal, and for all jobs of a kind until one has shown its price."""
MOST_CAPPED_IN_A_ROW = 3
FEWEST_TRIALS, FEWEST_PROPOSALS = 4, 10


class Unaffordable(NamedTuple):
    reason: str
    needed_budget_usd: float | None
    """None where a higher budget would not help."""


class JobCaps:
    """A cap that the user set holds for every job. The default one never stops the user's own agent."""

    def __init__(self, state: RunState, running: Mapping[int, Account]) -> None:
        self._state, self._running = state, running
        self._dearest_start_usd = self._dearest_proposal_usd = 0.0
        self._priced: set[str] = set()
        self._capped: list[float] = []
        for record in state.jobs:
            if record.end:
                self.note(record.job, record.end)
        self._capped.clear()

    def note(self, job: Job, end: JobEnded) -> None:
        if self._is_start(job):
            self._dearest_start_usd = max(self._dearest_start_usd, end.nominal_usd)
        if end.sequel != "count":
            return
        if isinstance(job, Propose):
            self._dearest_proposal_usd = max(self._dearest_proposal_usd, end.usd)
            self._capped = [*self._capped, end.usd] if end.ending == Ending.OVER_JOB_CAP else []
        if end.ending == Ending.OK:
            self._priced.add(job.kind)

    def cap_usd(self, job: Job) -> float:
        state, limits = self._state, self._state.limits
        if limits.cap_is_fixed:
            return limits.max_job_usd
        if state.plan.kind != "search" or self._is_start(job):
            return math.inf
        if isinstance(job, Propose):
            usual = HEADROOM * self._dearest_proposal_usd if "propose" in self._priced else math.inf
            return max(limits.max_job_usd, min(usual, UNKNOWN_SHARE * limits.budget_usd))
        starts = (each for n, each in self._running.items() if self._is_start(state.jobs[n].job))
        running = (each.spent_usd + each.saved_usd for each in starts)
        return max(limits.max_job_usd, HEADROOM * max([self._dearest_start_usd, *running]))

    def must_wait(self, number: int) -> bool:
        """Dear jobs of unknown price could use up the budget with none finished. The oldest goes first."""
        state, kind = self._state, self._state.jobs[number].job.kind
        if kind in self._priced or kind not in ("trial", "propose") or state.limits.cap_is_fixed:
            return False
        alike = {
            n: account.spent_usd for n, account in self._running.items() if state.jobs[n].job.kind == kind
        }
        return sum(alike.values()) > UNKNOWN_SHARE * state.limits.budget_usd and number != min(alike)

    def why_unaffordable(self) -> Unaffordable | None:
        if not self._state.searching:
            return None
        return self._why_no_proposal() or self._why_too_few_trials()

    def _why_no_proposal(self) -> Unaffordable | None:
        is_fixed = self._state.limits.cap_is_fixed
        if len(self._capped) < (MOST_CAPPED_IN_A_ROW if is_fixed or "propose" in self._priced else 1):
            return None
        usd = max(self._capped)
        enough = None if is_fixed else self._budget_for(FEWEST_PROPOSALS * usd)
        fix = "a higher --set search.max_job_usd" if enough is None else f"--budget {enough:.10g} or more"
        return Unaffordable(
            f"The improver reached its cap before it had finished: a proposal costs more than ${usd:.3g}. "
            f"Resume with {fix}, or with a cheaper improver.",
            enough,
        )

    def _why_too_few_trials(self) -> Unaffordable | None:
        """Too few for two candidates and the smallest verdict."""
        state, plan = self._state, self._state.plan
        measured = state.search.start.usd_per_trial
        usd = self._dearest_start_usd if measured is None else measured
        to_confirm = 2 * min(len(plan.held_out), FEWEST_TO_CONFIRM) * plan.repeats
        trials = 2 * min(len(plan.tasks), FEWEST_TRIALS) + to_confirm
        if state.limits.cap_is_fixed or trials * usd <= state.limits.budget_usd:
            return None
        enough = self._budget_for(usd * max(2 * trials, to_confirm * VERDICT_MARGIN / VERDICT_SHARE))
        return Unaffordable(
            f"A trial of the starting agent costs {'over' if measured is None else 'about'} ${usd:.3g}, so "
            f"the budget cannot buy a useful search. Resume with --budget {enough:.10g} or more.",
            enough,
        )

    def _budget_for(self, usd: float) -> float:
        """With what is spent already, rounded up to two digits."""
        total = max(self._state.spent_usd + usd, 1e-9)
        step = 10.0 ** (math.floor(math.log10(total)) - 1)
        return float(f"{math.ceil(total / step) * step:.10g}")

    def _is_start(self, job: Job) -> bool:
        return isinstance(job, Trial) and job.candidate == self._state.baseline
