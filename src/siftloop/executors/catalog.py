"""Where a live run's sandboxes run: `search.executor`."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.plugins import find_class
from siftloop.core.sandbox import Files, Sandbox
from siftloop.gateway.server import Gateway
from siftloop.jobs.orders import Worker
from siftloop.jobs.workshop import Workshop
from siftloop.tasks.catalog import TaskSet

BUILT_IN = {
    "local": "siftloop.executors.catalog:local_worker",
    "ray": "siftloop.cluster.opener:ray_worker",
}


@dataclass(frozen=True, slots=True)
class Supplies:
    """What the coordinator offers to whatever runs its sandboxes."""

    config: Config
    task_set: TaskSet
    gateway: Gateway
    sandbox: Sandbox
    read_commit: Callable[[str], Awaitable[Files]]
    scratch: Path
    warn: Callable[[str], None]
    hidden: tuple[Path, ...] = ()
    """What no box may see, on any machine that has these paths."""


def open_worker(supplies: Supplies) -> AbstractAsyncContextManager[Worker]:
    config = supplies.config
    opener = find_class("search.executor", config.search.executor, BUILT_IN, config.folder)
    worker: AbstractAsyncContextManager[Worker] = opener(supplies)
    return worker


@asynccontextmanager
async def local_worker(supplies: Supplies) -> AsyncIterator[Worker]:
    yield Workshop(
        supplies.config, supplies.task_set.benchmark, supplies.sandbox, supplies.read_commit, supplies.scratch
    )
