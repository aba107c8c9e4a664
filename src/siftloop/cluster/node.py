"""The process that works on a node: a `LocalWorker` whose orders and files come over a link."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

from siftloop.cluster.blobs import FOLDER, BlobReceiver, HashedFiles
from siftloop.core.cache import cache_folder, digest
from siftloop.core.config import Config
from siftloop.core.sandbox import Files
from siftloop.core.tasks import Task
from siftloop.jobs.worker import LocalWorker, Order, Report, SessionClient
from siftloop.sandbox.choose import open_sandbox
from siftloop.sandbox.scratch import temporary_folder
from siftloop.tasks.catalog import make_benchmark
from siftloop.transport.rpc import Link, LinkLost, serve_parent
from siftloop.transport.tunnel import Tunnels

_USUAL_S = 0.5
"""Between two probes of the link, and the longest answer that is no stall."""


class NodeConfig(NamedTuple):
    """All that a node is told of the run. The configuration has no models and no services."""

    config: Config
    kind: str
    needs_images: bool
    hidden: Sequence[Path]


@cache
def code_digest(package: Path = Path(__file__).parents[1]) -> str:
    """Other code might grade otherwise, and a version number does not tell two clones apart."""
    shipped = (path for path in sorted(package.rglob("*")) if path.is_file())
    names = (path.relative_to(package) for path in shipped)
    kept = [name for name in names if not any(part.startswith((".", "__pycache__")) for part in name.parts)]
    return digest(*(part for name in kept for part in (str(name), package / name)))


class StallClock:
    """How long the link has been stalled in all. It probes only while a job runs."""

    def __init__(self, link: Link) -> None:
        self._link, self._jobs = link, 0
        self._past_s, self._asked_at = 0.0, math.inf
        self._probing: asyncio.Task[None] | None = None

    @property
    def seconds(self) -> float:
        return self._past_s + max(time.monotonic() - self._asked_at - _USUAL_S, 0)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._jobs += 1
        if not self._probing or self._probing.done():
            self._probing = asyncio.create_task(self._probe())
        try:
            yield
        finally:
            self._jobs -= 1

    async def _probe(self) -> None:
        with suppress(LinkLost):
            while self._jobs:
                self._asked_at = time.monotonic()
                await self._link.call("ping")
                self._past_s, self._asked_at = self.seconds, math.inf
                await asyncio.sleep(_USUAL_S)


@dataclass(frozen=True, slots=True)
class _RemoteSession:
    """Forwards every method of `SessionClient`."""

    link: Link
    job: int
    stalls: StallClock
    stalled_before_s: float

    async def excused_s(self) -> float:
        """An agent's model calls wait while the link stalls, through no fault of its own."""
        waited_s: float = await self.__getattr__("excused_s")()
        return waited_s + self.stalls.seconds - self.stalled_before_s

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        return lambda *args, **options: self.link.call("session", self.job, name, args, options)


class Node:
    def __init__(self, link: Link, closing: AsyncExitStack) -> None:
        self._link, self._closing = link, closing
        self._tunnels, self._stalls = Tunnels(link), StallClock(link)
        self._workers: dict[Path | None, LocalWorker] = {}
        self._cores = asyncio.Semaphore(os.cpu_count() or 1)
        link.offer(self.code, self.make_room, self.open, self.prepare, self.perform)

    async def code(self) -> str:
        return code_digest()

    async def make_room(self) -> None:
        self._scratch = self._closing.enter_context(temporary_folder())
        self._blobs = BlobReceiver(self._link, self._scratch)

    async def open(self, given: NodeConfig) -> None:
        """Raises `InputError` where this machine cannot sandbox, or cannot load the benchmark."""
        self._config = config = given.config
        self._benchmark = make_benchmark(given.kind, config.tasks, config.folder)
        self._sandbox = await self._closing.enter_async_context(
            open_sandbox(
                config.sandbox,
                handler=self._tunnels.enter,
                hidden=(*given.hidden, cache_folder() / FOLDER),
                needs_images=given.needs_images,
                folder=config.folder,
            )
        )

    async def prepare(self, tasks: Sequence[Task]) -> dict[str, str]:
        """Why each of these tasks that cannot be graded here cannot."""
        async with self._cores:
            return dict((await self._benchmark.prepare(tasks, self._sandbox)).left_out)

    async def perform(self, job: int, order: Order, data: Path | None) -> Report:
        values = {field.name: getattr(order, field.name) for field in fields(order)}
        files: dict[str, Any] = {
            name: await self._blobs.files(value)
            for name, value in values.items()
            if isinstance(value, HashedFiles)
        }
        session = cast(SessionClient, _RemoteSession(self._link, job, self._stalls, self._stalls.seconds))
        with self._stalls.watching():
            return await self._worker(data).perform(replace(order, **files), session)

    def _worker(self, data: Path | None) -> LocalWorker:
        """`data` holds `agent.data`, and then stands in for the agent's folder."""
        if data not in self._workers:
            config = self._config
            if data and config.agent:
                config = config.model_copy(update={"agent": config.agent.in_version(data)})
            self._workers[data] = LocalWorker(
                config, self._benchmark, self._sandbox, self._read_commit, self._scratch
            )
        return self._workers[data]

    async def _read_commit(self, commit: str) -> Files:
        return await self._blobs.files(await self._link.call("read_commit", commit))


async def _main() -> None:
    async with AsyncExitStack() as closing:
        await serve_parent(lambda link: Node(link, closing))


if __name__ == "__main__":
    asyncio.run(_main())
