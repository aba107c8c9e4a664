"""`kind = "none"`: commands run as the user, with the user's files and network. Nothing is isolated."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

from siftloop.core.sandbox import OUT, WORKSPACE, BoxSpec, ConnectionHandler, Exit, Network
from siftloop.sandbox import files, process
from siftloop.sandbox.base import BaseSandbox, HostFolders
from siftloop.sandbox.limits import host_errors
from siftloop.sandbox.process import in_thread
from siftloop.sandbox.scratch import MARK, kill_marked
from siftloop.sandbox.toolchain import HOME, PYTHON, SYSTEM_PATH, bin_folders, layer
from siftloop.transport.listener import Listener


class Unconfined(BaseSandbox):
    kind = "none"

    async def _start(self) -> None:
        (links := self.scratch.path / "bin").mkdir()
        (links / "python3").symlink_to(PYTHON)
        folders = [str(links), *bin_folders(self.read_only), os.environ.get("PATH", SYSTEM_PATH)]
        self.env = {"PATH": ":".join(folders), "LANG": os.environ.get("LANG", "C.UTF-8")}

    @asynccontextmanager
    async def open(self, spec: BoxSpec) -> AsyncIterator["UnconfinedBox"]:
        with closing(Listener(self.handler)) as listener:
            listener.listen()
            box = UnconfinedBox(self, spec, listener)
            try:
                with host_errors():
                    await in_thread(box.furnish)
                yield box
            finally:
                with host_errors():
                    await in_thread(files.remove, box.root)


class UnconfinedBox(HostFolders):
    def __init__(self, sandbox: Unconfined, spec: BoxSpec, listener: Listener) -> None:
        super().__init__(spec, spec.workdir or WORKSPACE)
        self._sandbox, self._listener = sandbox, listener
        self._writable = {self.workdir, "/tmp", HOME, OUT, *spec.writable}
        self.root = sandbox.scratch.new_path()
        self.gateway = f"127.0.0.1:{listener.port}"

    def path(self, inside: str) -> str:
        places = (*self._writable, *(mount.target for mount in self._spec.mounts))
        is_ours = not files.is_below(inside, self.root) and any(files.is_below(inside, p) for p in places)
        return self.root + inside if is_ours else inside

    def furnish(self) -> None:
        """Lay the box out below `root`. A mount is a link, or a copy if it is scratch or holds another."""
        os.mkdir(self.root)
        targets = [mount.target for mount in self._spec.mounts]
        for source, target, mode in sorted(self._spec.mounts, key=lambda mount: mount.target):
            *parents, name = parts = files.split(target.lstrip("/"))
            covered = files.inner(target, targets)
            if mode == "scratch" and not source.is_dir():
                files.write(self.root, parents, files.pieces(str(source), name))
            elif mode == "scratch" or (mode == "read" and covered):
                files.write(self.root, parts, files.entries(source, covered))
                self.hosts[target] = self.root + target
            else:
                (link := Path(self.root + target)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(source.resolve(strict=True))
                if mode == "write":
                    self.hosts[target] = str(source.resolve())
        for place in self._writable:
            os.makedirs(self.root + place, exist_ok=True)
            self.hosts.setdefault(place, self.root + place)

    async def exec(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        network: Network | ConnectionHandler = "none",
        user: str | None = None,
        excused_s: Callable[[], Awaitable[float]] | None = None,
    ) -> Exit:
        mark = f"{self._sandbox.scratch.name}-{os.urandom(8).hex()}"
        own = {"HOME": self.path(HOME), "TMPDIR": self.path("/tmp")}
        with host_errors(), self._listener.diverted(network if callable(network) else None):
            try:
                return await process.run(
                    argv,
                    timeout_s=timeout_s,
                    stdin=stdin,
                    env=layer(self._sandbox.env, own, self._spec.env, env, {MARK: mark}),
                    output_limit=self._sandbox.output_limit,
                    excused_s=excused_s,
                    cwd=self.path(self.workdir),
                )
            finally:
                await in_thread(kill_marked, mark)
