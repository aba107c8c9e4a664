"""Single trials and calls for `check`, outside any run and under one small cap."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from siftloop.api.runtime import Runtime
from siftloop.core.config import Role
from siftloop.core.endings import POLICIES, Ending
from siftloop.core.events import Plan
from siftloop.core.jobs import Scored
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.jobs.sessions import JobSessions, open_sessions
from siftloop.jobs.trial import TrialOrder
from siftloop.jobs.worker import Report

MODEL_PATIENCE_S = 90


@dataclass(frozen=True, slots=True)
class Probe:
    task: str
    report: Report
    usd: float
    seconds: float
    score: float | None
    """Higher is better, and 1 is full marks. None where the trial does not count."""

    @property
    def items(self) -> dict[str, float]:
        return self.report.result.items if isinstance(self.report.result, Scored) else {}


class Prober:
    def __init__(self, runtime: Runtime, plan: Plan, cap_usd: float) -> None:
        self.cap_usd = cap_usd
        self._runtime, self._plan = runtime, plan
        self._ledger = Ledger(0.0, lambda: cap_usd, lambda _: None)

    @property
    def spent_usd(self) -> float:
        return self._ledger.spent_usd

    async def greet(self, role: Role) -> Report:
        async def ask(sessions: JobSessions) -> Report:
            try:
                async with asyncio.timeout(MODEL_PATIENCE_S):
                    await sessions.main.ask("", "Reply with the word OK.")
            except TimeoutError:
                return Report(Ending.PROVIDER_DOWN, f"No reply came in {MODEL_PATIENCE_S} s.")
            refused = [call.note for call in sessions.main.calls[-1:] if call.status != 200]
            return Report(Ending.PROVIDER_REFUSED, refused[0]) if refused else Report()

        return (await self._metered(role, "", ask)).report

    async def trials(self, commit: str, tasks: Sequence[str]) -> list[Probe]:
        def trial(task: str) -> Awaitable[Probe]:
            def work(sessions: JobSessions) -> Awaitable[Report]:
                model, env = sessions.main.model, sessions.main.env
                order = TrialOrder(commit=commit, task=self._runtime.tasks[task], model=model, env=env)
                return self._runtime.worker.perform(order, sessions)

            return self._metered("agent", task, work)

        return list(await asyncio.gather(*map(trial, tasks)))

    async def without_agent(self, task: str, *, solved: bool) -> Probe:
        """Grade the task's own solution, or the task untouched."""
        order = TrialOrder(commit=None, task=self._runtime.tasks[task], idle=not solved)
        return await self._metered(
            "agent", task, lambda sessions: self._runtime.worker.perform(order, sessions)
        )

    async def _metered(
        self, role: Role, task: str, work: Callable[[JobSessions], Awaitable[Report]]
    ) -> Probe:
        account, began = JobAccount(self._ledger, self.cap_usd), time.monotonic()
        async with open_sessions(self._runtime.gateway, role, account) as sessions:
            report = await sessions.watch(work(sessions))
        self._runtime.warnings += sessions.warnings
        return Probe(task, report, account.spent_usd, time.monotonic() - began, self._score(report))

    def _score(self, report: Report) -> float | None:
        # Here the job's cap is the check's, which says nothing about the agent.
        if POLICIES[report.ending].then != "count" or report.ending == Ending.OVER_JOB_CAP:
            return None
        items = report.result.items if isinstance(report.result, Scored) else {}
        scores = [score for item, score in items.items() if item not in self._plan.sealed_items]
        if not scores:
            return 0.0
        return self._runtime.config.objective.orient(fmean(scores))
