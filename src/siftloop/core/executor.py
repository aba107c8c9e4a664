"""The Executor seam."""

from dataclasses import dataclass
from typing import Protocol

import msgspec

from siftloop.core.endings import Ending
from siftloop.core.jobs import Job, Result
from siftloop.core.money import Account
from siftloop.core.trace import Trace


@dataclass(slots=True)
class JobOutcome:
    number: int
    ending: Ending = Ending.OK
    result: Result | None = None
    """Needed for every ending that counts."""
    detail: str = ""
    trace: bytes | None = None
    """An encoded `Trace`, free of secrets."""
    warnings: tuple[str, ...] = ()

    def decoded_trace(self) -> Trace:
        return msgspec.json.decode(self.trace or b"{}", type=Trace)


class Executor(Protocol):
    """Runs jobs and keeps the time. It never retries: the engine decides that."""

    def now(self) -> float:
        """Seconds on a clock that only moves forward."""

    def submit(self, number: int, job: Job, account: Account, delay_s: float = 0.0) -> None:
        """Start a job after `delay_s`, paying from `account`. Each yields exactly one outcome."""

    async def collect(self) -> list[JobOutcome]:
        """Wait for jobs to end. A live executor returns within a second, with none if need be."""

    async def cancel(self) -> None:
        """End every running job now and settle its money. They yield no outcome."""
