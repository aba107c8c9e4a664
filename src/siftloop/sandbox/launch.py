"""Starting bubblewrap from a small process that already stands in the right cgroup and namespaces.

Without it a whole trial costs over 2.5 times the CPU of bare bubblewrap.
"""

import asyncio
import os
import re
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import Exit
from siftloop.sandbox.cgroups import Group
from siftloop.sandbox.process import KILLED, Output, Subprocess, complaint
from siftloop.sandbox.toolchain import PYTHON

_SERVE = """
import _signal as signal, _socket as socket, errno, fcntl, os, sys
fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())  # SIGIO ends this process as soon as its owner's pipe closes.
fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
signal.signal(signal.SIGIO, signal.SIG_DFL)
channel, env, code = socket.socket(fileno=1), dict(os.environ), 0
env.pop("LC_CTYPE", None)  # Python set it.
ignored = signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT, signal.SIGHUP
while channel.send(b"%d" % code):
    [(_, _, rights)] = channel.recvmsg(1, socket.CMSG_LEN(28), socket.MSG_CMSG_CLOEXEC)[1]
    words, *fds = memoryview(rights).cast("i")
    argv = [sys.argv[1], "--args", "3", "--json-status-fd", "4"]
    argv += os.pread(words, os.fstat(words).st_size, 0).split(b"\\0")
    moves = [(os.POSIX_SPAWN_DUP2, fd, place) for place, fd in enumerate(fds)]
    try:
        pid = os.posix_spawn(argv[0], argv, env, file_actions=moves, setsigdef=ignored)
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    except OSError as error:
        os.write(fds[2], f"Cannot run the command: {error.strerror}\\n".encode())
        code = 126 if error.errno == errno.E2BIG else 1
    for fd in words, *fds:
        os.close(fd)
"""


class Launcher:
    """Runs one command at a time. `enter` is the start of a command line that leads to its place."""

    def __init__(self, group: Group | None, enter: list[str], bwrap: str, env: Mapping[str, str]) -> None:
        self.group, self._env = group, env
        self._argv = [*(group.enter if group else ()), *enter, str(PYTHON), "-ISc", _SERVE, bwrap]
        self._child: Subprocess | None = None
        self.is_lost = False

    async def get_ready(self) -> None:
        if self._child and not self._child.ended.done() and not self.is_lost:
            return
        await self.close()
        self.is_lost = False
        self.channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel.setblocking(False)
        with closing(Output(4096)) as errors:
            with theirs:
                streams: dict[str, Any] = {
                    "stdin": subprocess.PIPE,
                    "stdout": theirs,
                    "stderr": errors.writing,
                }
                self._child = Subprocess(self._argv, env=self._env, cwd="/", **streams)
            try:
                if not await asyncio.get_running_loop().sock_recv(self.channel, 16):
                    raise SandboxError(
                        f"Cannot start bubblewrap: {complaint(Exit(1, stderr=errors.drain()))}."
                    )
            except BaseException:
                await self.close()
                raise

    async def close(self) -> None:
        if child := self._child:
            self._child = None
            self.channel.close()
            if child.popen.stdin:
                child.popen.stdin.close()
            await child.kill()


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # conda-forge's Python is built without it.
        return os.memfd_create("siftloop")
    with tempfile.TemporaryFile(buffering=0) as file:
        return os.dup(file.fileno())


def _words_file(words: Sequence[str]) -> int:
    data = os.fsencode("\0".join(words))
    os.pwrite(fd := _nameless_file(), data, 0)
    return fd


class BubblewrapRun:
    """One run of bubblewrap. The options go through a file, so that tokens never show in `ps`.

    If it `may_last`, its first process can write the command's status to descriptor 5, and then live on.
    """

    def __init__(self, launcher: Launcher, options: list[str], may_last: bool = False) -> None:
        self._launcher, self._options = launcher, options
        self._loop = asyncio.get_running_loop()
        self._status = _nameless_file()
        self.ended: asyncio.Future[int] = self._loop.create_future()
        self._exited: asyncio.Future[None] = self._loop.create_future()
        self._pipe = os.pipe() if may_last else ()

    def start(self, argv: Sequence[str], stdin: int, stdout: int, stderr: int) -> "BubblewrapRun":
        if any("\0" in word for word in argv):
            raise ValueError("embedded null byte")
        words, options = _words_file(argv), _words_file([*self._options, ""])
        try:
            socket.send_fds(
                self._launcher.channel,
                [b"."],
                [words, stdin, stdout, stderr, options, self._status, *self._pipe[1:]],
            )
        finally:
            os.close(words)
            os.close(options)
        self._loop.add_reader(self._launcher.channel.fileno(), self._end)
        if self._pipe:
            self._loop.add_reader(self._pipe[0], self._hear_status, self._pipe[0])
        return self

    def _hear_status(self, pipe: int) -> None:
        self._loop.remove_reader(pipe)
        if (code := os.read(pipe, 4).strip()).isdigit() and not self.ended.done():
            self.ended.set_result(int(code))

    @property
    def is_lasting(self) -> bool:
        return self.ended.done() and not self._exited.done()

    def _end(self) -> None:
        self._loop.remove_reader(self._launcher.channel.fileno())
        try:
            code = int(self._launcher.channel.recv(16))
        except (OSError, ValueError):  # The launcher has died, and the box with it.
            code, self._launcher.is_lost = KILLED, True
        self._exited.set_result(None)
        if not self.ended.done():
            self.ended.set_result(code if code >= 0 else 128 - code)

    def has_run(self) -> bool:
        return self.is_lasting or b"exit-code" in os.pread(self._status, 4096, 0)

    def _first_pid(self) -> int | None:
        found = re.search(rb'"child-pid": (\d+)\D', os.pread(self._status, 4096, 0))
        return int(found[1]) if found else None

    def proc(self) -> Path | None:
        """The box's own /proc, once it has one."""
        proc = Path(f"/proc/{self._first_pid()}/root/proc")
        with suppress(OSError):
            if proc.stat().st_dev != os.stat("/proc").st_dev:
                return proc
        return None

    async def kill(self) -> None:
        while not self._exited.done():
            if pid := self._first_pid():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            await asyncio.wait([self._exited], timeout=None if pid else 0.002)

    def close(self) -> None:
        if self._pipe:
            self._loop.remove_reader(self._pipe[0])
        for fd in self._status, *self._pipe:
            os.close(fd)
