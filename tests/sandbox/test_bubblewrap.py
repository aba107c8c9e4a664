import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from siftloop.core.errors import InputError, SandboxError
from siftloop.core.sandbox import AGENT, WORKSPACE, BoxSpec, Mount
from siftloop.sandbox.toolchain import PYTHON
from siftloop.testing.boxes import python, sh
from tests.support.boxes import long_nap, running, until
from tests.support.project import write

pytestmark = pytest.mark.parametrize("kind", ["bubblewrap"])
REPOSITORY = Path(__file__).parents[2]


@pytest.fixture
def replace_bwrap(tmp_path, monkeypatch):
    def replace(script):
        real = shutil.which("bwrap")
        (fake := tmp_path / "bin/bwrap").parent.mkdir()
        fake.write_text(f'#!/bin/sh\n{script}\nexec {real} "$@"\n')
        fake.chmod(0o755)
        monkeypatch.setenv("PATH", f"{fake.parent}:{os.environ['PATH']}")

    return replace


async def test_python_is_ours_without_our_packages(sandbox):
    script = (
        "import sqlite3, ssl, getpass, socket, sys; socket.gethostbyname('localhost'); print(sys.version)"
    )
    async with sandbox.open(BoxSpec()) as box:
        assert (await python(box, script)).stdout.decode().strip() == sys.version
        if sys.prefix != sys.base_prefix:
            assert not (await sh(box, 'ls "$1"', sys.prefix)).ok


async def test_the_system_is_read_only_and_its_secrets_absent(sandbox):
    async with sandbox.open(BoxSpec()) as box:
        for script in (
            "touch /usr/x",
            "touch /etc/x",
            "touch /x",
            "ls /etc/shadow",
            "ls /etc/ssh",
            "ls /run",
        ):
            assert not (await sh(box, script)).ok, script
        assert b"CapEff:\t0000000000000000" in (await sh(box, "cat /proc/self/status")).stdout
        if os.geteuid() == 0:  # Root owns the host's devices, which only a read-only mount protects.
            assert (await sh(box, "grep ' /dev/null ro,' /proc/self/mountinfo >/dev/null")).ok


async def test_hidden_paths_below_a_system_folder_are_masked(opener):
    folder, file = Path("/usr/share"), Path(shutil.which("tac"))
    spec = BoxSpec((Mount(folder, "/asked"),))
    async with opener([folder, file]) as sandbox, sandbox.open(spec) as box:
        assert (await sh(box, 'ls -A "$1"; cat "$2"', str(folder), str(file))).stdout == b""
        assert (await sh(box, "ls /asked")).stdout


async def test_a_toolchains_own_logins_are_masked(opener, tmp_path):
    secrets = ("pip.conf", "etc/npmrc", "conda-meta/state", "etc/conda/activate.d/keys.sh", "envs/other/file")
    write(tmp_path, dict.fromkeys(secrets, "secret") | {"lib/file": "shown", "envs/named/file": "shown"})
    async with (
        opener(read_only=[tmp_path / "envs/named", tmp_path]) as sandbox,
        sandbox.open(BoxSpec()) as box,
    ):
        assert (await sh(box, 'grep -rh . "$1"', str(tmp_path))).stdout == b"shown\nshown\n"


@pytest.mark.parametrize(
    "change",
    [
        "true",
        "mkdir sub/__pycache__; touch sub/__pycache__/x new; chmod 0 sub/__pycache__",
        "cp -p sub/f /tmp/f; echo evil >sub/f; touch -r /tmp/f sub/f",
        "rm sub/f",
        "chmod 0 sub",
        "chmod 500 . /workspace",
        "mv sub /tmp; ln -s /tmp/sub sub",
    ],
)
async def test_each_box_gets_a_new_copy(sandbox, tmp_path, change):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/f").write_text("good\n")
    spec, seen = BoxSpec((Mount(tmp_path, AGENT, "scratch"),)), []
    for _ in range(2):
        async with sandbox.open(spec) as box:
            look = "find /agent /workspace /tmp /out ~ -printf '%p %M\n' | sort; cat /agent/sub/f"
            seen.append((await sh(box, look)).stdout)
            assert (await sh(box, f"cd /agent; {change}")).ok
    assert seen[0] == seen[1] and seen[0].endswith(b"good\n")
    (tmp_path / "sub/f").write_text("next\n")
    async with sandbox.open(spec) as box:
        assert (await sh(box, "cat /agent/sub/f")).stdout == b"next\n"


@pytest.mark.parametrize("overlays", [True, False])
async def test_large_scratch_with_and_without_overlays(opener, tmp_path, replace_bwrap, overlays):
    if not overlays:
        replace_bwrap('case "$*" in *--overlay*) echo "Unknown option" >&2; exit 1;; esac')
    (source := tmp_path / "cache/sub").mkdir(parents=True)
    for number in range(300):
        (source / str(number)).write_text("old")
    async with opener() as sandbox:
        for _ in range(2):
            inner = Mount(source, "/cache/deep/inner")
            async with sandbox.open(BoxSpec((Mount(source.parent, "/cache", "scratch"), inner))) as box:
                await sh(box, 'cd /cache; mv deep moved; ln -s "/oldroot$1" deep', str(source))
                assert (await sh(box, "cat /cache/deep/inner/1")).stdout == b"old"
                assert (await sh(box, "cd /cache/sub; cat 1 2; printf new >1; rm 2")).stdout == b"oldold"
                assert (await sh(box, "cd /cache/sub; cat 1 2 3")).stdout == b"newold"
                is_overlay = (await sh(box, "grep ' /cache overlay' /proc/mounts")).ok
                assert is_overlay == (overlays and await sandbox.has_overlays())
    assert {path.read_text() for path in source.iterdir()} == {"old"}


async def test_a_reused_network_keeps_nothing(sandbox):
    script = """
import socket
server = socket.socket(); server.bind(("127.0.0.1", 8000)); server.listen()
client = socket.create_connection(("127.0.0.1", 8000))
server.accept()[0].close(); client.recv(1); client.close()
"""
    for _ in range(2):
        async with sandbox.open(BoxSpec()) as box:
            assert (await python(box, script, network="gateway")).ok


async def test_a_launcher_that_dies_is_the_sandboxs_failure_and_is_replaced(sandbox):
    nap = long_nap()
    async with sandbox.open(BoxSpec()) as box:
        command = asyncio.create_task(box.exec(["sleep", nap], timeout_s=60))
        await until(lambda: any(process.name() == "sleep" for process in running(nap)))
        next(parent for parent in running(nap)[0].parents() if parent.ppid() == os.getpid()).kill()
        with pytest.raises(SandboxError):
            await command
        await until(lambda: not running(nap))
        assert (await sh(box, "true")).ok


async def test_many_boxes_leak_no_file_descriptors(sandbox):
    counts = []
    for _ in range(4):
        async with sandbox.open(BoxSpec()) as box:
            await sh(box, "cat", stdin=bytes(1 << 18), network="gateway")
            await sh(box, "sleep 60", stdin=bytes(1 << 18), timeout_s=0.01)
        counts.append(psutil.Process().num_fds())
    assert counts[-1] <= counts[0]


async def test_a_refusing_bubblewrap_is_explained(opener, replace_bwrap):
    replace_bwrap("echo 'bwrap: No permissions to create new namespace' >&2; exit 1")
    with pytest.raises(InputError, match=r"No permissions.*user namespaces"):
        async with opener():
            pass


async def test_images_and_unwritable_places_are_refused(sandbox):
    with pytest.raises(SandboxError, match="docker or podman"):
        async with sandbox.open(BoxSpec(image="debian")):
            pass
    async with sandbox.open(BoxSpec()) as box:
        for place in ("/usr", f"{WORKSPACE}/.."):
            with pytest.raises(SandboxError):
                await box.get(place)


FULL_DISK = """
import asyncio
from siftloop.core.config import SandboxConfig
from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import BoxSpec, File
from siftloop.sandbox.choose import open_sandbox
async def main():
    async with open_sandbox(SandboxConfig()) as sandbox:
        async with sandbox.open(BoxSpec()) as box:
            fill = box.exec(["sh", "-c", "yes >f"], timeout_s=60)
            for step in fill, box.put(".", {"g": File(bytes(1 << 20))}):
                try:
                    await step
                except SandboxError as error:
                    print(error)
        async with sandbox.open(BoxSpec()) as box:
            print((await box.exec(["true"], timeout_s=60)).ok)
asyncio.run(main())
"""


def test_a_full_disk_is_not_the_agents_failure(kind, scratch):
    small_disk = f'mount -t tmpfs -o size=20m none {scratch} && exec "$@"'
    command = ["unshare", "-m" if os.geteuid() == 0 else "-rm", "sh", "-c", small_disk, "sh"]
    done = subprocess.run([*command, sys.executable, "-c", FULL_DISK], capture_output=True, text=True)
    [during_exec, during_put, afterwards] = done.stdout.splitlines()
    assert "is full" in during_exec and "No space left" in during_put and afterwards == "True"


def test_everything_holds_for_an_ordinary_user(kind):
    """Root runs the suite again as `nobody`, who has no cgroups. Anyone else is such a user already."""
    if os.geteuid():
        assert not os.access("/etc/passwd", os.W_OK)
        return
    needed = sorted({REPOSITORY, Path(sys.prefix), Path(sys.base_prefix), PYTHON.parent})
    shut = {parent for path in needed for parent in path.parents if not parent.stat().st_mode & 0o001}
    view = ["bwrap", "--dev-bind", "/", "/", "--cap-add", "ALL"]
    view += [word for path in sorted(shut) for word in ("--tmpfs", path)]
    view += [word for path in needed for word in ("--dir", path, "--ro-bind", path, path)]
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.chown(home, 65534, 65534)
        command = [*view, "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", sys.executable]
        command += ["-m", "pytest", "-q", "-pno:cacheprovider", "tests/sandbox", "-k", "bubblewrap"]
        env = {"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home}
        done = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
