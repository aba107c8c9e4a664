"""What the built-in sandboxes share."""

import posixpath
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from pathlib import Path
from typing import Self

from siftloop.core.config import SandboxConfig
from siftloop.core.errors import InputError, SandboxError
from siftloop.core.sandbox import Box, BoxSpec, ConnectionHandler, Files
from siftloop.sandbox import toolchain
from siftloop.sandbox.files import Keep, clear, entries, inner, is_below, read, split, write
from siftloop.sandbox.limits import host_errors, raise_open_files
from siftloop.sandbox.process import finish, in_thread
from siftloop.sandbox.scratch import Scratch


class BaseSandbox:
    kind: str
    has_images = False
    scratch: Scratch

    def __init__(
        self, config: SandboxConfig, handler: ConnectionHandler | None, hidden: Sequence[Path]
    ) -> None:
        self.config, self.hidden, self.handler = config, hidden, handler
        self.read_only = toolchain.checked(config.read_only, hidden)
        self.output_limit = int(config.output_mb * 2**20)
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        raise_open_files()
        try:
            await in_thread(self._make_scratch)
            await self._start()
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, OSError):
                raise InputError(
                    f"The sandbox cannot start ({error}). Set TMPDIR to a folder that has room."
                ) from error
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        with host_errors():
            await finish(self._closing.aclose())

    def _make_scratch(self) -> None:
        self.scratch = Scratch()
        self._closing.push_async_callback(in_thread, self.scratch.close)

    async def _start(self) -> None:
        """Get ready, and raise `InputError` if this machine cannot run a box."""

    def open(self, spec: BoxSpec) -> AbstractAsyncContextManager[Box]:
        raise NotImplementedError


def without_mounts(folder: str, spec: BoxSpec, keep: Keep | None) -> Keep | None:
    """`keep`, less the mounts that lie inside `folder`."""
    if not (mounts := inner(posixpath.normpath(folder), (mount.target for mount in spec.mounts))):
        return keep
    return lambda path: not any(is_below(path, mount) for mount in mounts) and (keep is None or keep(path))


class HostFolders:
    """`put` and `get` for a box whose writable places are folders of the host."""

    def __init__(self, spec: BoxSpec, workdir: str) -> None:
        if spec.has_own_image:
            raise SandboxError("This task needs an image. Set sandbox.kind to docker or podman.")
        self.workdir, self._spec = workdir, spec
        self.hosts: dict[str, str] = {}
        """The host folder behind each writable place."""

    def locate(self, inside: str) -> tuple[str, list[str]]:
        inside = posixpath.join(self.workdir, inside)
        place = max((place for place in self.hosts if is_below(inside, place)), key=len, default=None)
        if place is None:
            raise SandboxError(f"{inside} is not a writable folder of this sandbox.")
        return self.hosts[place], split(inside[len(place) :].lstrip("/"))

    async def put(self, folder: str, files: Files | Path) -> None:
        with host_errors():
            await in_thread(write, *self.locate(folder), entries(files))

    async def clear(self, folder: str) -> None:
        with host_errors():
            await in_thread(clear, *self.locate(folder))

    async def get(self, folder: str, keep: Keep | None = None) -> Files:
        keep = without_mounts(posixpath.join(self.workdir, folder), self._spec, keep)
        with host_errors():
            return await in_thread(read, *self.locate(folder), keep)
