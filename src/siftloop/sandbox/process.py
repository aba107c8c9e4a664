"""Running one host process on the event loop: no thread, no fork of this process, bounded output."""

import asyncio
import errno
import os
import signal
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from siftloop.core.sandbox import Exit

T = TypeVar("T")
CHUNK = 1 << 16
CANNOT_RUN, NOT_FOUND, KILLED = 126, 127, 128 + signal.SIGKILL
_COMMAND_FAULTS = {errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ENOEXEC, errno.E2BIG, errno.ELOOP}
WATCH_EVERY_S = 0.25


class Running(Protocol):
    ended: asyncio.Future[int]

    async def kill(self) -> None: ...


async def finish(work: Awaitable[T]) -> T:
    """Await clean-up or a thread to its end. A cancellation is held back until then."""
    task, cancelled = asyncio.ensure_future(work), None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        if not task.cancelled():
            task.exception()
        raise cancelled
    return task.result()


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    return await finish(asyncio.get_running_loop().run_in_executor(None, function, *arguments))


class Output:
    """Collects a pipe, and keeps only its two ends past `limit` bytes.

    One that `is_lasting` is read even after `close`, or a service would die when it next prints.
    """

    def __init__(self, limit: int, is_lasting: bool = False) -> None:
        self._is_lasting = is_lasting
        self._half, self._cut = max(limit // 2, 1), 0
        self._head, self._tail = bytearray(), bytearray()
        self._reading, self.writing = os.pipe()
        os.set_blocking(self._reading, False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._reading, self._read)

    def _read(self) -> bool:
        try:
            data = os.read(self._reading, CHUNK)
        except BlockingIOError:
            return False
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (extra := len(self._tail) - self._half) > 0:
            del self._tail[:extra]
            self._cut += extra
        return bool(data)

    def close(self) -> None:
        os.close(self.writing)
        if self._is_lasting:
            self._loop.add_reader(self._reading, self._discard)
        else:
            self._end()

    def _discard(self) -> None:
        with suppress(BlockingIOError):
            if not os.read(self._reading, CHUNK):
                self._end()

    def _end(self) -> None:
        self._loop.remove_reader(self._reading)
        os.close(self._reading)

    def drain(self) -> bytes:
        for _ in range(32):  # More than a pipe holds, yet finite if a writer got away.
            if not self._read():
                break
        note = f"\n[siftloop: {self._cut} bytes of output were cut here]\n" if self._cut else ""
        return b"".join((self._head, note.encode(), self._tail))


class Input:
    """Feeds a pipe as fast as it is read."""

    def __init__(self, data: bytes) -> None:
        self._rest = memoryview(data)
        self.reading, self._writing = os.pipe()
        os.set_blocking(self._writing, False)
        self._loop = asyncio.get_running_loop()
        self._waits = False
        self._write()
        if self._rest:
            self._waits = True
            self._loop.add_writer(self._writing, self._write)

    def _write(self) -> None:
        with suppress(BlockingIOError):
            self._rest = self._rest[os.write(self._writing, self._rest[:CHUNK]) :]
            if not self._rest:
                self._end()

    def _end(self) -> None:
        if self._waits:
            self._loop.remove_writer(self._writing)
        os.close(self._writing)

    def close(self) -> None:
        if self._rest:
            self._end()
        os.close(self.reading)


class Subprocess:
    """A process in a session of its own, so that the terminal and its Ctrl-C stay out of reach."""

    def __init__(self, argv: Sequence[str], spares_group: bool = False, **options: Any) -> None:
        self._spares_group = spares_group
        self.popen = subprocess.Popen(argv, start_new_session=True, **options)
        self.pid = self.popen.pid
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int] = self._loop.create_future()
        try:
            self._pidfd = os.pidfd_open(self.pid)
        except (AttributeError, OSError):  # macOS, or Linux before 5.3
            self._poll()
        else:
            self._loop.add_reader(self._pidfd, self._reap)

    def _reap(self) -> None:
        self._loop.remove_reader(self._pidfd)
        os.close(self._pidfd)
        self._poll()

    def _poll(self) -> None:
        if (code := self.popen.poll()) is None:
            self._loop.call_later(0.005, self._poll)
        else:
            if not self._spares_group:
                self.kill_group()
            self.ended.set_result(code if code >= 0 else 128 - code)

    async def kill(self) -> None:
        if not self.ended.done():
            self.kill_group()
            await asyncio.wait([self.ended])

    def kill_group(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)


async def supervise(
    ended: asyncio.Future[Any],
    timeout_s: float,
    excused_s: Callable[[], Awaitable[float]] | None,
    watch: Callable[[], Awaitable[str | None]] | None = None,
) -> tuple[bool, str | None]:
    """Wait for the end. Returns whether the time ran out, and which other limit was passed."""
    now = asyncio.get_running_loop().time
    start = now()
    deadline = start + timeout_s
    while True:
        left = deadline - now()
        await asyncio.wait([ended], timeout=min(left, WATCH_EVERY_S) if watch else left)
        if ended.done():
            return False, None
        if watch and (limit := await watch()):
            return False, limit
        if now() >= deadline and excused_s:
            deadline = start + timeout_s + await excused_s()
        if now() >= deadline:
            return not ended.done(), None


async def run(
    argv: Sequence[str],
    *,
    timeout_s: float,
    stdin: bytes = b"",
    output_limit: int = 1 << 20,
    excused_s: Callable[[], Awaitable[float]] | None = None,
    watch: Callable[[Any], Awaitable[str | None]] | None = None,
    start: Callable[..., Any] = Subprocess,
    is_lasting: bool = False,
    **options: Any,
) -> Exit:
    """Run to the end, or until `watch` names a limit that is passed. `options` are those of `Popen`."""
    with (
        closing(Input(stdin)) as feed,
        closing(Output(output_limit, is_lasting)) as out,
        closing(Output(output_limit, is_lasting)) as err,
    ):
        try:
            child: Running = start(
                argv, stdin=feed.reading, stdout=out.writing, stderr=err.writing, **options
            )
        except ValueError as error:
            return Exit(CANNOT_RUN, stderr=f"Cannot run the command: {error}\n".encode())
        except OSError as error:
            if error.errno not in _COMMAND_FAULTS:
                raise
            code = NOT_FOUND if error.errno == errno.ENOENT else CANNOT_RUN
            return Exit(code, stderr=os.fsencode(f"{error.filename or argv[0]}: {error.strerror}\n"))
        try:
            timed_out, limit = await supervise(
                child.ended, timeout_s, excused_s, watch and partial(watch, child)
            )
        finally:
            if not child.ended.done():
                await finish(child.kill())
        result = Exit(KILLED if timed_out else child.ended.result(), out.drain(), err.drain(), timed_out)
    return stopped(result, limit) if limit else result


def stopped(result: Exit, limit: str) -> Exit:
    note = f"\n[siftloop: stopped at the limit `sandbox.{limit}`]\n".encode()
    return Exit(KILLED, result.stdout, result.stderr.removesuffix(note) + note, result.timed_out)


def complaint(result: Exit) -> str:
    """What a failed tool said, fit for a sentence."""
    text = " ".join((result.stderr or result.stdout).decode(errors="replace").split())
    return "it did not answer in time" if result.timed_out else text[-600:] or f"status {result.code}"
