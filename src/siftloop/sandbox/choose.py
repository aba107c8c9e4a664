"""Picking the sandbox that a configuration asks for."""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from siftloop.core.config import SandboxConfig
from siftloop.core.config_file import settings_of
from siftloop.core.errors import InputError
from siftloop.core.plugins import find_class
from siftloop.core.sandbox import ConnectionHandler, Sandbox

KINDS = {
    "auto": "siftloop.sandbox.container:Container",
    "bubblewrap": "siftloop.sandbox.bubblewrap:Bubblewrap",
    "docker": "siftloop.sandbox.container:Container",
    "podman": "siftloop.sandbox.container:Container",
    "none": "siftloop.sandbox.unconfined:Unconfined",
}


@asynccontextmanager
async def open_sandbox(
    config: SandboxConfig,
    *,
    handler: ConnectionHandler | None = None,
    hidden: Sequence[Path] = (),
    needs_images: bool = False,
    folder: Path | None = None,
) -> AsyncIterator[Sandbox]:
    """A sandbox that has been seen to work, or `InputError`.

    No box can see `hidden`, except through its own mounts. A user's class may lie in `folder`. It is
    called with `(config, handler, hidden)` and its `Settings` if it has any, and entered if it is an async
    context manager.
    """
    if sys.platform == "win32":
        raise InputError("The sandboxes need a POSIX system. On Windows, run siftloop inside WSL 2.")
    needs_images = needs_images or config.image is not None
    is_native = config.kind == "auto" and sys.platform == "linux" and not needs_images
    kind = "bubblewrap" if is_native else config.kind
    if kind == "bubblewrap" and sys.platform != "linux":
        raise InputError("Bubblewrap runs only on Linux. Set sandbox.kind to auto, docker or podman.")
    chosen = find_class("sandbox.kind", kind, KINDS, folder)
    made = chosen(config, handler, hidden, *settings_of(chosen, config.custom, "sandbox.custom", folder))
    if needs_images and not made.has_images:
        raise InputError(
            f"sandbox.kind is '{kind}', which runs no images, but the tasks or sandbox.image name one. "
            "Set sandbox.kind to auto, docker or podman."
        )
    async with made if isinstance(made, AbstractAsyncContextManager) else nullcontext(made) as sandbox:
        is_complete = isinstance(getattr(sandbox, "config", None), SandboxConfig)
        yield sandbox if is_complete else cast(Sandbox, _WithConfig(sandbox, config))


@dataclass(frozen=True, slots=True)
class _WithConfig:
    own: object
    config: SandboxConfig

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)
