"""Boxes' connections to the gateway, carried over a link so that no port has to be opened."""

import asyncio
import math
import socket
from contextlib import suppress
from itertools import count

from siftloop.core.sandbox import ConnectionHandler
from siftloop.transport.rpc import Link, LinkLost

WINDOW_BYTES = 256 << 10
"""A connection sends this much, and then waits until the far end has taken it."""


class Tunnels:
    """One on each side of a link. A connection that `enter`s at one side reaches the other's handler."""

    def __init__(self, link: Link, handler: ConnectionHandler | None = None, most: float = math.inf) -> None:
        self._link, self.handler, self._most = link, handler, most
        self._numbers = count()
        self._ends: dict[int, _End] = {}
        self._handling: set[asyncio.Future[None]] = set()
        link.offer(self._connect, self._carry, self._taken, self._hang_up)

    async def enter(self, connection: socket.socket) -> None:
        self._link.tell("_connect", number := next(self._numbers))
        self._open(number, connection)

    def close(self) -> None:
        for task in (*self._handling, *(end.task for end in self._ends.values())):
            task.cancel()

    def _connect(self, number: int) -> None:
        if not self.handler or len(self._ends) >= self._most:
            self._link.tell("_hang_up", number)
            return
        ours, theirs = socket.socketpair()
        self._open(number, ours)
        theirs.setblocking(False)
        self._handling.add(handling := asyncio.ensure_future(self.handler(theirs)))
        handling.add_done_callback(self._handling.discard)

    def _carry(self, number: int, data: bytes) -> None:
        """No data is the end of what that side sends."""
        if end := self._ends.get(number):
            end.inbox.put_nowait(data)

    async def _taken(self, number: int) -> None:
        if end := self._ends.get(number):
            await end.inbox.join()

    def _hang_up(self, number: int) -> None:
        if end := self._ends.get(number):
            end.task.cancel()

    def _open(self, number: int, ours: socket.socket) -> None:
        def forget(_: object) -> None:
            end = self._ends.pop(number)
            while not end.inbox.empty():
                end.inbox.get_nowait()
                end.inbox.task_done()
            ours.close()

        ours.setblocking(False)
        self._ends[number] = end = _End()
        end.task = asyncio.create_task(self._relay(number, end.inbox, ours))
        end.task.add_done_callback(forget)

    async def _relay(self, number: int, inbox: asyncio.Queue[bytes], ours: socket.socket) -> None:
        try:
            async with asyncio.TaskGroup() as both:
                both.create_task(_deliver(inbox, ours))
                await self._forward(number, ours)
        except* (OSError, LinkLost):
            self._link.tell("_hang_up", number)

    async def _forward(self, number: int, connection: socket.socket) -> None:
        loop, unconfirmed = asyncio.get_running_loop(), 0
        with suppress(ConnectionResetError):  # What came before the reset must still arrive.
            while data := await loop.sock_recv(connection, WINDOW_BYTES):
                self._link.tell("_carry", number, data)
                if (unconfirmed := unconfirmed + len(data)) >= WINDOW_BYTES:
                    await self._link.call("_taken", number)
                    unconfirmed = 0
        self._link.tell("_carry", number, b"")


class _End:
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.inbox: asyncio.Queue[bytes] = asyncio.Queue()


async def _deliver(inbox: asyncio.Queue[bytes], connection: socket.socket) -> None:
    while True:
        data = await inbox.get()
        try:
            if not data:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)
                return
            await asyncio.get_running_loop().sock_sendall(connection, data)
        finally:
            inbox.task_done()
