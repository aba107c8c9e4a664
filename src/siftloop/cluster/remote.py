"""One node, as the coordinator sees it."""

import asyncio
import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from siftloop.cluster.link import Link, LinkLost
from siftloop.cluster.node import Charter, Hashes, code_digest
from siftloop.cluster.parcels import Depot
from siftloop.cluster.tunnel import Tunnels
from siftloop.core.errors import InputError, SandboxError, SiftloopError
from siftloop.core.sandbox import File, Files
from siftloop.core.tasks import Task
from siftloop.jobs.propose import EditOrder
from siftloop.jobs.trial import TrialOrder
from siftloop.jobs.worker import Order, Report, SessionClient, WorkerConfig
from siftloop.tasks.catalog import prepares_together


class Machine(NamedTuple):
    id: str
    address: str
    cpus: float
    memory_mb: float

    def __str__(self) -> str:
        return f"{self.address} ({self.id[:8]})"


class RemoteNode:
    def __init__(
        self, machine: Machine, send: Callable[[bytes], None], given: WorkerConfig, depot: Depot
    ) -> None:
        self.machine, self.link = machine, Link(send)
        self.is_open = False
        self.load = 0
        self.failed_at = -math.inf
        self.cannot_grade: dict[str, str] = {}
        """Why, by task."""
        self._given, self._depot = given, depot
        self._tunnels = Tunnels(self.link, given.gateway.accept)
        self._prepared: set[str] = set()
        self._commits: set[str | None] = set()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._jobs: dict[int, tuple[SessionClient, dict[bytes, bytes]]] = {}
        self.link.offer(depot.listing, depot.piece, self.read_commit, self.blobs, self.excused_s, self.ask)

    async def open(self, charter: Charter) -> None:
        if await self.link.call("code") != code_digest():
            raise InputError("It has another version of siftloop. Install the coordinator's on it")
        await self.link.call("open", charter)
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
                tasks = [*task_set.tasks, *(task_set.others or ())] if together else [task]
                assets = await self._offer(tasks)
                try:
                    left_out = await self.link.call("prepare", tasks, assets)
                except LinkLost:
                    raise
                except (SiftloopError, RuntimeError) as error:
                    left_out = {each.id: str(error) for each in tasks}
                for each in tasks:
                    self.cannot_grade.pop(each.id, None)
                self.cannot_grade |= left_out
                self._prepared |= {each.id for each in tasks} - left_out.keys()
        return self.cannot_grade.get(task.id)

    async def perform(self, job: int, order: Order, line: SessionClient) -> Report:
        agent, blobs = self._given.config.agent, dict[bytes, bytes]()
        data = None
        if order.commit and agent and agent.data:
            data = await self._depot.offer(
                {Path(name).as_posix(): agent.data_path(name) for name in agent.data}
            )
        assets = await self._offer([order.task] if isinstance(order, TrialOrder) else [])
        if isinstance(order, EditOrder):
            order = replace(order, evidence=_hashed(order.evidence, blobs), tools=_hashed(order.tools, blobs))
        self._commits |= {order.commit, order.ancestor}
        self._jobs[job] = line, blobs
        try:
            report: Report = await self.link.call("perform", job, order, assets, data)
            return report
        finally:
            del self._jobs[job]

    async def read_commit(self, commit: str) -> Files:
        if commit not in self._commits:
            raise SandboxError("The node asked for a candidate that no job of its own names.")
        return await self._given.read_commit(commit)

    async def blobs(self, job: int, hashes: Sequence[bytes]) -> list[bytes]:
        return [self._jobs[job][1][hash] for hash in hashes]

    async def excused_s(self, job: int) -> float:
        return await self._jobs[job][0].excused_s()

    async def ask(self, job: int, system: str, user: str) -> str:
        return await self._jobs[job][0].ask(system, user)

    async def _offer(self, tasks: Iterable[Task]) -> Hashes:
        return await offer_each(self._depot, {path for task in tasks for path in task.assets.values()})


async def offer_each(depot: Depot, paths: Iterable[Path]) -> Hashes:
    return {path: await depot.offer({path.name: path}) for path in paths}


def _hashed(files: Files, blobs: dict[bytes, bytes]) -> Files:
    """With each file's hash in place of its content, which goes into `blobs`."""
    hashes = {name: hashlib.sha256(file.data).digest() for name, file in files.items()}
    blobs |= {hashes[name]: file.data for name, file in files.items()}
    return {name: File(hashes[name], file.executable) for name, file in files.items()}
