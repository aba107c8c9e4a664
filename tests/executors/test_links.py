"""What travels between the coordinator and a node, over a real socket and with no Ray."""

import asyncio
import importlib
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.cluster.blobs import BlobReceiver, BlobSender, FolderHashes
from siftloop.cluster.node import code_digest
from siftloop.cluster.remote import plug_in_files
from siftloop.core.config_file import parse_config
from siftloop.core.errors import GradingError, InputError, SandboxError
from siftloop.core.files import GrowingFolder
from siftloop.core.sandbox import File
from siftloop.gateway.secrets import Secrets
from siftloop.store.git import git
from siftloop.transport.rpc import Link, LinkLost, pump
from siftloop.transport.tunnel import Tunnels
from tests.support.pages import ROOT
from tests.support.project import make_project, write
from tests.support.provider import KEY


@pytest.fixture
async def ends(tmp_path, monkeypatch):
    monkeypatch.setenv("SIFTLOOP_CACHE", str(tmp_path / "cache"))
    streams = [await asyncio.open_connection(sock=each) for each in socket.socketpair()]
    sent = bytearray()
    home, node = links = [
        Link(lambda data: (sent.extend(data), streams[0][1].write(data))),
        Link(streams[1][1].write),
    ]
    pumps = [asyncio.create_task(pump(s[0], link, "cut")) for s, link in zip(streams, links, strict=True)]
    secrets = Secrets({})
    secrets.add(KEY)
    hashes = FolderHashes(secrets.scrub)
    (tmp_path / "node").mkdir()
    blobs = {"sender": BlobSender(home, hashes), "receiver": BlobReceiver(node, tmp_path / "node")}
    yield SimpleNamespace(home=home, node=node, hashes=hashes, sent=sent, cut=streams[0][1].close, **blobs)
    streams[0][1].close()
    await asyncio.gather(*pumps)
    streams[1][1].close()


@given(st.lists(st.binary()), st.integers(1, 100))
def test_messages_survive_any_cutting_of_the_stream(messages, size):
    stream, received = bytearray(), []
    sender, receiver = Link(stream.extend), Link(print)
    receiver.offer(received.append)
    for message in messages:
        sender.tell("append", message)
    for start in range(0, len(stream), size):
        receiver.feed(stream[start : start + size])
    assert received == messages


async def test_errors_come_back_and_a_cut_ends_both_sides_of_a_call(ends):
    began = asyncio.Event()

    async def fail(error):
        raise error

    async def wait():
        began.set()
        await asyncio.Event().wait()

    ends.node.offer(fail, wait)
    with pytest.raises(GradingError, match="no score"):
        await ends.home.call("fail", GradingError("no score"))
    with pytest.raises(RuntimeError, match="KeyError: 'x'"):
        await ends.home.call("fail", KeyError("x"))
    call = asyncio.create_task(ends.home.call("wait"))
    await began.wait()
    ends.cut()
    with pytest.raises(LinkLost):
        await call
    await asyncio.wait_for(ends.node.wind_up(), 30)


def test_an_untrusted_side_can_name_only_the_listed_classes():
    received = []
    receiver = Link(print, only=[File])
    receiver.offer(received.append)
    Link(receiver.feed).tell("append", File(b"data"))
    with pytest.raises(KeyError, match="getpid"):
        Link(receiver.feed).tell("append", os.getpid)
    assert received == [File(b"data")]


async def tunnel(ends):
    """The box's and the gateway's ends of one connection."""
    arrived = asyncio.Queue()
    home, node = Tunnels(ends.home, arrived.put), Tunnels(ends.node)
    box, accepted = socket.socketpair()
    await node.enter(accepted)
    return home, [await asyncio.open_connection(sock=each) for each in (box, await arrived.get())]


async def test_a_tunnel_holds_a_fast_sender_back_and_passes_on_a_half_close(ends):
    _, ((box_in, box_out), (gateway_in, gateway_out)) = await tunnel(ends)
    box_out.write(data := os.urandom(8 << 20))
    box_out.write_eof()
    await asyncio.sleep(0.3)
    assert box_out.transport.get_write_buffer_size() > 4 << 20
    assert await gateway_in.read() == data
    gateway_out.write(b"reply")
    gateway_out.close()
    assert await box_in.read() == b"reply"
    box_out.close()


async def test_a_lost_nodes_connections_are_closed(ends):
    home, ((_, box_out), (gateway_in, gateway_out)) = await tunnel(ends)
    home.close()
    assert await gateway_in.read() == b""
    box_out.close()
    gateway_out.close()


async def test_a_folder_arrives_whole_and_only_once(ends, tmp_path):
    files = {"large": os.urandom((4 << 20) + 7), "a/none": b"", "a/é b": b"x", "run": b"#!/bin/sh"}
    write(source := tmp_path / "set", files)
    (source / "run").chmod(0o755)
    (source / "empty").mkdir()
    (source / "link").symlink_to("/etc/hostname")
    copy = await ends.sender.path(source)
    assert {name: (copy / name).read_bytes() for name in files} == files
    assert [os.access(copy / name, os.X_OK) for name in ("run", "large", "empty")] == [True, False, True]
    assert str((copy / "link").readlink()) == "/etc/hostname"
    ends.sent.clear()
    assert await BlobSender(ends.home, FolderHashes(bytes)).path(source) == copy  # As in the next run.
    assert len(ends.sent) < 1000


async def test_a_file_in_memory_is_sent_once_under_any_name(ends):
    large = os.urandom(1 << 20)
    for files in ({"a": File(large), "none": File(b"")}, {"b/c": File(large, True), "new": File(b"new")}):
        assert await ends.receiver.files(await ends.sender.files(files)) == files
    assert len(ends.sent) < len(large) + 2000


async def test_a_growing_folder_sends_only_what_is_new(ends, tmp_path):
    folder, large = GrowingFolder(tmp_path / "record"), os.urandom(100_000)
    write(folder.path, {"index": large, "c0/main": large, "unfinished": ""})
    (folder.path / "c1").mkdir()
    (folder.path / "c1/main").hardlink_to(folder.path / "c0/main")
    folder.announce(["index", "c0"])
    await ends.sender.mirror(folder)
    ends.sent.clear()
    with (folder.path / "index").open("ab") as index:
        index.write(b"row")
    write(folder.path, {"c1/trace": "trace"})
    folder.announce(["c1", "index", "index"])
    for _ in range(2):
        copy = (await ends.sender.mirror(folder)).path
        found = {str(path.relative_to(copy)): path.read_bytes() for path in copy.rglob("*") if path.is_file()}
        assert found == {"index": large + b"row", "c0/main": large, "c1/main": large, "c1/trace": b"trace"}
    assert len(ends.sent) < 2000


async def test_a_file_that_changed_on_the_way_is_not_used(ends, tmp_path):
    write(tmp_path, {"labels": "old"})
    await ends.hashes.of({"labels": tmp_path / "labels"}, bool)
    write(tmp_path, {"labels": "new"})
    with pytest.raises(SandboxError, match="labels was changed"):
        await ends.sender.path(tmp_path / "labels")


async def test_a_file_that_holds_a_key_stays_at_home(ends, tmp_path):
    write(tmp_path, {"grader.py": b" " * ((4 << 20) - 5) + KEY.encode()})
    with pytest.raises(InputError, match=r"grader\.py holds one of your keys"):
        await ends.sender.path(tmp_path / "grader.py")


async def test_a_repository_travels_without_its_logins(ends, tmp_path):
    git("init", "-q", repo := tmp_path / "repo")
    git("-C", repo, "-c", "user.name=a", "-c", "user.email=a@b", "commit", "--allow-empty", "-m", "First")
    git("-C", repo, "remote", "add", "origin", "https://me:password@example.com/repo")
    copy = await ends.sender.path(repo / ".git")
    assert git("--git-dir", copy, "log", "--format=%s").strip() == b"First"
    assert not any(b"password" in path.read_bytes() for path in copy.rglob("*") if path.is_file())


def test_a_plug_in_brings_the_modules_beside_it_and_no_other_folder(tmp_path, monkeypatch):
    modules = {"mine.py": "import my_bare.a", "my_bare/a.py": "", "my_kit/__init__.py": "", "my_rules.py": ""}
    write(tmp_path, modules | {"json/data.txt": "", "agent/main.py": "", ".env": ""})
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("mine")
    assert set(plug_in_files(["mine:Set", "auto"], tmp_path)) == {
        "mine.py",
        "my_bare",
        "my_kit",
        "my_rules.py",
    }
    assert plug_in_files(["installed:Set", "auto"], tmp_path) == {}


def test_nodes_are_compared_by_every_shipped_file(tmp_path):
    same = {"a.py": "", "runners/run.js": "one"}
    versions = [same, same | {"__pycache__/a.pyc": ""}, same | {"runners/run.js": "two"}, same | {"b.md": ""}]
    for number, files in enumerate(versions):
        write(tmp_path / str(number), files)
    first, *others = (code_digest(tmp_path / str(number)) for number in range(4))
    assert [each == first for each in others] == [True, False, False]


def test_a_missing_extra_is_named_with_the_projects_path(tmp_path):
    config = make_project(tmp_path, search={"executor": "ray"})
    without_ray = (
        "import runpy, sys; sys.modules['ray'] = None; runpy.run_module('siftloop', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", without_ray, "eval", config], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"pip install -e '{ROOT}[ray]'" in " ".join(done.stderr.split())


def test_one_override_leaves_a_cluster(tmp_path):
    on_ray = {"tasks": {"path": "."}, "search": {"executor": "ray", "address": "head:6379"}}
    assert parse_config(on_ray, tmp_path, ["search.executor=local"]).search.address is None
