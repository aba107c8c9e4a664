"""The first process of every container. It runs commands, moves files and relays the gateway.

It talks to the host over standard input and output only, and the container ends when they close. It
imports all it needs before any command runs, and nothing inside can trace it or send it a signal.
"""

import asyncio
import ctypes
import math
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import Exit, Files
from siftloop.sandbox import files, process
from siftloop.sandbox.files import Chunk
from siftloop.sandbox.limits import DiskWatch, passed_limit, raise_open_files
from siftloop.sandbox.services import PrivateFolders
from siftloop.transport.listener import Listener
from siftloop.transport.rpc import MOST_READ_BYTES, Link, pump
from siftloop.transport.tunnel import Tunnels

_PR_SET_DUMPABLE = 4


def _rows(table: str) -> list[list[str]]:
    with suppress(OSError):
        if (path := Path("/etc", table)).is_file():
            with path.open("rb") as file:
                return [f"{line}::::::".split(":") for line in os.fsdecode(file.read(1 << 20)).split("\n")]
    return []


def _account(user: str) -> tuple[int, list[int], str]:
    """The uid, groups and home of `name[:group]`. The `pwd` module would load the image's libraries."""
    name, _, group = user.partition(":")
    name = {"": "0", "root": "0"}.get(name, name)
    row = next((row for row in _rows("passwd") if name in (row[0], row[2])), ["", "", name, "0", "", ""])
    groups = _rows("group")
    main = next((other[2] for other in groups if other[0] == group), group) if group else row[3]
    others = [other[2] for other in groups if row[0] and row[0] in other[3].split(",")]
    if not all(number.isdecimal() for number in (row[2], main, *others)):
        raise SandboxError(f"The image has no user '{user}'.")
    return int(row[2]), list(map(int, (main, *others))), row[5]


class Guest:
    def __init__(self, link: Link) -> None:
        self._tunnels = Tunnels(link)
        self._listener: Listener | None = None
        self._private: PrivateFolders | None = None
        """Where services are kept."""
        self._command: process.Subprocess | None = None
        self._owners: dict[str, os.stat_result] = {}
        self._unowned: set[str] = set()
        """What we made, which goes to the next user other than root who runs a command."""
        link.offer(self.start, self.state, self.furnish, self.exec, self.stop)
        link.offer(self.keep_services, self.put, self.clear, self.names, self.get)

    async def start(self, since_ns: int | None, unowned: list[str], settings: dict[str, Any]) -> None:
        self._settings = settings
        self._unowned.update(unowned)
        since_ns = since_ns or time.time_ns() - 20_000_000  # File times lag the clock by up to a tick.
        self._disk = DiskWatch("/", ["/", *settings["volumes"]], settings["disk_mb"], since_ns)
        self._owners = {place: os.stat(place) for place in settings["written"]}
        self._since_ns = since_ns

    async def state(self) -> dict[str, Any]:
        """What `start` needs in a container that takes over from this one."""
        return {"since_ns": self._since_ns, "unowned": list(self._unowned)}

    async def furnish(self, places: list[str], copies: list[tuple[str, str, list[str]]]) -> dict[str, str]:
        """Returns the real path of each place, which in an image may lie behind a link."""
        for source, target, covered in copies:
            if os.path.isdir(source):
                self._write(target, files.entries(Path(source), set(covered)))
                self._unowned.add(target)
            else:
                self._write(os.path.dirname(target), files.pieces(source, os.path.basename(target)))
        for place in places:
            if not os.path.isdir(place):
                os.makedirs(place)
                os.chmod(place, 0o777)
            if place not in ("/", "/tmp"):
                self._unowned.add(os.path.realpath(place))
        return {place: os.path.realpath(place) for place in places}

    async def keep_services(self, places: list[str]) -> None:
        self._private = PrivateFolders(places)

    def _write(self, folder: str, entries: Iterable[Chunk]) -> None:
        def noted() -> Iterator[Chunk]:
            for entry in entries:
                yield entry
                parts = files.split(entry.path)
                self._unowned.update("/".join([folder, *parts[: n + 1]]) for n in range(len(parts)))

        if not os.path.isdir(folder):
            self._unowned.add(folder)
        files.write("/", files.split(folder.lstrip("/")), noted())

    async def put(self, folder: str, chunks: list[Chunk]) -> None:
        self._write(folder, chunks)

    async def clear(self, folder: str) -> None:
        if self._private and folder in self._private.places:
            self._private.renew(folder)
        self._write(folder, ())
        files.clear("/", files.split(folder.lstrip("/")))

    async def names(self, folder: str) -> list[str]:
        names: list[str] = []

        def note(name: str) -> bool:
            names.append(name)
            return False

        files.read("/", files.split(folder.lstrip("/")), note)
        return names

    async def get(self, folder: str, names: set[str] | None) -> Files:
        if self._private and not self._private.are_intact():
            return {}
        return files.read("/", files.split(folder.lstrip("/")), None if names is None else names.__contains__)

    async def exec(
        self, stdin: bytes, argv: list[str], env: dict[str, str], user: str, cwd: str, port: int | None
    ) -> Exit:
        uid, groups, home = _account(user)
        if not (os.path.isdir(home) and os.stat(home).st_uid == uid):
            home = self._settings["home"]
        while uid and self._unowned:
            with suppress(OSError):
                os.lchown(self._unowned.pop(), uid, groups[0])
        try:
            if port and not self._listener:
                self._listener = Listener(self._tunnels.enter, socket.create_server(("127.0.0.1", port)))
                self._listener.listen()
            result = await process.run(
                argv,
                timeout_s=math.inf,
                stdin=stdin,
                env={"HOME": home, **env},
                output_limit=self._settings["output_limit"],
                watch=self._watch,
                start=self._start_command,
                is_lasting=bool(self._private),
                cwd=cwd,
                preexec_fn=lambda: self._become(uid, groups),
            )
        finally:
            self._command = None
            if not self._private:
                await self._end_all()
        if self._disk.is_due() and self._disk.is_passed():
            result = process.stopped(result, "disk_mb")
        return result

    def _start_command(self, argv: list[str], **options: Any) -> process.Subprocess:
        self._command = process.Subprocess(argv, spares_group=bool(self._private), **options)
        return self._command

    def _become(self, uid: int, groups: list[int]) -> None:
        with suppress(OSError):  # When memory runs out, the command is killed and not this process.
            Path("/proc/self/oom_score_adj").write_text("1000")
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_FSIZE, (self._settings["disk_mb"] << 20,) * 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if self._private:
            self._private.before_user_change()
        if uid or groups[0]:
            for stream in range(3):
                os.fchown(stream, uid, groups[0])
            os.setgroups(groups)
            os.setgid(groups[0])
            os.setuid(uid)
        if self._private:
            self._private.after_user_change()

    async def _watch(self, child: process.Subprocess) -> str | None:
        with suppress(ChildProcessError):
            while (
                ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ) and ended.si_pid != child.pid:
                os.waitpid(ended.si_pid, 0)
        if self._disk.is_due() and self._disk.is_passed(Path("/proc")):
            return "disk_mb"
        return passed_limit(Path("/proc"), *limits) if (limits := self._settings["unenforced"]) else None

    async def stop(self) -> None:
        if not self._private:
            self.kill_all()
        elif self._command:
            self._command.kill_group()

    def kill_all(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)

    async def _end_all(self) -> None:
        if listener := self._listener:
            self._listener = None
            listener.close()
        self.kill_all()
        with suppress(ChildProcessError):
            while True:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    await asyncio.sleep(0.001)
                    self.kill_all()

    def give_back(self) -> None:
        """Leave what was written to host folders to their owner, and not to the container's root."""
        for place, owner in self._owners.items():
            for folder, folders, names in os.walk(place):
                for name in (".", *folders, *names):
                    with suppress(OSError):
                        info = os.lstat(path := f"{folder}/{name}")
                        # A needless change would pass for the command's work on the file.
                        if (info.st_uid, info.st_gid) != (owner.st_uid, owner.st_gid):
                            os.lchown(path, owner.st_uid, owner.st_gid)


async def _serve() -> None:
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(MOST_READ_BYTES)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    transport, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    guest = Guest(link := Link(transport.write))
    await pump(reader, link, "the host is gone")
    guest.kill_all()
    guest.give_back()
    os._exit(0)


def main() -> None:
    if os.getpid() != 1:  # Anywhere else, killing every process would reach beyond the box.
        sys.exit("This must be the first process of a container of its own.")
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The first process gets only the signals that it handles.
    os.umask(0o022)
    raise_open_files()
    asyncio.run(_serve())
