"""Calls in both directions between two of our processes, over any ordered stream of bytes."""

import asyncio
import io
import pickle
import socket
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from siftloop.core.errors import SandboxError, SiftloopError

MOST_READ_BYTES = 4 << 20
_HEAD = 8
_CANCEL_S = 30
_MOST_UNTRUSTED_BYTES = 1 << 29


class LinkLost(SiftloopError):
    """The other side is gone."""


class _PlainUnpickler(pickle.Unpickler):
    """Loads plain values and the listed classes, and so runs nothing of the sender's choice."""

    def __init__(self, data: bytearray, classes: Collection[type]) -> None:
        super().__init__(io.BytesIO(data))
        self._classes = {(each.__module__, each.__name__): each for each in classes}

    def find_class(self, module: str, name: str) -> type:
        return self._classes[module, name]


class Link:
    """`tell` runs a plain function of the other side, in order. `call` awaits a coroutine there.

    Where the other side is not trusted, `only` lists the classes that its messages may hold.
    """

    def __init__(self, send: Callable[[bytes], object], only: Collection[type] | None = None) -> None:
        self.lost: str | None = None
        """Why the link is closed, once it is."""
        self._send, self._only = send, only and (*only, LinkLost, RuntimeError, SandboxError)
        self._offered: dict[str, Callable[..., Any]] = {}
        self._unread = bytearray()
        self._numbers = count()
        self._awaited: dict[int, asyncio.Future[tuple[Any, Exception | None]]] = {}
        self._serving: dict[int, asyncio.Task[Any]] = {}
        self.offer(self._begin, self._abandon, self._answer)

    def offer(self, *functions: Callable[..., Any]) -> None:
        self._offered |= {function.__name__: function for function in functions}

    def tell(self, name: str, *args: object) -> None:
        if not self.lost:
            data = pickle.dumps((name, args), protocol=5)
            self._send(len(data).to_bytes(_HEAD) + data)

    async def call(self, name: str, *args: object) -> Any:
        """If cancelled, it cancels the other side's work and waits for that to end."""
        if self.lost:
            raise LinkLost(self.lost)
        number = next(self._numbers)
        answer = self._awaited[number] = asyncio.get_running_loop().create_future()
        try:
            self.tell("_begin", number, name, args)
            value, error = await asyncio.shield(answer)
        except asyncio.CancelledError:
            self.tell("_abandon", number)
            await asyncio.wait([answer], timeout=_CANCEL_S)
            raise
        finally:
            del self._awaited[number]
        if error:
            raise error
        return value

    def feed(self, data: bytes) -> None:
        unread = self._unread
        unread += data
        while not self.lost and len(unread) >= (end := _HEAD + int.from_bytes(unread[:_HEAD])):
            message = unread[_HEAD:end]
            del unread[:end]
            name, args = _PlainUnpickler(message, self._only).load() if self._only else pickle.loads(message)
            self._offered[name](*args)
        if self._only and len(unread) > _MOST_UNTRUSTED_BYTES:
            raise ValueError("a message is too long")

    def close(self, why: str) -> None:
        self.lost = self.lost or why
        for number in self._awaited:
            self._answer(number, None, LinkLost(self.lost))
        for task in self._serving.values():
            if not task.cancelling():
                task.cancel()

    async def wind_up(self) -> None:
        """Wait for the work that `close` cancelled."""
        await asyncio.gather(*self._serving.values(), return_exceptions=True)

    def _begin(self, number: int, name: str, args: tuple[object, ...]) -> None:
        task = self._serving[number] = asyncio.create_task(self._offered[name](*args))
        task.add_done_callback(partial(self._reply, number))

    def _reply(self, number: int, task: asyncio.Task[Any]) -> None:
        del self._serving[number]
        error = LinkLost("the call was cancelled") if task.cancelled() else task.exception()
        try:
            self.tell("_answer", number, *((None, _portable(error)) if error else (task.result(), None)))
        except Exception as why:  # Or else the caller would wait for ever.
            self.tell("_answer", number, None, SandboxError(f"A result cannot be sent: {why}"))

    def _abandon(self, number: int) -> None:
        if task := self._serving.get(number):
            task.cancel()

    def _answer(self, number: int, value: object, error: Exception | None) -> None:
        if (answer := self._awaited.get(number)) and not answer.done():
            answer.set_result((value, error))


def _portable(error: BaseException) -> Exception:
    """Our own errors keep their kind. Any other may not load on the other side, so it goes as text."""
    if isinstance(error, Exception) and type(error).__module__.startswith("siftloop."):
        with suppress(Exception):
            copy: Exception = pickle.loads(pickle.dumps(error))
            return copy
    text = RuntimeError(f"{type(error).__name__}: {error}")
    text.add_note("".join(traceback.format_exception(error)))
    return text


async def pump(reader: asyncio.StreamReader, link: Link, why: str) -> None:
    """Feed a link until its stream ends, and then close it."""
    try:
        with suppress(ConnectionError):
            while data := await reader.read(MOST_READ_BYTES):
                link.feed(data)
    except Exception as error:
        why = f"it sent a message that cannot be read ({error!r:.200})"
    finally:
        link.close(why)


async def serve_parent(offer: Callable[[Link], object]) -> None:
    """In a child whose standard input is a socket: answer the parent until it goes."""
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0), limit=MOST_READ_BYTES)
    offer(link := Link(writer.write))
    await pump(reader, link, "the coordinator is gone")
    await link.wind_up()
