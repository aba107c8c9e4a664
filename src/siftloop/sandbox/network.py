"""The gateway's address inside bubblewrap: network namespaces with nothing in them but one listener."""

import asyncio
import fcntl
import os
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import Door
from siftloop.sandbox.process import complaint, run
from siftloop.sandbox.toolchain import PYTHON

_NS_GET_USERNS = 0xB701
_HAND_OUT = """
import _socket, os, sys
try:  # With no TIME_WAIT, a port that one box used is free for the next.
    with open("/proc/sys/net/ipv4/tcp_max_tw_buckets", "w") as setting:
        setting.write("0")
except OSError:
    pass
listener = _socket.socket()
listener.bind(("127.0.0.1", int(sys.argv[2])))
listener.listen(1024)
fds = listener.fileno(), os.open("/proc/self/ns/net", os.O_RDONLY)
rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
_socket.socket(fileno=int(sys.argv[1])).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
"""


class Entrance:
    """Passes connections to the door."""

    def __init__(self, door: Door | None) -> None:
        self._door = door
        self._loop = asyncio.get_running_loop()
        self._listeners: list[socket.socket] = []
        self._visits: set[asyncio.Future[None]] = set()
        self._host = socket.socket()
        self._host.bind(("127.0.0.1", 0))
        self.port: int = self._host.getsockname()[1]

    def serve_host(self) -> None:
        """For commands that share the host's network."""
        if self._host not in self._listeners:
            self._host.listen(1024)
            self.serve(self._host)

    def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listeners.append(listener)
        self._watch(listener)

    def _watch(self, listener: socket.socket) -> None:
        if listener in self._listeners:
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            self.admit(listener.accept()[0])
        except (BlockingIOError, ConnectionError):
            pass
        except OSError:  # Out of file descriptors: wait instead of spinning.
            self._loop.remove_reader(listener)
            self._loop.call_later(0.1, self._watch, listener)

    def admit(self, connection: socket.socket) -> None:
        if self._door is None:
            connection.close()
            return
        connection.setblocking(False)
        visit = asyncio.ensure_future(self._door(connection))
        self._visits.add(visit)
        visit.add_done_callback(self._visits.discard)

    def close(self) -> None:
        while self._listeners:
            self._loop.remove_reader(listener := self._listeners.pop())
            listener.close()
        self._host.close()
        for visit in self._visits:
            visit.cancel()


class Namespace(NamedTuple):
    enter: list[str]
    """The start of a command line that runs the rest inside."""
    fds: list[int]


class Namespaces:
    """Making one takes a Python process, so they are kept, and lent to one command at a time."""

    def __init__(self, bwrap: str, nsenter: str, entrance: Entrance) -> None:
        self._bwrap, self._nsenter, self._entrance = bwrap, nsenter, entrance
        self._idle: list[Namespace] = []

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[Namespace]:
        namespace = self._idle.pop() if self._idle else await self._make()
        try:
            yield namespace
        finally:
            self._idle.append(namespace)

    async def _make(self) -> Namespace:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            walls = ["--unshare-net", "--cap-add", "CAP_NET_ADMIN", "--dev-bind", "/", "/"]
            script = [str(PYTHON), "-ISc", _HAND_OUT, str(theirs.fileno()), str(self._entrance.port)]
            result = await run([self._bwrap, *walls, *script], timeout_s=60, pass_fds=[theirs.fileno()])
            if not result.ok:
                raise SandboxError(f"Cannot make a network namespace: {complaint(result)}")
            listener, net = socket.recv_fds(ours, 1, 2)[1]
        enter, fds = [self._nsenter, f"--net=/proc/{os.getpid()}/fd/{net}"], [net]
        owner = fcntl.ioctl(net, _NS_GET_USERNS)
        if os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):  # noqa: PTH116
            os.close(owner)
        else:
            enter += [f"--user=/proc/{os.getpid()}/fd/{owner}", "--preserve-credentials"]
            fds.append(owner)
        for fd in (listener, *fds):
            os.set_inheritable(fd, False)
        self._entrance.serve(socket.socket(fileno=listener))
        return Namespace(enter, fds)

    def close(self) -> None:
        while self._idle:
            for fd in self._idle.pop().fds:
                with suppress(OSError):
                    os.close(fd)
