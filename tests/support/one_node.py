"""An executor with a real node process, and a stand-in for the driver in place of Ray."""

import asyncio
from contextlib import asynccontextmanager

from siftloop.cluster.opener import cluster_worker
from siftloop.cluster.process import LinkedProcess
from siftloop.transport.rpc import Link, LinkLost

ON_A_NODE = [f"search.executor={__name__}:worker"]


class Driver:
    def __init__(self, link):
        self._link, self._outbox = link, asyncio.Queue()
        link.offer(self.machines, self.carry, self.to_node)

    async def machines(self):
        return [("only", "here", 1, 1024)]

    def to_node(self, node, data):
        self._outbox.put_nowait(data)

    async def carry(self, node):
        async def write():
            while True:
                child.writer.write(await self._outbox.get())

        child = await LinkedProcess("node").connect()
        writing = asyncio.create_task(write())
        try:
            while data := await child.reader.read(1 << 20):
                self._link.tell("from_node", node, data)
            raise LinkLost("its process ended")
        finally:
            writing.cancel()
            await child.end(10)


@asynccontextmanager
async def worker(given):
    soon = asyncio.get_running_loop().call_soon
    near = Link(lambda data: soon(far.feed, data))
    far = Link(lambda data: soon(near.feed, data))
    Driver(far)
    async with cluster_worker(near, given, 60) as opened:
        yield opened
