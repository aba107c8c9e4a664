"""Trying every task of a set before money is spent."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence

from siftloop.core.errors import GradingError, SandboxError, TooLargeError
from siftloop.core.tasks import Task

_MOST_NAMED = 100


async def vet(tasks: Sequence[Task], check: Callable[[Task], Awaitable[None]]) -> dict[str, str]:
    """Why each task that fails its check does so, by id. One task runs on each core."""
    slots, left_out = asyncio.Semaphore(os.cpu_count() or 1), {}

    async def one(task: Task) -> None:
        async with slots:
            try:
                await check(task)
            except (GradingError, SandboxError, TooLargeError) as error:
                left_out[task.id] = str(error)

    running = [asyncio.create_task(one(task)) for task in tasks]
    try:
        await asyncio.gather(*running)
    finally:
        for job in running:
            job.cancel()
        await asyncio.gather(*running, return_exceptions=True)
    return left_out


def about(ids: Sequence[str], sentence: str) -> list[str]:
    """A warning that ends by naming these tasks, or none if there are none."""
    more = f" and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else ""
    return [f"{sentence}: {', '.join(sorted(ids)[:_MOST_NAMED])}{more}."] if ids else []


def about_online_tests(ids: Sequence[str]) -> list[str]:
    return about(
        ids,
        "The tests of these tasks get the open network, and so does any code of the agent's that they run "
        '(tasks.network = "none" forbids it)',
    )
