"""Whole runs on a real Ray cluster. The tests share one, and run in order: the last ones take it apart."""

import asyncio
import json
from contextlib import suppress

import psutil
import pytest

import siftloop
from siftloop.core.endings import Ending
from siftloop.core.events import JobEnded, JobStarted
from siftloop.store.folder import RunFolder
from tests.support.chaos import assert_nothing_repeated, recorded_events, wait_until
from tests.support.cluster import ON_RAY, ray_cluster, trial_results
from tests.support.exercises import write_exercise
from tests.support.harbor import SOLVE, run_eval, scores, write_task
from tests.support.project import adder, cli, make_project, start_cli, write
from tests.support.provider import KEY, Provider, Reply

pytestmark = pytest.mark.heavy
SET_RAY = [word for setting in ON_RAY for word in ("--set", setting)]
AGENT = " /agent/main.py"  # Without the space, this would match one of Ray's own scripts.
TESTS = """import unittest
from double import double
class DoubleTest(unittest.TestCase):
    def test_two(self):
        self.assertEqual(double(2), {})
"""
PICKY = """\
import json, os
from siftloop import *

class Picky:
    '''Only the coordinator, and the node that a task names, can grade it.'''

    def __init__(self, config):
        pass

    def load(self, path):
        return [Task(id=id, instruction="", cpus=cpus) for id, cpus in json.loads(path.read_text())]

    async def prepare(self, tasks, sandbox):
        here = os.path.basename(os.environ["HOME"])
        return Readiness({t.id: "It lacks a tool." for t in tasks if here.isdigit() and here != t.id[0]})

    async def pose(self, task):
        return Setting()

    async def solve(self, task, box):
        return Exit(0)

    async def grade(self, task, attempt):
        return Grade({task.id: float(os.path.basename(os.environ["HOME"]))})
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ray_cluster(1, 1, hidden=[tmp_path_factory.getbasetemp()]) as cluster:
        yield cluster


def test_the_demo_scores_as_it_does_locally(cluster, tmp_path):
    same = [
        "--set",
        "search.workers=1",
        "--set",
        "search.max_proposals=2",
        "--set",
        "search.strategy=best-of-n",
    ]
    same += ["--set", 'tasks.only=["python/c*"]']
    runs = [
        start_cli("demo", "--out", tmp_path / name, "--json", *same, *more)
        for name, more in (("local", []), ("ray", SET_RAY))
    ]
    (here, said), (there, said_there) = (run.communicate() for run in runs)
    assert [run.returncode for run in runs] == [0, 0], said + said_there
    assert trial_results(tmp_path / "local") == trial_results(tmp_path / "ray") != {}
    here, there = json.loads(here), json.loads(there)
    assert [here[key] for key in ("best", "warnings")] == [there[key] for key in ("best", "warnings")]
    assert here["verdict"]["after_score"] == there["verdict"]["after_score"]


def test_polyglot_scores_as_it_does_locally_and_each_node_keeps_what_it_was_sent(cluster, tmp_path):
    for factor in (2, 3, 4, 5):
        write_exercise(
            tmp_path / "set",
            f"python/times-{factor}",
            stubs={"double.py": "def double(n): pass"},
            tests={"double_test.py": TESTS.format(2 * factor)},
            examples={".meta/example.py": f"def double(n): return {factor} * n"},
        )
    script = "echo 'def double(n): return 3 * n' > double.py"
    here, there = (run_eval(tmp_path / "set", script, overrides) for overrides in ([], ON_RAY))
    assert scores(here) == scores(there) == {f"python/times-{n}": float(n == 3) for n in (2, 3, 4, 5)}
    assert there.warnings == here.warnings
    sent = [list(node.cache.glob("cluster/*/times-*/double_test.py")) for node in cluster.nodes]
    assert [bool(files) for files in sent] == [False, True, True]
    for node in cluster.nodes:
        wait_until(lambda node=node: not node.processes("cluster.node") + node.processes("ray::Pipe"), 30)


def test_jobs_take_turns_for_what_their_tasks_declare(cluster, tmp_path):
    for number in range(4):
        write_task(tmp_path / f"set/t{number}", "[environment]\ncpus = 1\nmemory_mb = 256\n")
    write_task(tmp_path / "set/huge", "[environment]\nmemory_mb = 4096\n")
    counts = []

    def watch(_):
        counts.append(max(len(node.processes("sleep 0.75")) for node in cluster.nodes))

    result = run_eval(tmp_path / "set", f"sleep 0.75\n{SOLVE}", [*ON_RAY, 'tasks.only=["t*"]'], watch=watch)
    assert (result.score, max(counts)) == (1, 1)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(siftloop.InputError, match="4096 MB, which no"):
        patch.setenv("SIFTLOOP_CLUSTER_WAIT_S", "12")
        run_eval(tmp_path / "set", SOLVE, [*ON_RAY, 'tasks.only=["huge"]'])


def test_a_node_gets_no_task_that_it_cannot_grade(cluster, tmp_path):
    tasks = [(f"{node}-{n}", 1 if n > 1 else None) for node in (3, 4) for n in range(4)]
    settings = {"path": "set.txt", "benchmark": "picky:Picky"}
    config = make_project(tmp_path, files={"picky.py": PICKY, "set.txt": json.dumps(tasks)}, tasks=settings)
    result = json.loads(cli("eval", config, "--reference", "--json", *SET_RAY).stdout)
    assert {task["id"]: task["score"] for task in result["tasks"]} == {id: int(id[0]) for id, _ in tasks}
    assert any("cannot grade: It lacks a tool." in warning for warning in result["warnings"])


def test_an_improver_on_a_node_gets_the_record_and_tries_of_shown_tasks_only(cluster, tmp_path):
    script = """echo 99 > skill.txt; siftloop-try --all >&2 || exit 1
    cut -d '"' -f4 /evidence/record/tasks.jsonl; echo
    for n in $(seq 0 11); do siftloop-try t$n >/dev/null 2>&1 && echo t$n; done; true"""
    with Provider(adder) as provider:
        search = {"strategy": "race", "max_proposals": 1, "workers": 1}
        config = make_project(tmp_path, provider, rows=12, files={"improve.sh": script}, search=search)
        done = cli("run", config, "--out", tmp_path / "run", *SET_RAY)
    assert done.returncode == 0, done.stderr
    state = RunFolder(tmp_path / "run").state()
    child, shown = state.search.by_id[state.pick], set(state.search.shown)
    assert set() < shown < set(state.plan.tasks)
    assert [set(names.split()) for names in child.rationale.split("\n\n")] == [shown, shown]
    assert {trial.task: trial.score for trial in child.trials if trial.label == "try"} == dict.fromkeys(
        shown, 1
    )
    assert state.spent_usd == pytest.approx(provider.bill_usd)
    assert {trial.replayed for trial in child.trials if trial.label == "try"} == {1}


def test_a_run_outlives_a_node_and_then_its_coordinator(cluster, tmp_path):
    run, (_, first, second) = tmp_path / "run", cluster.nodes
    held = True

    async def model(body):
        while held and len(provider.requests) > 4:
            await asyncio.sleep(0.05)
        return Reply(adder(body), delay_s=0.05)

    def ended(ending):
        return [e for e in recorded_events(run) if isinstance(e, JobEnded) and e.ending == ending]

    with Provider(model, key=KEY) as provider:
        config = make_project(
            tmp_path,
            provider,
            search={
                "workers": 6,
                "strategy": "best-of-n",
                "budget_usd": 0.1,
                "max_proposals": 3,
                "judge": False,
            },
            models={"agent": provider.model(api_key_env="RUN_KEY", max_output_tokens=200)},
        )
        env = {"RUN_KEY": KEY}
        process = start_cli("run", config, "--out", run, *SET_RAY, env=env)
        try:
            wait_until(lambda: len(provider.requests) > 4 and first.processes(AGENT))
            first.kill()
            joined, broken = cluster.add(), cluster.add(broken=["bwrap"])
            wait_until(lambda: ended(Ending.LOST))
            for node in (joined, broken):
                node.wait()
            wait_until(lambda: joined.processes("cluster.node") and len(siftloop.open_run(run).warnings) > 1)
            warnings = " ".join(siftloop.open_run(run).warnings)
            wait_until(lambda: second.processes(AGENT))
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
            process.communicate()
        assert f"Node {first.address}" in warnings and f"Node {broken.address}" in warnings
        wait_until(lambda: not any(node.processes("siftloop-box") for node in (second, joined)))
        wait_until(lambda: not second.processes(AGENT))
        wait_until(lambda: not any(map(is_alive, family)))
        before, held = recorded_events(run), False
        assert siftloop.open_run(run).spent_usd >= provider.bill_usd

        second.kill()
        broken.kill()
        done = cli("resume", run, env=env)
        assert done.returncode == 0, done.stderr
    events, result = recorded_events(run), siftloop.open_run(run)
    assert events[: len(before)] == before
    assert_nothing_repeated(events)
    assert provider.bill_usd - 1e-12 <= result.spent_usd <= result.budget_usd
    ends = [event for event in events if isinstance(event, JobEnded)]
    assert {(end.ending, end.sequel == "count") for end in ends} == {(Ending.OK, True), (Ending.LOST, False)}
    started = {event.number for event in events if isinstance(event, JobStarted)}
    assert sorted(end.number for end in ends if end.sequel == "count") == sorted(started)
    assert (result.proposals, result.verdict.tasks) == (3, 12)
    assert list(joined.cache.glob("cluster/*"))


def test_a_run_goes_on_at_home_when_its_cluster_is_gone(cluster, tmp_path):
    run, node = tmp_path / "run", next(node for node in cluster.nodes if node.address == "127.0.0.5")
    config = make_project(tmp_path, rows=4, search={"strategy": "best-of-n", "max_proposals": 1})
    write(tmp_path, {"improve.sh": 'read -r brief && sleep 2.25; echo 9 > skill.txt; echo "Raise it."'})
    process = start_cli("run", config, "--out", run, *SET_RAY)
    try:
        wait_until(lambda: node.processes("sleep 2.25"))
        node.kill()
        wait_until(lambda: any("no usable node" in getattr(e, "detail", "") for e in recorded_events(run)))
    finally:
        process.terminate()
        process.communicate()
    assert process.returncode == 130
    refused = cli("resume", run, env={"SIFTLOOP_CLUSTER_WAIT_S": "12"})
    assert (refused.returncode, "no usable node" in refused.stderr) == (2, True), refused.stderr
    cluster.head.kill()
    refused = cli("resume", run, env={"SIFTLOOP_CLUSTER_WAIT_S": "2"})
    assert (refused.returncode, "Cannot join the Ray cluster" in refused.stderr) == (2, True), refused.stderr
    done = cli("resume", run, "--set", "search.executor=local", "--json")
    assert json.loads(done.stdout or "{}").get("state") == "finished", done.stderr


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
