import asyncio
import socket

import pytest

from siftloop.core.errors import SandboxError
from siftloop.sandbox.wire import Wire


async def test_a_download_that_outlasts_its_container_ends_quietly():
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=ours)
    wire = Wire(reader, writer.transport)
    wire.end()
    asyncio.get_running_loop().call_soon(theirs.close)
    with pytest.raises(SandboxError, match="has stopped"):
        await wire.call("deliver", b"more")
