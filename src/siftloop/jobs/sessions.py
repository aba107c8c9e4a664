"""One job's dealings with the gateway: its sessions, what they recorded, and the fault that ends it."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from siftloop.core.config import Role
from siftloop.core.endings import Ending, Fault
from siftloop.core.errors import GraderFaultError
from siftloop.core.money import Account
from siftloop.core.sandbox import Downloads
from siftloop.core.tasks import Activity
from siftloop.gateway.server import Gateway
from siftloop.gateway.session import Session
from siftloop.gateway.state import SessionEnded
from siftloop.gateway.transcript import tool_calls
from siftloop.jobs.worker import Order, Report, Worker


class JobSessions:
    """The coordinator's end of a job's `SessionClient`."""

    def __init__(self, gateway: Gateway, main: Session, account: Account) -> None:
        self.gateway, self.main = gateway, main
        self._account = account
        self._grading: list[Session] = []

    async def excused_s(self) -> float:
        return self.main.excused_s

    async def allow(self, downloads: Downloads) -> None:
        self.main.downloads = downloads

    async def ask(
        self, system: str, user: str, schema: dict[str, Any] | None = None, role: Role = "grader"
    ) -> str:
        async with self.gateway.open(role, self._account) as grading:
            self._grading.append(grading)
            if reply := await grading.ask(system, user, schema):
                return reply
        cause = grading.calls[-1].note if grading.calls else ""
        raise GraderFaultError(f"[models.{role}] gave no reply. {cause}".strip())

    async def activity(self) -> Activity:
        calls, draw = self.main.calls, self.main.draw
        return Activity(tool_calls(calls), sum(call.usd for call in calls), draw.skipped_s if draw else 0.0)

    async def send(self, order: Order, worker: Worker) -> Report:
        """Have an order carried out with this job's tokens."""
        return await self.watch(
            worker.perform(replace(order, model=self.main.model, env=self.main.env), self)
        )

    async def watch(self, work: Awaitable[Report]) -> Report:
        """Do the work, unless a fault ends it first. A fault outranks whatever the agent made of it."""
        task = asyncio.ensure_future(work)
        try:
            either: list[asyncio.Future[Any]] = [task, self.main.fault]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            if not task.done():
                task.cancel()
                await asyncio.wait([task])
        cut_short = task.cancelled() or isinstance(task.exception(), SessionEnded)
        report = Report() if cut_short else task.result()
        for warning in report.warnings:
            self.main.warn(warning)
        if fault := self._fault():
            report = Report(fault.ending, fault.detail, report.trace)
        report.detail = report.detail and self.gateway.scrub_text(report.detail)
        report.trace.calls = self.main.calls
        report.trace.grader_calls = [call for grading in self._grading for call in grading.calls]
        return report

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(warning for session in (self.main, *self._grading) for warning in session.warnings)

    def _fault(self) -> Fault | None:
        for session in (self.main, *self._grading):
            if session.fault.done() and not session.fault.cancelled():
                fault = session.fault.result()
                if session is not self.main and fault.ending == Ending.OVER_JOB_CAP:
                    return Fault(Ending.UNGRADABLE, f"[models.{session.role}] was cut off. {fault.detail}")
                return fault
        return None


@asynccontextmanager
async def open_sessions(
    gateway: Gateway, role: Role, account: Account, *, dry: bool = False, own: bool = True
) -> AsyncIterator[JobSessions]:
    """`own` is false for a job that runs what a model wrote."""
    async with gateway.open(role, account, dry=dry, own=own) as session:
        yield JobSessions(gateway, session, account)
