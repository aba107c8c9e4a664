"""Single trials and calls for `check`, outside any run and under one small cap."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, cast

from siftloop.api.runtime import Runtime
from siftloop.core.config import Role
from siftloop.core.endings import POLICIES, Ending
from siftloop.core.errors import GradingError, TooLargeError
from siftloop.core.events import Plan
from siftloop.core.sandbox import Box, Exit
from siftloop.core.tasks import Benchmark, Task
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.jobs.meter import Meter, metered
from siftloop.jobs.orders import Report, TrialOrder
from siftloop.jobs.trial import TrialRun

MODEL_PATIENCE_S = 90


@dataclass(frozen=True, slots=True)
class Probe:
    task: str
    report: Report
    usd: float
    seconds: float
    score: float | None
    """Higher is better, and 1 is full marks. None where the trial does not count."""


class Prober:
    def __init__(self, runtime: Runtime, plan: Plan, cap_usd: float) -> None:
        self.cap_usd = cap_usd
        self._runtime, self._plan = runtime, plan
        self._ledger = Ledger(0.0, lambda: cap_usd, lambda _: None)

    @property
    def spent_usd(self) -> float:
        return self._ledger.spent_usd

    async def greet(self, role: Role) -> Report:
        async def ask(meter: Meter) -> Report:
            try:
                async with asyncio.timeout(MODEL_PATIENCE_S):
                    await meter.session.ask("", "Reply with the word OK.")
            except TimeoutError:
                return Report(Ending.PROVIDER_DOWN, f"No reply came in {MODEL_PATIENCE_S} s.")
            refused = [call.note for call in meter.session.calls[-1:] if call.status != 200]
            return Report(Ending.PROVIDER_REFUSED, refused[0]) if refused else Report()

        return (await self._metered(role, "", ask)).report

    async def trials(self, commit: str, tasks: Sequence[str]) -> list[Probe]:
        def trial(task: str) -> Awaitable[Probe]:
            def work(meter: Meter) -> Awaitable[Report]:
                model, env = meter.session.model, meter.session.env
                order = TrialOrder(commit=commit, task=self._runtime.tasks[task], model=model, env=env)
                return self._runtime.worker.perform(order, meter)

            return self._metered("agent", task, work)

        return list(await asyncio.gather(*map(trial, tasks)))

    async def without_agent(self, task: str, *, solved: bool) -> Probe:
        """Grade the task's own solution, or the task untouched."""
        runtime, benchmark = self._runtime, self._runtime.task_set.benchmark

        async def work(meter: Meter) -> Report:
            order = TrialOrder(commit=None, task=runtime.tasks[task])
            solver = benchmark if solved else cast(Benchmark, _Idle(benchmark))
            try:
                return await TrialRun(order, meter, runtime.config, solver, runtime.sandbox).perform(None)
            except (GradingError, TooLargeError) as error:
                return Report(Ending.GRADER_FAILED, str(error))

        return await self._metered("agent", task, work)

    async def _metered(self, role: Role, task: str, work: Callable[[Meter], Awaitable[Report]]) -> Probe:
        account, began = JobAccount(self._ledger, self.cap_usd), time.monotonic()
        async with metered(self._runtime.gateway, role, account) as meter:
            report = await meter.watch(lambda: work(meter))
        self._runtime.warnings += meter.warnings
        return Probe(task, report, account.spent_usd, time.monotonic() - began, self._score(report))

    def _score(self, report: Report) -> float | None:
        # Here the job's cap is the check's, which says nothing about the agent.
        if POLICIES[report.ending].then != "count" or report.ending == Ending.OVER_JOB_CAP:
            return None
        scores = [score for item, score in report.items.items() if item not in self._plan.sealed_items]
        if not scores:
            return 0.0
        return 1 - fmean(scores) if self._plan.lower_is_better else fmean(scores)


class _Idle:
    """A benchmark whose solution is to do nothing."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark

    async def solve(self, task: Task, box: Box) -> Exit:
        return Exit(0)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._benchmark, name)
