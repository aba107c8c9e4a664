"""The `Executor` of a live run: each job is a task on the real clock."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Job
from siftloop.core.money import Account

HEARTBEAT_S = 0.25
GATHER_S = 0.015
"""Jobs that end within this of the last batch share the next one, and so one sync of the journal."""

Note = Callable[[Job, JobOutcome], None]
"""Sees each outcome with its trace, which only a journal would keep."""


class LiveExecutor:
    def __init__(
        self, perform: Callable[[int, Job, Account], Awaitable[JobOutcome]], note: Note | None = None
    ) -> None:
        self._perform, self._note = perform, note
        self._running: set[asyncio.Task[JobOutcome]] = set()
        self._ended: list[asyncio.Task[JobOutcome]] = []
        self._news = asyncio.Event()
        self._collected_at = 0.0

    def now(self) -> float:
        return time.monotonic()

    def submit(self, number: int, job: Job, account: Account, delay_s: float = 0.0) -> None:
        task = asyncio.create_task(self._run(number, job, account, delay_s))
        self._running.add(task)
        task.add_done_callback(self._end)

    async def collect(self) -> list[JobOutcome]:
        heartbeat = asyncio.get_running_loop().call_later(HEARTBEAT_S, self._news.set)
        try:
            await self._news.wait()
        finally:
            heartbeat.cancel()
        if self._running and (early_s := self._collected_at + GATHER_S - self.now()) > 0:
            await asyncio.sleep(early_s)
        self._collected_at = self.now()
        self._news.clear()
        ended, self._ended = self._ended, []
        return [task.result() for task in ended]

    async def cancel(self) -> None:
        tasks = [*self._running, *self._ended]
        self._running.clear()
        self._ended.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, number: int, job: Job, account: Account, delay_s: float) -> JobOutcome:
        if delay_s:
            await asyncio.sleep(delay_s)
        outcome = await self._perform(number, job, account)
        if self._note:
            self._note(job, outcome)
        return outcome

    def _end(self, task: asyncio.Task[JobOutcome]) -> None:
        if task in self._running:
            self._running.remove(task)
            self._ended.append(task)
            self._news.set()
