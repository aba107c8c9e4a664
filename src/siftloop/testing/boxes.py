"""What the sandbox's contracts share."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import pytest
import pytest_asyncio

from siftloop.core.config import SandboxConfig
from siftloop.core.sandbox import Box, BoxSpec, Exit, Sandbox
from siftloop.sandbox.choose import open_sandbox

SandboxOpener = Callable[..., AbstractAsyncContextManager[Sandbox]]
"""Takes the hidden paths, and changes to the `[sandbox]` table."""

CONNECT = """
import socket, sys
host, port = sys.argv[1].split(":")
connection = socket.create_connection((host, int(port)), 20)
connection.sendall(b"hello")
print(connection.recv(5).decode())
"""


async def sh(box: Box, script: str, *arguments: str, timeout_s: float = 60, **options: Any) -> Exit:
    return await box.exec(["sh", "-c", script, "sh", *arguments], timeout_s=timeout_s, **options)


async def python(box: Box, script: str, *arguments: str, **options: Any) -> Exit:
    return await box.exec(["python3", "-Sc", script, *arguments], timeout_s=60, **options)


async def shout(connection: socket.socket) -> None:
    """Answers in capitals."""
    reader, writer = await asyncio.open_connection(sock=connection)
    try:
        while data := await reader.read(1 << 16):
            writer.write(data.upper())
            await writer.drain()
    finally:
        writer.close()


class SandboxFixtures:
    """Needs `settings`, a `[sandbox]` table."""

    pytestmark = pytest.mark.asyncio

    @pytest.fixture
    def opener(self, settings: dict[str, Any]) -> SandboxOpener:
        def opened(hidden: Sequence[Path] = (), **changes: Any) -> AbstractAsyncContextManager[Sandbox]:
            return open_sandbox(SandboxConfig(**settings | changes), handler=shout, hidden=hidden)

        return opened

    @pytest_asyncio.fixture
    async def sandbox(self, opener: SandboxOpener) -> AsyncIterator[Sandbox]:
        async with opener() as opened:
            yield opened

    @pytest_asyncio.fixture
    async def box(self, sandbox: Sandbox) -> AsyncIterator[Box]:
        async with sandbox.open(BoxSpec()) as opened:
            yield opened
