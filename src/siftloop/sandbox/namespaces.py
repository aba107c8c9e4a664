"""Namespaces that are made once and then entered by one bubblewrap command after another."""

import fcntl
import os
import socket
from contextlib import suppress

from siftloop.core.errors import SandboxError
from siftloop.sandbox.process import complaint, run
from siftloop.sandbox.toolchain import PYTHON

_NS_GET_USERNS = 0xB701
_NETWORK = """
try:  # With no TIME_WAIT, a port that one box used is free for the next.
    with open("/proc/sys/net/ipv4/tcp_max_tw_buckets", "w") as setting:
        setting.write("0")
except OSError:
    pass
listener = _socket.socket()
listener.bind(("127.0.0.1", {port}))
listener.listen(1024)
fds = [listener.fileno(), os.open("/proc/self/ns/net", os.O_RDONLY)]
"""
_MOUNTS = 'fds = [os.open("/proc/self/ns/mnt", os.O_RDONLY)]'
_HAND_OUT = """
import _socket, os, sys
{make}
rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
_socket.socket(fileno={channel}).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
"""


class Namespaces:
    """Each network holds only the gateway's listener, which this process serves with no relay between."""

    def __init__(self) -> None:
        self._held: list[int] = []

    async def read_only_devices(self) -> list[str]:
        """`nsenter`'s options for root, who owns the host's /dev/null and could else change its mode."""
        remount = ["/bin/sh", "-c", 'mount -o remount,bind,ro /dev && exec "$@"', "sh"]
        with suppress(SandboxError):  # Root without the right to mount, as in some containers.
            [mounts] = await self._fetch(["unshare", "--mount", "--propagation=slave", *remount], _MOUNTS)
            return [f"--mount={self._hold(mounts)}"]
        return []

    async def network(self, bwrap: str, port: int) -> tuple[list[str], socket.socket]:
        """`nsenter`'s options for a new network, and the socket that listens in it."""
        prefix = [bwrap, "--unshare-net", "--cap-add", "CAP_NET_ADMIN", "--dev-bind", "/", "/"]
        listener, network = await self._fetch(prefix, _NETWORK.format(port=port))
        options = [f"--net={self._hold(network)}"]
        owner = self._hold(fcntl.ioctl(network, _NS_GET_USERNS))
        if not os.path.samefile(owner, "/proc/self/ns/user"):
            options += [f"--user={owner}", "--preserve-credentials"]
        return options, socket.socket(fileno=listener)

    def _hold(self, fd: int) -> str:
        self._held.append(fd)
        return f"/proc/{os.getpid()}/fd/{fd}"

    async def _fetch(self, prefix: list[str], make: str) -> list[int]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            script = _HAND_OUT.format(make=make, channel=theirs.fileno())
            result = await run(
                [*prefix, str(PYTHON), "-ISc", script], timeout_s=60, pass_fds=[theirs.fileno()]
            )
            if not result.ok:
                raise SandboxError(f"Cannot make a namespace: {complaint(result)}")
            fds = socket.recv_fds(ours, 1, 2)[1]
        for fd in fds:
            os.set_inheritable(fd, False)
        return fds

    def close(self) -> None:
        while self._held:
            os.close(self._held.pop())
