"""One node, as the coordinator sees it."""

import asyncio
import math
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from siftloop.cluster.blobs import BlobSender, FolderHashes, HashedFiles
from siftloop.cluster.node import NodeConfig, code_digest
from siftloop.core.config import ModelsConfig, SearchConfig
from siftloop.core.errors import InputError, SandboxError, SiftloopError
from siftloop.core.files import GrowingFolder
from siftloop.core.sandbox import File
from siftloop.core.tasks import Task
from siftloop.jobs.worker import Order, Report, SessionClient, WorkerConfig
from siftloop.store.source import is_source
from siftloop.tasks.catalog import prepares_together
from siftloop.transport.rpc import Link, LinkLost
from siftloop.transport.tunnel import Tunnels


class Machine(NamedTuple):
    id: str
    address: str
    cpus: float
    memory_mb: float

    def __str__(self) -> str:
        return f"{self.address} ({self.id[:8]})"


class RemoteNode:
    def __init__(
        self, machine: Machine, send: Callable[[bytes], None], given: WorkerConfig, hashes: FolderHashes
    ) -> None:
        self.machine, self.link = machine, Link(send)
        self.is_open = False
        self.load = 0
        self.failed_at = -math.inf
        self.cannot_grade: dict[str, str] = {}
        """Why, by task."""
        self._given, self._blobs = given, BlobSender(self.link, hashes)
        self._tunnels = Tunnels(self.link, given.gateway.accept)
        self._prepared: set[str] = set()
        self._commits: set[str | None] = set()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._sessions: dict[int, SessionClient] = {}
        self.link.offer(self.read_commit, self.session, self.ping)

    async def open(self) -> None:
        if await self.link.call("code") != code_digest():
            raise InputError("It has another version of siftloop. Install the coordinator's on it")
        await self.link.call("make_room")
        config, task_set = self._given.config, self._given.task_set
        files = [await self._blobs.path(path) for path in config.tasks.files]
        changes = {
            "folder": await self._blobs.folder(
                plug_in_files([task_set.kind, config.sandbox.kind], config.folder), is_source
            ),
            "tasks": config.tasks.model_copy(update={"files": files} if files else {}),
            "models": ModelsConfig(),
            "services": {},
            "search": SearchConfig(),
        }
        needs_images = any(task.needs_image for task in task_set.everything)
        await self.link.call(
            "open",
            NodeConfig(config.model_copy(update=changes), task_set.kind, needs_images, self._given.hidden),
        )
        self.is_open = True

    def close(self, why: str) -> None:
        self.link.close(why)
        self._tunnels.close()

    async def prepare(self, task: Task) -> str | None:
        """Have the task's files and shared work there. Gives the reason if the node cannot grade it."""
        task_set = self._given.task_set
        together = prepares_together(task_set.benchmark)
        async with self._turns["" if together else task.id]:
            if task.id not in self._prepared and task.id not in self.cannot_grade:
                tasks = task_set.everything if together else [task]
                moved = [await self._sent(each) for each in tasks]
                try:
                    left_out = await self.link.call("prepare", moved)
                except LinkLost:
                    raise
                except (SiftloopError, RuntimeError) as error:
                    left_out = {each.id: str(error) for each in tasks}
                for each in tasks:
                    self.cannot_grade.pop(each.id, None)
                self.cannot_grade |= left_out
                self._prepared |= {each.id for each in tasks} - left_out.keys()
        return self.cannot_grade.get(task.id)

    async def perform(self, job: int, order: Order, session: SessionClient) -> Report:
        agent, data = self._given.config.agent, None
        if order.commit and agent and agent.data:
            data = await self._blobs.folder(
                {Path(name).as_posix(): agent.data_path(name) for name in agent.data}
            )
        values = {field.name: getattr(order, field.name) for field in fields(order)}
        sent = replace(order, **{name: await self._sent(value) for name, value in values.items()})
        self._commits |= {order.commit, order.ancestor}
        self._sessions[job] = session
        try:
            report: Report = await self.link.call("perform", job, sent, data)
            return report
        finally:
            del self._sessions[job]

    async def _sent(self, value: Any) -> Any:
        """What stands for a part of an order on the node, once the node has its files."""
        if isinstance(value, Task):
            assets = {name: await self._blobs.path(path) for name, path in value.assets.items()}
            return structs.replace(value, assets=assets)
        if isinstance(value, GrowingFolder):
            return await self._blobs.mirror(value)
        if isinstance(value, dict) and isinstance(next(iter(value.values()), None), File):
            return await self._blobs.files(value)
        return value

    async def read_commit(self, commit: str) -> HashedFiles:
        if commit not in self._commits:
            raise SandboxError("The node asked for a candidate that no job of its own names.")
        return await self._blobs.files(await self._given.read_commit(commit))

    async def ping(self) -> None:
        pass

    async def session(self, job: int, name: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if name.startswith("_") or not hasattr(SessionClient, name):
            raise SandboxError(f"The node asked for {name}, which no job may.")
        return await getattr(self._sessions[job], name)(*args, **options)


def plug_in_files(kinds: list[str], folder: Path) -> dict[str, Path]:
    """The modules and packages in `folder`, if one of the `kinds` is a class from there."""
    names = {kind.partition(":")[0].partition(".")[0] for kind in kinds if ":" in kind}
    if not any((folder / name).is_dir() or (folder / f"{name}.py").is_file() for name in names):
        return {}
    loaded = (getattr(sys.modules.get(path.name), "__path__", ()) for path in folder.glob("*/"))
    found = {*folder.glob("*.py"), *(path.parent for path in folder.glob("*/__init__.py"))}
    found |= {Path(place) for places in loaded for place in places if Path(place).parent == folder}
    return {path.name: path for path in sorted(found)}
