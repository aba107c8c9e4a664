"""The coordinator and a real node process, with no Ray between them."""

import asyncio
import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

import siftloop
from siftloop.cluster.blobs import FolderHashes
from siftloop.cluster.fleet import Fleet
from siftloop.cluster.node import StallClock
from siftloop.cluster.opener import require_token
from siftloop.cluster.remote import Machine, RemoteNode
from siftloop.core.errors import SandboxError
from siftloop.core.tasks import Task
from siftloop.transport.rpc import Link
from tests.support.one_node import ON_A_NODE
from tests.support.project import make_project

QUITS = """\
import os, sys
from siftloop import *

class Quits:
    def __init__(self, config):
        pass

    def load(self, path):
        return [Task(id="only", instruction="")]

    async def prepare(self, tasks, sandbox):
        return Readiness()

    async def pose(self, task):
        assert sys.argv[0].endswith("node.py")
        os._exit(1)

    solve = grade = pose
"""


def remote(send, tasks=()):
    task_set = SimpleNamespace(benchmark=SimpleNamespace(prepares_together=True), everything=tasks)
    given = SimpleNamespace(gateway=SimpleNamespace(accept=None), task_set=task_set)
    return RemoteNode(Machine("only", "here", 1, 1024), send, given, FolderHashes(bytes))


def test_an_agent_scores_on_a_node_as_it_does_at_home(tmp_path):
    config = make_project(tmp_path, rows=4)
    here, there = (siftloop.evaluate(config, overrides=each) for each in ([], ON_A_NODE))
    assert there == here
    assert None not in [task.score for task in there.tasks]


def test_a_node_lost_in_the_start_check_is_not_blamed_on_the_agent(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    config = make_project(tmp_path, files={"quits.py": QUITS}, tasks={"benchmark": "quits:Quits"})
    with pytest.raises(siftloop.InputError, match=r"could not be tried\. Node here .* was lost") as raised:
        siftloop.evaluate(config, overrides=ON_A_NODE)
    assert "agent.command" not in str(raised.value)


async def test_a_node_reads_only_the_candidates_that_its_jobs_name():
    with pytest.raises(SandboxError, match="no job"):
        await remote(print).read_commit("HEAD")


async def test_a_message_that_cannot_be_read_costs_only_its_node():
    fleet = Fleet(Link(print), SimpleNamespace(gateway=SimpleNamespace(scrub=bytes)))
    fleet.nodes["only"] = node = remote(print)
    data = pickle.dumps(("unknown", ()))
    fleet.from_node("only", len(data).to_bytes(8) + data)
    assert "cannot be read" in node.link.lost


async def test_a_table_that_is_prepared_at_the_second_try_is_prepared_whole():
    faults = [SandboxError("Not now.")]

    async def prepare(tasks):
        if faults:
            raise faults.pop()
        return {}

    first, second = tasks = [Task(id=id, instruction="") for id in "ab"]
    far = Link(lambda data: node.link.feed(data))
    far.offer(prepare)
    node = remote(far.feed, tasks)
    assert await node.prepare(first) == "Not now."
    del node.cannot_grade[first.id]
    assert [await node.prepare(task) for task in (first, second)] == [None, None]


async def test_an_answer_that_cannot_be_sent_is_an_error_and_no_hang():
    async def odd():
        return lambda: None

    far = Link(lambda data: near.feed(data))
    near = Link(far.feed)
    far.offer(odd)
    with pytest.raises(SandboxError, match="cannot be sent"):
        await near.call("odd")


async def test_a_stall_of_the_link_is_not_counted_against_an_agent():
    async def ping():
        pass

    waiting = []
    near, far = Link(waiting.append), Link(lambda data: near.feed(data))
    far.offer(ping)
    with (clock := StallClock(near)).watching():
        await asyncio.sleep(0.8)
        far.feed(waiting.pop())
        await asyncio.sleep(0.01)
    stalled_s = clock.seconds
    await asyncio.sleep(0.05)
    assert clock.seconds == stalled_s > 0.2
    near.close("done")


@pytest.mark.parametrize(
    ("mode", "address", "outcome"),
    [("token", "10.0.0.5", 0), ("", "10.0.0.5", None), ("disabled", "10.0.0.5", 1), ("", "127.0.0.1", 1)],
)
async def test_a_cluster_without_a_token_is_joined_only_by_choice(monkeypatch, mode, address, outcome):
    async def machines():
        return [("only", address, 1, 1024)]

    monkeypatch.setenv("RAY_AUTH_MODE", mode)
    far = Link(lambda data: near.feed(data))
    near, warnings = Link(far.feed), []
    far.offer(machines)
    with pytest.raises(siftloop.InputError, match="RAY_AUTH_TOKEN") if outcome is None else nullcontext():
        await require_token(near, warnings.append)
    assert len(warnings) == (outcome or 0)
