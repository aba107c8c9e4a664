"""Picking the sandbox that a configuration asks for."""

import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from siftloop.core.config import SandboxConfig
from siftloop.core.errors import InputError
from siftloop.core.plugins import find_class
from siftloop.core.sandbox import Door, Sandbox

KINDS = {"bubblewrap": "siftloop.sandbox.bubblewrap:Bubblewrap"}


@asynccontextmanager
async def open_sandbox(
    config: SandboxConfig,
    *,
    door: Door | None = None,
    hidden: Sequence[Path] = (),
    needs_images: bool = False,
) -> AsyncIterator[Sandbox]:
    kind = "bubblewrap" if config.kind == "auto" else config.kind
    async with find_class("sandbox.kind", kind, KINDS)(config, door, hidden) as sandbox:
        yield sandbox
