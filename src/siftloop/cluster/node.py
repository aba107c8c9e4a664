"""The process that works on a node: a `LocalWorker`, whose given come over a link."""

import asyncio
import os
import pickle
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from siftloop.cluster import parcels
from siftloop.cluster.link import Link, serve_parent
from siftloop.cluster.tunnel import Tunnels
from siftloop.core.cache import cache_folder, digest
from siftloop.core.config import Config
from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import File, Files
from siftloop.core.tasks import Task
from siftloop.jobs.propose import EditOrder
from siftloop.jobs.trial import TrialOrder
from siftloop.jobs.worker import LocalWorker, Order, Report
from siftloop.sandbox.choose import open_sandbox
from siftloop.sandbox.process import in_thread
from siftloop.sandbox.scratch import Scratch
from siftloop.tasks.catalog import make_benchmark

Hashes = Mapping[Path, str]
"""The parcel that holds each of the coordinator's paths."""


class Charter(NamedTuple):
    """All that a node is told of the run. The configuration has no models and no services."""

    config: Config
    kind: str
    needs_images: bool
    hidden: Sequence[Path]
    plug_ins: str
    files: Hashes


@cache
def code_digest() -> str:
    """Other code might grade otherwise, and a version number does not tell two clones apart."""
    return digest(*sorted(Path(__file__).parents[1].rglob("*.py")))


@dataclass(frozen=True, slots=True)
class _Line:
    link: Link
    job: int

    async def excused_s(self) -> float:
        return float(await self.link.call("excused_s", self.job))

    async def ask(self, system: str, user: str) -> str:
        return str(await self.link.call("ask", self.job, system, user))


class Node:
    def __init__(self, link: Link, closing: AsyncExitStack) -> None:
        self._link, self._closing = link, closing
        self._tunnels = Tunnels(link)
        self._workshops: dict[str | None, LocalWorker] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._cores = asyncio.Semaphore(os.cpu_count() or 1)
        link.offer(self.code, self.open, self.prepare, self.perform)

    async def code(self) -> str:
        return code_digest()

    async def open(self, charter: Charter) -> None:
        """Raises `InputError` where this machine cannot sandbox, or cannot load the benchmark."""
        scratch = Scratch()
        self._closing.push_async_callback(in_thread, scratch.close)
        self._scratch, config = scratch.path, charter.config
        folder = await parcels.fetch(self._link, charter.plug_ins)
        files = [await self._local(path, charter.files) for path in config.tasks.files]
        tasks = config.tasks.model_copy(update={"files": files}) if files else config.tasks
        self._config = config.model_copy(update={"folder": folder, "tasks": tasks})
        self._benchmark = make_benchmark(charter.kind, tasks, folder)
        self._sandbox = await self._closing.enter_async_context(
            open_sandbox(
                config.sandbox,
                door=self._tunnels.enter,
                hidden=(*charter.hidden, cache_folder() / parcels.FOLDER),
                needs_images=charter.needs_images,
                folder=folder,
            )
        )

    async def prepare(self, tasks: Sequence[Task], assets: Hashes) -> dict[str, str]:
        """Why each of these tasks that cannot be graded here cannot."""
        async with self._cores:
            places = {path: await self._local(path, assets) for path in assets}
            readiness = await self._benchmark.prepare([_moved(task, places) for task in tasks], self._sandbox)
        return dict(readiness.left_out)

    async def perform(self, job: int, order: Order, assets: Hashes, data: str | None) -> Report:
        try:
            if isinstance(order, TrialOrder):
                places = {path: await self._local(path, assets) for path in assets}
                order = replace(order, task=_moved(order.task, places))
            elif isinstance(order, EditOrder):
                evidence, tools = [await self._filled(job, files) for files in (order.evidence, order.tools)]
                order = replace(order, evidence=evidence, tools=tools)
            workshop = await self._workshop(data)
        except OSError as error:
            raise SandboxError(f"The job's files cannot be stored: {error}") from None
        return await workshop.perform(order, _Line(self._link, job))

    async def _local(self, path: Path, hashes: Hashes) -> Path:
        return await parcels.fetch(self._link, hashes[path]) / path.name

    async def _workshop(self, data: str | None) -> LocalWorker:
        """`data` is the parcel with `agent.data`, which then stands in for the agent's folder."""
        config = self._config
        if data and config.agent and data not in self._workshops:
            agent = config.agent.in_version(await parcels.fetch(self._link, data))
            config = config.model_copy(update={"agent": agent})
        if data not in self._workshops:
            self._workshops[data] = LocalWorker(
                config, self._benchmark, self._sandbox, self._read_commit, self._scratch
            )
        return self._workshops[data]

    async def _read_commit(self, commit: str) -> Files:
        path = self._scratch / f"commit-{commit}"
        async with self._turns[commit]:
            if not path.exists():
                await in_thread(_store, {path: pickle.dumps(await self._link.call("read_commit", commit))})
        files: Files = pickle.loads(await in_thread(path.read_bytes))
        return files

    async def _filled(self, job: int, hashed: Files) -> Files:
        """The files themselves, for files whose content is a hash."""
        paths = {file.data: self._scratch / f"blob-{file.data.hex()}" for file in hashed.values()}
        async with self._turns["blobs"]:
            if missing := [hash for hash, path in paths.items() if not path.exists()]:
                blobs = await self._link.call("blobs", job, missing)
                await in_thread(
                    _store, {paths[hash]: blob for hash, blob in zip(missing, blobs, strict=True)}
                )
        return await in_thread(
            lambda: {
                name: File(paths[file.data].read_bytes(), file.executable) for name, file in hashed.items()
            }
        )


def _moved(task: Task, places: Mapping[Path, Path]) -> Task:
    return structs.replace(task, assets={name: places[path] for name, path in task.assets.items()})


def _store(blobs: Mapping[Path, bytes]) -> None:
    for path, data in blobs.items():
        (unfinished := path.with_suffix(".part")).write_bytes(data)
        unfinished.rename(path)


async def _main() -> None:
    async with AsyncExitStack() as closing:
        await serve_parent(lambda link: Node(link, closing))


if __name__ == "__main__":
    asyncio.run(_main())
