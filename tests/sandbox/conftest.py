import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from siftloop.core.config import SandboxConfig
from siftloop.sandbox.choose import open_sandbox
from siftloop.testing.boxes import shout
from tests.support.podman import podman  # noqa: F401


@pytest.fixture
def scratch(monkeypatch):
    """Where sandboxes keep their folders. It is on disk, since files in memory count towards other limits."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder).resolve()


@pytest.fixture
def settings(request, kind):
    return {"kind": kind} | ({"image": request.getfixturevalue("podman").image} if kind == "podman" else {})


@pytest.fixture
def opener(settings, scratch):
    @asynccontextmanager
    async def opened(hidden=(), **changes):
        async with open_sandbox(SandboxConfig(**settings | changes), handler=shout, hidden=hidden) as sandbox:
            yield sandbox
        assert list(scratch.glob("siftloop-*")) == []

    return opened


@pytest.fixture
async def sandbox(opener):
    async with opener() as opened:
        yield opened
