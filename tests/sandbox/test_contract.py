import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest

from siftloop.testing import SandboxContract
from tests.support.boxes import PODMAN, long_nap, running, until

pytestmark = pytest.mark.parametrize("kind", ["bubblewrap", "none", PODMAN])


class TestBuiltIn(SandboxContract):
    @pytest.fixture(autouse=True)
    def nothing_is_left(self, scratch):
        yield
        assert list(scratch.glob("siftloop-*")) == []

    async def test_cancelling_during_the_start_leaves_nothing(self, box):
        nap = long_nap()
        for delay in range(12):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(
                    box.exec(["sleep", nap], timeout_s=60, network="gateway"), delay / 1000
                )
            assert running(nap) == []


COORDINATOR = """
import asyncio, sys
from siftloop.core.config import SandboxConfig
from siftloop.core.sandbox import BoxSpec
from siftloop.sandbox.choose import open_sandbox
async def main():
    async with open_sandbox(SandboxConfig(**{settings})) as sandbox, sandbox.open(BoxSpec()) as box:
        await box.exec(["sh", "-c", "setsid sleep {nap} & sleep {nap}"], timeout_s=600, network="gateway")
asyncio.run(main())
"""


@pytest.mark.parametrize("janitor_too", [False, True])
async def test_nothing_outlives_a_killed_coordinator(settings, opener, scratch, janitor_too, request):
    nap = long_nap()
    with subprocess.Popen(
        [sys.executable, "-c", COORDINATOR.format(settings=settings, nap=nap)]
    ) as coordinator:
        try:
            await until(lambda: len(running(nap)) == 2)
            [folder] = scratch.glob("siftloop-*")
            if janitor_too:
                [janitor] = running(str(folder))
                janitor.kill()
        finally:
            coordinator.kill()
    if janitor_too:
        async with opener():
            assert not folder.exists()
    await until(lambda: not folder.exists())
    assert running(nap) == []
    assert [top for top, _, _ in os.walk("/sys/fs/cgroup") if Path(top).name == folder.name] == []
    if settings["kind"] == "podman":
        assert not request.getfixturevalue("podman")(
            "ps", "-aq", f"--filter=label=SIFTLOOP_SANDBOX={folder.name}"
        )
