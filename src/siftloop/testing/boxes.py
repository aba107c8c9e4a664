# mypy: ignore-errors
"""What the sandbox's contracts share."""

import asyncio

import pytest
import pytest_asyncio

from siftloop.core.config import SandboxConfig
from siftloop.core.sandbox import BoxSpec
from siftloop.sandbox.choose import open_sandbox

CONNECT = """
import socket, sys
host, port = sys.argv[1].split(":")
connection = socket.create_connection((host, int(port)), 20)
connection.sendall(b"hello")
print(connection.recv(5).decode())
"""


async def sh(box, script, *arguments, timeout_s=60, **options):
    return await box.exec(["sh", "-c", script, "sh", *arguments], timeout_s=timeout_s, **options)


async def python(box, script, *arguments, **options):
    return await box.exec(["python3", "-Sc", script, *arguments], timeout_s=60, **options)


async def shout(connection):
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
    def opener(self, settings):
        def opened(hidden=(), **changes):
            return open_sandbox(SandboxConfig(**settings | changes), handler=shout, hidden=hidden)

        return opened

    @pytest_asyncio.fixture
    async def sandbox(self, opener):
        async with opener() as opened:
            yield opened

    @pytest_asyncio.fixture
    async def box(self, sandbox):
        async with sandbox.open(BoxSpec()) as opened:
            yield opened
