"""Container engines as people have them, through a stand-in that answers as their documents and issues do."""

import asyncio
import json
import sys
from contextlib import closing

import pytest

from siftloop.cli.main import main
from siftloop.core.errors import UnavailableError
from siftloop.core.tasks import Task
from siftloop.sandbox.container_cli import ContainerCli
from siftloop.sandbox.scratch import Scratch
from siftloop.sandbox.shares import SharedCopies
from siftloop.tasks.vetting import vet
from tests.support.project import make_project, write

ENGINE = """#!/bin/sh
cd "${0%/*}"; echo "$*" >> log
case $* in
    info*) cat info ;;
    image*) [ -e has ] && echo '[{"Id": "sha256:0", "Architecture": "amd64"}]' ;;
    *--platform=linux/amd64*) touch has ;;
    *) cat complaint >&2; exit 1 ;;
esac
"""
ROOTLESS = {"cpus": 8, "security": {"rootless": True}, "cgroupControllers": ["memory", "pids"]}


@pytest.fixture
def engine(tmp_path, monkeypatch):
    async def found(info, complaint=""):
        write(tmp_path, {"docker": ENGINE, "info": json.dumps(info), "complaint": complaint})
        (tmp_path / "docker").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
        return await ContainerCli.find("docker")

    return found


@pytest.mark.parametrize(
    ("info", "options"),
    [
        ({"NCPU": 2}, "--memory=9m --memory-swap=9m --pids-limit=5 --cpus=2"),
        ({"CpuCfsQuota": False, "MemoryLimit": False}, "--pids-limit=5"),
        ({"host": ROOTLESS | {"cgroupVersion": "v2"}}, "--memory=9m --memory-swap=9m --pids-limit=5"),
        ({"host": ROOTLESS | {"cgroupVersion": "v1"}}, ""),
    ],
)
async def test_only_limits_that_the_engine_can_keep_are_asked_of_it(engine, info, options):
    assert (await engine(info)).limit_options(9, 5, 4) == options.split()


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize(
    "complaint",
    [
        "no matching manifest for linux/arm64/v8 in the manifest list entries",
        'no image found in image index for architecture arm64, variant "v8", OS linux',
    ],
)
async def test_an_intel_image_is_emulated_on_arm(engine, tmp_path, complaint, is_built):
    write(tmp_path, {"context/Dockerfile": "FROM intel"})
    found = await engine({"Architecture": "aarch64"}, complaint)
    assert (await found.image("intel", tmp_path / "context" if is_built else None)).platform == "linux/amd64"


@pytest.mark.parametrize(
    ("complaint", "is_passing"),
    [
        ("toomanyrequests: You have reached your unauthenticated pull rate limit.", True),
        ("received unexpected HTTP status: 503 Service Unavailable", True),
        ("write /var/lib/docker/tmp: no space left on device", True),
        ("manifest unknown", False),
    ],
)
async def test_only_a_fault_of_its_image_leaves_a_task_out(engine, complaint, is_passing):
    found = await engine({}, complaint)
    vetting = vet([Task(id="one", instruction="")], lambda task: found.image(task.id), own_images=True)
    if is_passing:
        with pytest.raises(UnavailableError, match="No task was left out"):
            await vetting
    else:
        assert complaint in (await vetting)["one"]


async def test_a_pull_limit_is_an_outage_and_no_mistake_of_the_users(engine, tmp_path, capsys):
    await engine({}, "toomanyrequests: You have reached your unauthenticated pull rate limit.")
    config = make_project(tmp_path / "project", sandbox={"kind": "docker", "image": "some/image"})
    assert await asyncio.to_thread(main, ["run", str(config), "--out", str(tmp_path / "run")]) == 3
    assert "Try again later" in capsys.readouterr().err and not (tmp_path / "run").exists()


async def test_off_linux_every_mount_comes_from_the_home_folder(tmp_path, monkeypatch):
    write(tmp_path, {"home/project/a": "", "tmp/data/deep/b": "b", "tmp/ca.pem": "c"})
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(sys, "platform", "darwin")
    with closing(Scratch()) as scratch:
        shares = SharedCopies(scratch)
        sources = [home / "project", tmp_path / "tmp/data", tmp_path / "tmp/ca.pem", tmp_path / "tmp/data"]
        own, folder, file, again = [await shares.reachable(source) for source in sources]
        assert (own, again) == (home / "project", folder)
        assert all(path.is_relative_to(home) for path in (scratch.path, folder, file))
        assert (folder / "deep/b").read_text() + file.read_text() == "bc"
