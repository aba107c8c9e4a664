"""What the built-in sandboxes share."""

import posixpath
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack
from pathlib import Path
from typing import Self

from siftloop.core.config import SandboxConfig
from siftloop.core.errors import InputError, SandboxError
from siftloop.core.sandbox import Box, BoxSpec, Door, Files
from siftloop.sandbox import files, toolchain
from siftloop.sandbox.entrance import Entrance
from siftloop.sandbox.limits import host_errors
from siftloop.sandbox.process import in_thread
from siftloop.sandbox.scratch import Scratch


class BaseSandbox:
    kind: str
    has_images = False
    scratch: Scratch

    def __init__(self, config: SandboxConfig, door: Door | None, hidden: Sequence[Path]) -> None:
        self.config, self.hidden, self._door = config, hidden, door
        self.read_only = toolchain.checked(config.read_only, hidden)
        self.output_limit = int(config.output_mb * 2**20)
        self._closing = ExitStack()

    async def __aenter__(self) -> Self:
        try:
            self.entrance = Entrance(self._door)
            self._closing.callback(self.entrance.close)
            await in_thread(lambda: setattr(self, "scratch", Scratch()))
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
        self._closing.close()
        if hasattr(self, "scratch"):
            with host_errors():
                await in_thread(self.scratch.close)

    async def _start(self) -> None:
        """Get ready, and raise `InputError` if this machine cannot run a box."""

    def open(self, spec: BoxSpec) -> AbstractAsyncContextManager[Box]:
        raise NotImplementedError


class HostFolders:
    """`put` and `get` for a box whose writable places are folders of the host."""

    def __init__(self, spec: BoxSpec, workdir: str) -> None:
        if spec.image or spec.dockerfile:
            raise SandboxError("This task needs an image. Set sandbox.kind to docker or podman.")
        self.workdir = workdir
        self.hosts: dict[str, str] = {}
        """The host folder behind each writable place."""

    def locate(self, inside: str) -> tuple[str, list[str]]:
        inside = posixpath.join(self.workdir, inside)
        place = max((place for place in self.hosts if files.is_below(inside, place)), key=len, default=None)
        if place is None:
            raise SandboxError(f"{inside} is not a writable folder of this sandbox.")
        return self.hosts[place], files.split(inside[len(place) :].lstrip("/"))

    async def put(self, folder: str, files: Files | Path) -> None:
        with host_errors():
            await _put(*self.locate(folder), files)

    async def get(self, folder: str, keep: Callable[[str], bool] | None = None) -> Files:
        with host_errors():
            return await in_thread(files.read, *self.locate(folder), keep)


async def _put(root: str, parts: list[str], content: Files | Path) -> None:
    if content or parts:
        await in_thread(files.write, root, parts, files.entries(content))
