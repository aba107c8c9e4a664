"""The Sandbox seam, and the places that a sandboxed program sees."""

import socket
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

if TYPE_CHECKING:  # This module also runs inside containers, on the standard library alone.
    from siftloop.core.config import SandboxConfig

WORKSPACE = "/workspace"
AGENT = "/agent"
EVIDENCE = "/evidence"
OUT = "/out"
"""Writable in every box, like its working directory, `/tmp` and `$HOME`."""

Network = Literal["none", "gateway", "open"]
"""`open` is the gateway and whatever the host can reach."""

ConnectionHandler = Callable[[socket.socket], Awaitable[None]]
"""Takes over a connection that a sandboxed program made to the gateway's address."""


class File(NamedTuple):
    data: bytes
    executable: bool = False


Files = dict[str, File]
"""Regular files by relative POSIX path."""


class Mount(NamedTuple):
    """A host file or folder. `scratch` can be written, but the host's copy never changes.

    `write` changes the host's copy, and is for building caches; never give it to an agent's trial.
    Mounts may nest; inside a `read` mount, the inner one's place must exist. `put` and `get` reach a
    scratch mount only if it is also the working directory or named in `writable`.
    """

    source: Path
    target: str
    mode: Literal["read", "scratch", "write"] = "read"


@dataclass(frozen=True, slots=True)
class BoxSpec:
    mounts: tuple[Mount, ...] = ()
    workdir: str | None = WORKSPACE
    """None is the image's own."""
    image: str | None = None
    """None is `sandbox.image` in a container, and the host's toolchain otherwise."""
    dockerfile: Path | None = None
    """Built once per content of its folder, and used in place of `image`."""
    writable: tuple[str, ...] = ()
    """Further folders that exist, empty and writable, and that `put` and `get` can reach."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Here and in `exec`, `$PATH` in a PATH stands for the one that it replaces."""
    cpus: float | None = None
    memory_mb: int | None = None
    keeps_services: bool = False
    """What a command leaves running goes on until the box closes, and later commands can connect to it.

    After a command with the `open` network, all have it. `clear` of a folder in `writable` gives a new one
    that those processes cannot see. A sandbox that can do this has a true `keeps_services` itself.
    """

    @property
    def has_own_image(self) -> bool:
        return bool(self.image or self.dockerfile)


@dataclass(frozen=True, slots=True)
class Downloads:
    """What an agent may fetch through the proxy, besides `sandbox.allow_hosts`."""

    public_hosts: frozenset[str] | None = None
    """None is all of them. Each must have a public address, and is reached on ports 80 and 443."""
    own_hosts: tuple[str, ...] = ()
    """The user's own package indexes, as entries of `sandbox.allow_hosts`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Leads the agent's tools to those."""


@dataclass(frozen=True, slots=True)
class Exit:
    code: int
    stdout: bytes = b""
    stderr: bytes = b""
    """Past the output limit, both streams keep their two ends and say what was cut."""
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.code == 0 and not self.timed_out


class Box(Protocol):
    """One isolated place. Files last from one `exec` to the next; processes do not, unless asked."""

    workdir: str
    gateway: str
    """`host:port` of the gateway, as seen from inside."""

    def path(self, inside: str) -> str:
        """How a command must spell a path. The path itself, except where nothing is isolated."""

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
        """Run a command in `workdir`. On return, or when cancelled, none of its processes is left.

        When the time is up, `excused_s` tells how many seconds so far do not count. A command that cannot
        be found gives code 127; only a broken sandbox raises `SandboxError`. A handler as the `network` is
        like `gateway`, but takes this command's connections in the gateway's place.
        """

    async def put(self, folder: str, files: Files | Path) -> None:
        """Write files, or a host folder's content, into a writable folder. No link inside is followed."""

    async def clear(self, folder: str) -> None:
        """Make this an empty folder, with no help from the box's programs, which may have been altered."""

    async def get(self, folder: str, keep: Callable[[str], bool] | None = None) -> Files:
        """The regular files below a writable folder, or those that `keep` accepts by relative path.

        Links, special files and mounts are left out. Raises `TooLargeError` past the size limit.
        """


class Sandbox(Protocol):
    kind: str
    has_images: bool
    config: "SandboxConfig"
    """Supplied by siftloop for a class that does not keep it."""

    def open(self, spec: BoxSpec) -> AbstractAsyncContextManager[Box]:
        """A fresh box, which is gone with all its files when the context ends."""
