"""Trying every task of a set before money is spent."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence

from siftloop.core.errors import GradingError, SandboxError, TooLargeError, UnavailableError
from siftloop.core.tasks import Task

_MOST_NAMED = 100
_MOST_AT_ONCE = 16


async def vet(
    tasks: Sequence[Task], check: Callable[[Task], Awaitable[None]], *, own_images: bool = False
) -> dict[str, str]:
    """Why each task that fails its check does so, by id. One task runs on each core.

    A sandbox's failure stops them all, unless tasks have their `own_images`, which may be to blame. An
    image that is only out of reach for now stops them too.
    """
    slots, left_out = asyncio.Semaphore(min(os.cpu_count() or 1, _MOST_AT_ONCE)), {}
    faults = (GradingError, TooLargeError, *[SandboxError] * own_images)

    async def one(task: Task) -> None:
        async with slots:
            try:
                await check(task)
            except UnavailableError:
                raise
            except faults as error:
                left_out[task.id] = str(error)

    running = [asyncio.create_task(one(task)) for task in tasks]
    try:
        await asyncio.gather(*running)
    finally:
        for job in running:
            job.cancel()
        await asyncio.gather(*running, return_exceptions=True)
    return {task.id: left_out[task.id] for task in tasks if task.id in left_out}


def about(ids: Sequence[str], sentence: str) -> list[str]:
    """A warning that ends by naming these tasks, or none if there are none."""
    more = f" and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else ""
    return [f"{sentence}: {', '.join(sorted(ids)[:_MOST_NAMED])}{more}."] if ids else []


def about_online_tests(ids: Sequence[str]) -> list[str]:
    return about(
        ids,
        "The tests of these tasks reach the public web, and so does any code of the agent's that they run "
        '(tasks.network = "none" forbids it)',
    )
