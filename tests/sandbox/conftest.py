from contextlib import asynccontextmanager

import pytest

from siftloop.core.config import SandboxConfig
from siftloop.sandbox.choose import open_sandbox
from siftloop.testing.boxes import shout
from tests.support.podman import podman  # noqa: F401


@pytest.fixture
def scratch(tmp_path_factory, monkeypatch):
    """Where sandboxes keep their folders."""
    folder = tmp_path_factory.mktemp("scratch")
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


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
