"""Runs jobs against a model of the world, on a virtual clock."""

import heapq
from typing import NamedTuple, Protocol

from siftloop.core.endings import Ending
from siftloop.core.errors import OutOfMoneyError
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Job
from siftloop.core.money import Account


class Quote(NamedTuple):
    usd: float
    seconds: float
    saved_usd: float = 0.0


class Model(Protocol):
    def quote(self, job: Job) -> Quote: ...

    def perform(self, number: int, job: Job) -> JobOutcome:
        """Called once a job is paid for, in the order in which the engine learns the outcomes."""


class SimulatedExecutor:
    """Jobs are paid for as they end, so no reservation ever waits for the clock."""

    def __init__(self, model: Model) -> None:
        self.busy_seconds = 0.0
        self._model = model
        self._now = 0.0
        self._running: list[tuple[float, int, Job, Quote, Account]] = []

    def now(self) -> float:
        return self._now

    def submit(self, number: int, job: Job, account: Account, delay_s: float = 0.0) -> None:
        quote = self._model.quote(job)
        heapq.heappush(self._running, (self._now + delay_s + quote.seconds, number, job, quote, account))

    async def collect(self) -> list[JobOutcome]:
        if not self._running:
            return []
        self._now, number, job, quote, account = heapq.heappop(self._running)
        self.busy_seconds += quote.seconds
        try:
            await account.reserve(quote.usd)
        except OutOfMoneyError as error:
            return [JobOutcome(number, Ending.OUT_OF_MONEY, detail=str(error))]
        account.settle(quote.usd, quote.usd)
        account.save(quote.saved_usd)
        return [self._model.perform(number, job)]

    async def cancel(self) -> None:
        self._running.clear()
