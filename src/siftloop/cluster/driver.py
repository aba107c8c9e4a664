"""The one process that speaks to Ray: it lists nodes, carries their links and reserves their resources.

It stands apart from the coordinator so that Ray never sees a key, and so that Ray's signal handlers, its
long retries and its exit when the head is lost cannot touch the process that holds the money.
"""

import asyncio
import os
import select
import threading
from collections.abc import Coroutine
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from siftloop.core.errors import InputError
from siftloop.transport.rpc import Link, LinkLost, serve_parent

MOST_CALLS_PER_S = 400
"""In each direction, over all nodes. Ray's calls are dear, so busy links gather their bytes."""
_BULK_BYTES = 256 << 10
_EXIT_S = 5


class Pipe:
    """The actor on each node. Its child does the work, under the same conditions as at home."""

    async def open(self) -> None:
        from siftloop.cluster.process import LinkedProcess

        self._child = await LinkedProcess("node").connect()

    async def write(self, data: bytes) -> None:
        self._child.writer.write(data)
        await self._child.writer.drain()

    async def read(self) -> bytes:
        if data := await self._child.reader.read(1 << 30):
            return data
        raise ConnectionError(f"its process ended ({self._child.last_log_line()})")


class Driver:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._outboxes: dict[str, asyncio.Queue[bytes]] = {}
        self._groups: dict[int, Any] = {}
        link.offer(self.connect, self.machines, self.carry, self.to_node, self.reserve, self.release)

    async def connect(self, address: str) -> None:
        try:
            ray.init(address, log_to_driver=False, logging_level="error")
        except Exception as error:
            raise InputError(_summary(error)) from None
        self._actor = ray.remote(num_cpus=0, max_restarts=0, max_task_retries=0, enable_task_events=False)(
            Pipe
        )

    async def machines(self) -> list[tuple[str, str, float, float]]:
        """Each live node's id, address, CPUs and megabytes."""
        return [
            (node["NodeID"], node["NodeManagerAddress"], has.get("CPU", 0), has.get("memory", 0) / 2**20)
            for node in await asyncio.to_thread(ray.nodes)
            if node["Alive"] and (has := node["Resources"]) is not None
        ]

    def carry(self, node: str) -> Coroutine[None, None, None]:
        """Start a node's process and carry its link, until either fails or this is cancelled."""
        self._outboxes[node] = asyncio.Queue()  # At once, for the bytes that are right behind this call.
        return self._carry(node, self._outboxes[node])

    async def _carry(self, node: str, outbox: asyncio.Queue[bytes]) -> None:
        actor = self._actor.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote()
        try:
            await actor.open.remote()
            async with asyncio.TaskGroup() as both:
                both.create_task(self._write(actor, outbox))
                both.create_task(self._read(actor, node))
        except* ray.exceptions.RayError as errors:
            raise LinkLost(_summary(errors.exceptions[0])) from None
        finally:
            del self._outboxes[node]
            ray.kill(actor)

    def to_node(self, node: str, data: bytes) -> None:
        if outbox := self._outboxes.get(node):
            outbox.put_nowait(data)

    async def reserve(self, job: int, cpus: float, memory_mb: int, barred: list[str]) -> str:
        """The node on which Ray has set these aside. A placement group needs no worker process."""
        wanted = {"CPU": cpus, "memory": memory_mb << 20}
        group = self._groups[job] = ray.util.placement_group(
            [{name: amount for name, amount in wanted.items() if amount}],
            bundle_label_selector=[{"ray.io/node-id": f"!in({','.join(barred)})"}] if barred else None,
        )
        try:
            await group.ready()
            table = await asyncio.to_thread(ray.util.placement_group_table, group)
        except asyncio.CancelledError:
            self.release(job)  # The coordinator's own `release` may have overtaken this call.
            raise
        return str(table["bundles_to_node_id"][0])

    def release(self, job: int) -> None:
        if group := self._groups.pop(job, None):
            ray.util.remove_placement_group(group)

    async def _write(self, actor: Any, outbox: asyncio.Queue[bytes]) -> None:
        # One call at a time, since an asynchronous actor keeps no order.
        while True:
            data = b"".join([await outbox.get(), *(outbox.get_nowait() for _ in range(outbox.qsize()))])
            await actor.write.remote(data)
            await self._pause(data)

    async def _read(self, actor: Any, node: str) -> None:
        while True:
            self._link.tell("from_node", node, data := await actor.read.remote())
            await self._pause(data)

    async def _pause(self, carried: bytes) -> None:
        if len(carried) < _BULK_BYTES:
            await asyncio.sleep(len(self._outboxes) / MOST_CALLS_PER_S)


def _summary(error: BaseException) -> str:
    if isinstance(error, ray.exceptions.RayTaskError):
        error = error.cause
    lines = str(error).strip().splitlines() or [type(error).__name__]
    named = [line for line in lines if line.startswith(("ModuleNotFoundError", "ImportError"))]
    return (named or lines)[0][:300].rstrip(".")


def _end_with_parent() -> None:
    """Even while Ray is stuck in a call. Ray then removes this process's actors and reservations."""
    watch = select.poll()
    watch.register(0, select.POLLHUP)
    watch.poll()
    threading.Event().wait(_EXIT_S)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    asyncio.run(serve_parent(Driver))
