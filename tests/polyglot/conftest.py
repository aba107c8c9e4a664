import pytest

from siftloop.core.config import SandboxConfig
from siftloop.sandbox.choose import open_sandbox


@pytest.fixture
async def sandbox():
    async with open_sandbox(SandboxConfig()) as opened:
        yield opened
