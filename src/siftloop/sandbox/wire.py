"""Calls in both directions over one byte stream, and the gateway's connections carried through them."""

import asyncio
import itertools
import json
import socket
import struct
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from siftloop.core.errors import SandboxError, TooLargeError
from siftloop.sandbox.entrance import MAX_CONNECTIONS

Reply = tuple[Any, bytes]
Handler = Callable[..., Awaitable[Reply | None]]
"""Takes a call's bytes, then its arguments."""

_SIZES = struct.Struct("!II")
_MAX_FRAME = 1 << 29


class Wire:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.WriteTransport) -> None:
        self._reader, self._writer = reader, writer
        self.handlers: dict[str, Handler] = {}
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Reply]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._has_ended = False
        self.closed = asyncio.ensure_future(self._listen())

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something for as long as the wire lasts."""
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    async def call(self, name: str, data: bytes = b"", /, **arguments: Any) -> Reply:
        if self.closed.done():
            raise SandboxError("The container has stopped.")
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._send({"number": number, "call": name, "arguments": arguments}, data)
        return await self._waiting[number]

    def end(self) -> None:
        """Tell the other side that nothing more will come, whatever its connections still have to say."""
        self._has_ended = True
        with suppress(OSError):
            self._writer.write_eof()

    def _send(self, header: dict[str, Any], data: bytes = b"") -> None:
        text = json.dumps(header).encode()
        if not (self._has_ended or self._writer.is_closing()):
            self._writer.write(_SIZES.pack(len(text), len(data)) + text + data)

    async def _listen(self) -> None:
        try:
            with suppress(EOFError, OSError, ValueError, KeyError):
                while sum(sizes := _SIZES.unpack(await self._reader.readexactly(_SIZES.size))) < _MAX_FRAME:
                    header = json.loads(await self._reader.readexactly(sizes[0]))
                    self._receive(header, await self._reader.readexactly(sizes[1]))
        finally:
            for task in self._tasks:
                task.cancel()
            for reply in self._waiting.values():
                if not reply.done():
                    reply.set_exception(SandboxError("The container has stopped."))
            self._writer.close()

    def _receive(self, header: dict[str, Any], data: bytes) -> None:
        if "call" in header:
            self.spawn(self._answer(header, data))
        elif (reply := self._waiting.pop(header["number"])).done():
            pass
        elif "error" in header:
            reply.set_exception((TooLargeError if header["too_large"] else SandboxError)(header["error"]))
        else:
            reply.set_result((header["value"], data))

    async def _answer(self, call: dict[str, Any], data: bytes) -> None:
        try:
            value, data = await self.handlers[call["call"]](data, **call["arguments"]) or (None, b"")
            self._send({"number": call["number"], "value": value}, data)
        except Exception as error:  # Raised again on the caller's side.
            failure = {"error": str(error) or repr(error), "too_large": isinstance(error, TooLargeError)}
            self._send({"number": call["number"], **failure})


class Relay:
    """One end of the connections. A piece is sent once the last was delivered, so memory stays bounded."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._loop = asyncio.get_running_loop()
        self._open: dict[int, tuple[socket.socket, asyncio.Event]] = {}
        wire.handlers["deliver"] = self._deliver

    def carry(self, number: int, connection: socket.socket) -> None:
        if len(self._open) >= 2 * MAX_CONNECTIONS:
            connection.close()
            return
        connection.setblocking(False)
        self._open[number] = connection, asyncio.Event()
        self._wire.spawn(self._pump(number))

    async def _pump(self, number: int) -> None:
        connection, other_has_ended = self._open[number]
        try:
            with suppress(OSError, SandboxError):
                while data := await self._loop.sock_recv(connection, 1 << 18):
                    await self._wire.call("deliver", data, number=number)
            with suppress(SandboxError):
                await self._wire.call("deliver", number=number)
                await other_has_ended.wait()
        finally:
            del self._open[number]
            connection.close()

    async def _deliver(self, data: bytes, number: int) -> None:
        connection, other_has_ended = self._open[number]
        if data:
            await self._loop.sock_sendall(connection, data)
        else:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
            other_has_ended.set()
