"""Which nodes there are. They may come and go at any time."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from siftloop.cluster.blobs import FolderHashes
from siftloop.cluster.remote import Machine, RemoteNode
from siftloop.core.errors import InputError, SiftloopError
from siftloop.jobs.worker import WorkerConfig
from siftloop.transport.rpc import Link, LinkLost

_POLL_S = 1.0
_STARTING_S = 600.0
_STRAGGLERS_S = 10.0
_HEARTBEAT_S = 10.0
_SILENCE_S = 300.0


class Fleet:
    def __init__(self, driver: Link, given: WorkerConfig) -> None:
        self.driver = driver
        self.machines: dict[str, Machine] = {}
        self.nodes: dict[str, RemoteNode] = {}
        """Those that are starting or open."""
        self.refused: dict[str, str] = {}
        """A sentence for each machine that gets no work."""
        self._given, self._hashes = given, FolderHashes(given.gateway.scrub)
        self._news = asyncio.Event()
        self._lost: set[str] = set()
        driver.offer(self.from_node)

    def from_node(self, id: str, data: bytes) -> None:
        if node := self.nodes.get(id):
            try:
                node.link.feed(data)
            except Exception as error:  # It would end the driver's link, and so every node's.
                node.close(f"it sent a message that cannot be read ({error!r:.200})")

    def announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def news(self) -> None:
        await self._news.wait()

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not (condition() or self.driver.lost):
                    await self.news()

    async def require_a_node(self, wait_s: float) -> None:
        def is_any_open() -> bool:
            return any(node.is_open for node in self.nodes.values())

        await self.until(lambda: self.nodes or self.refused, wait_s)
        await self.until(lambda: is_any_open() or not self.nodes, _STARTING_S)
        if not is_any_open():
            raise InputError(self.why_empty())
        # Or else the first node would get all of the first jobs.
        await self.until(lambda: all(node.is_open for node in self.nodes.values()), _STRAGGLERS_S)

    def why_empty(self) -> str:
        if self.driver.lost:
            return f"The Ray cluster was lost: {self.driver.lost}. Start it again, or run locally."
        slow = [
            f"Node {node.machine} is still starting."
            for node in self.nodes.values()
            if not (node.is_open or node.link.lost)
        ]
        reasons = " ".join([*self.refused.values(), *slow][:3])
        return f"The Ray cluster has no usable node. {reasons or 'Add one that has CPUs and siftloop.'}"

    async def watch(self) -> None:
        """Keep a process on every machine that has CPUs, until cancelled."""
        try:
            async with asyncio.TaskGroup() as group:
                with suppress(LinkLost):
                    while True:
                        with suppress(RuntimeError):  # The head may be restarting.
                            self.machines = {
                                row[0]: Machine(*row) for row in await self.driver.call("machines")
                            }
                        for id, machine in self.machines.items():
                            if machine.cpus and id not in self.nodes and id not in self.refused:
                                send = partial(self.driver.tell, "to_node", id)
                                self.nodes[id] = RemoteNode(machine, send, self._given, self._hashes)
                                group.create_task(self._keep_open(self.nodes[id]))
                        self.announce()
                        await asyncio.sleep(_POLL_S)
        finally:
            self.announce()

    async def _keep_open(self, node: RemoteNode) -> None:
        id, why = node.machine.id, "the run has ended"
        work = (self.driver.call("carry", id), node.open(), _check_heartbeat(node))
        tasks = [asyncio.create_task(each) for each in work]
        tasks[1].add_done_callback(lambda _: self.announce())
        try:
            await asyncio.gather(*tasks)
        except (SiftloopError, RuntimeError) as error:
            why = str(error).rstrip(".")
            self._report(node, why)
        finally:
            node.close(why)
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            del self.nodes[id]
            self.announce()

    def _report(self, node: RemoteNode, why: str) -> None:
        machine = node.machine
        if node.is_open:
            self._lost.add(machine.id)
            self._given.warn(f"Node {machine} was lost, and its running jobs are run again: {why}.")
            return
        self.refused[machine.id] = f"Node {machine} gets no work: {why}."
        if machine.id not in self._lost:
            self._given.warn(self.refused[machine.id])


async def _check_heartbeat(node: RemoteNode) -> None:
    """Ray notices a dead machine, but not a process that hangs."""
    loop = asyncio.get_running_loop()
    while True:
        await asyncio.sleep(_HEARTBEAT_S)
        alarm = loop.call_later(_SILENCE_S, node.close, f"it did not answer for {_SILENCE_S:g} s")
        try:
            await node.link.call("code")
        finally:
            alarm.cancel()
