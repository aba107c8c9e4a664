"""What every executor promises the engine, and what every live one promises a job."""

import asyncio
import os
import secrets
import sys
from contextlib import AsyncExitStack, nullcontext, suppress
from dataclasses import dataclass

import msgspec
import psutil
import pytest
import pytest_asyncio

from siftloop.api.planning import evaluation_plan
from siftloop.api.runtime import as_config, open_runtime
from siftloop.core.endings import Ending
from siftloop.core.events import Limits
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Scored, Trial
from siftloop.core.sandbox import File
from siftloop.core.trace import Trace
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.jobs.propose import EditOrder
from siftloop.jobs.sessions import open_sessions
from siftloop.simulation.executor import Quote, SimulatedExecutor
from tests.support.cluster import ON_RAY, ray_cluster
from tests.support.project import make_project
from tests.support.provider import KEY, Failure, Provider, Reply, text_of

ASK = """\
import json, os, sys, urllib.request
body = {"model": "scripted", "max_tokens": 50, "messages": [{"role": "user", "content": sys.argv[1]}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
print(json.load(reply)["choices"][0]["message"]["content"])
"""
NAP = f"600.{secrets.randbelow(10**9)}"
"""Tells this suite's sleepers from any others."""
SCRIPTS = {
    "right": "echo yes",
    "wrong": "echo no",
    "asks": "python3 -S /agent/ask.py yes",
    "slow model": "python3 -S /agent/ask.py slow",
    "refused": "python3 -S /agent/ask.py refuse",
    "crashes": "echo broken >&2; exit 3",
    "sleeps": f"setsid sleep {NAP} & sleep {NAP}",
    "data": "cat /agent/facts/deep/answer.txt",
    "looks": "env; echo $OPENAI_API_KEY >&2",
    "stranger": "OPENAI_API_KEY=sk-job-made-up python3 -S /agent/ask.py yes",
}
PLUG_IN = """\
from siftloop import *
from rules import SCRIPTS

class Scripts:
    asks_model = True

    def __init__(self, config):
        self.config, self.prepared = config, set()

    def load(self, path):
        plain = [Task(id=id, instruction=text, assets={"key": path}) for id, text in SCRIPTS.items()]
        return [
            *plain,
            Task(id="judged", instruction="echo yes"),
            Task(id="judge refuses", instruction="echo refuse"),
            Task(id="declares", instruction="echo yes", assets={"key": path}, cpus=1, memory_mb=512),
            Task(id="late", instruction="sleep 60", timeout_s=0.3),
            Task(id="excused", instruction=SCRIPTS["slow model"], assets={"key": path}, timeout_s=3),
        ]

    async def prepare(self, tasks, sandbox):
        self.prepared |= {task.id for task in tasks}
        return Readiness()

    async def pose(self, task):
        assert task.id in self.prepared
        return Setting()

    async def solve(self, task, box):
        return Exit(0)

    async def grade(self, task, attempt):
        answer = attempt.exit.stdout.decode().strip()
        if not task.assets:
            return Grade({task.id: float(await attempt.ask("", answer) == "yes")})
        return Grade({task.id: float(answer == (task.assets["key"] / "answer.txt").read_text())})
"""
RAY = pytest.param("ray", marks=pytest.mark.heavy)
every = pytest.mark.parametrize("kind", ["simulated", "local", RAY], scope="module")
live = pytest.mark.parametrize("kind", ["local", RAY], scope="module")
pytestmark = pytest.mark.asyncio(loop_scope="module")


class World:
    def quote(self, job):
        return Quote(0.001 if job.task == "asks" else 0.0, 600 if job.task == "sleeps" else 1)

    def perform(self, number, job):
        return JobOutcome(number, result=Scored({job.task: float(job.task != "wrong")}))


@dataclass
class Bench:
    executor: object
    runtime: object = None
    provider: object = None
    commit: str = ""

    def submit(self, number, task, budget_usd=1.0, delay_s=0.0):
        self.ledger = Ledger(0.0, lambda: budget_usd, lambda _: None)
        account = JobAccount(self.ledger, 1.0)
        self.executor.submit(number, Trial("c0", task, held_out=True), account, delay_s)
        return account

    async def collect(self, count):
        outcomes = []
        async with asyncio.timeout(120):
            while len(outcomes) < count:
                outcomes += await self.executor.collect()
        return sorted(outcomes, key=lambda outcome: outcome.number)

    async def run(self, task, **options):
        self.submit(0, task, **options)
        [outcome] = await self.collect(1)
        return outcome


def model(body):
    text = text_of(body)
    if text == "refuse":
        return Failure(401, "Incorrect API key", "invalid_api_key")
    return Reply("yes", delay_s=3.5) if text == "slow" else text


@pytest.fixture(scope="module")
def place(kind, tmp_path_factory):
    with ray_cluster(1, 1, hidden=[tmp_path_factory.getbasetemp()]) if kind == "ray" else nullcontext():
        yield ON_RAY if kind == "ray" else []


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def bench(kind, place, tmp_path_factory):
    if kind == "simulated":
        yield Bench(SimulatedExecutor(World()))
        return
    async with AsyncExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("CONTRACT_KEY", KEY)
        provider = stack.enter_context(Provider(model, key=KEY))
        files = {"scripts.py": PLUG_IN, "rules.py": f"SCRIPTS = {SCRIPTS!r}", "set/answer.txt": "yes"}
        path = make_project(
            tmp_path_factory.mktemp("project"),
            provider,
            files=files | {"agent/ask.py": ASK, "agent/facts/deep/answer.txt": "yes"},
            agent={"command": ["sh"], "data": ["facts"]},
            tasks={"path": "set", "benchmark": "scripts:Scripts"},
            models={"agent": provider.model(api_key_env="CONTRACT_KEY", max_output_tokens=50)},
        )
        for module in ("scripts", "rules"):
            stack.callback(sys.modules.pop, module, None)
        stack.callback(sys.path.remove, str(path.parent))
        runtime = await stack.enter_async_context(open_runtime(as_config(path, place), ["agent", "improver"]))
        await runtime.prepare(runtime.tasks)
        commit = runtime.sources.add(runtime.read_agent())
        state = runtime.evaluation(
            evaluation_plan(runtime), Limits(budget_usd=1, max_job_usd=1), [commit]
        ).state
        yield Bench(runtime.executor(state), runtime, provider, commit)


def sleepers():
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            found += [process] * (process.cmdline() == ["sleep", NAP])
    return found


@every
async def test_each_job_yields_one_outcome_under_its_number(bench):
    tasks = ["right", "wrong", "declares"] * 3
    for number, task in enumerate(tasks):
        bench.submit(number, task)
    outcomes = await bench.collect(len(tasks))
    assert [(each.number, each.ending, each.result) for each in outcomes] == [
        (number, Ending.OK, Scored({task: float(task != "wrong")})) for number, task in enumerate(tasks)
    ]
    assert await bench.executor.collect() == []


@every
async def test_a_delay_passes_on_the_executors_clock(bench):
    before = bench.executor.now()
    await bench.run("right", delay_s=0.3)
    assert bench.executor.now() >= before + 0.3


@every
async def test_a_job_pays_from_its_account(bench):
    billed = bench.provider.bill_usd if bench.provider else 0
    account = bench.submit(0, "asks")
    assert (await bench.collect(1))[0].result == Scored({"asks": 1.0})
    assert account.spent_usd == pytest.approx(bench.provider.bill_usd - billed if bench.provider else 0.001)
    assert account.spent_usd > 0 == bench.ledger.reserved_usd


@every
async def test_a_job_that_cannot_be_paid_for_has_no_result(bench):
    outcome = await bench.run("asks", budget_usd=1e-9)
    assert (outcome.ending, outcome.result, bench.ledger.spent_usd) == (Ending.OUT_OF_MONEY, None, 0)


@every
async def test_cancelled_jobs_leave_no_outcome_and_no_process(bench):
    for number in range(2):
        bench.submit(number, "sleeps")
    async with asyncio.timeout(60):
        while bench.runtime and len(sleepers()) < 4:
            await asyncio.sleep(0.05)
    await bench.executor.cancel()
    assert not sleepers()
    assert await bench.executor.collect() == []
    assert (await bench.run("right")).ending == Ending.OK


@live
@pytest.mark.parametrize(
    ("task", "ending", "score"),
    [
        ("data", Ending.OK, 1),
        ("judged", Ending.OK, 1),
        ("excused", Ending.OK, 1),
        ("crashes", Ending.CRASHED, None),
        ("late", Ending.TIMED_OUT, None),
        ("refused", Ending.PROVIDER_REFUSED, None),
        ("judge refuses", Ending.PROVIDER_REFUSED, None),
    ],
)
async def test_endings(bench, task, ending, score):
    outcome = await bench.run(task)
    assert (outcome.ending, outcome.result and outcome.result.items.get(task)) == (ending, score)


@live
async def test_only_a_live_token_is_accepted(bench):
    calls = len(bench.provider.requests)
    assert "401" in (await bench.run("stranger")).detail
    assert len(bench.provider.requests) == calls


@live
async def test_the_key_is_in_no_other_process(bench):
    trace = msgspec.json.decode((await bench.run("looks")).trace, type=Trace)
    assert trace.stderr.startswith("sk-job-")
    assert "CONTRACT_KEY" not in trace.stdout
    for process in psutil.Process(os.getpid()).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "ray" in (command := " ".join(process.cmdline())) or ".cluster." in command:
                assert KEY not in process.environ().values()


@live
async def test_an_improver_gets_its_evidence_and_tools_and_hands_back_files(bench):
    large = os.urandom(5 << 20)
    order = EditOrder(
        commit=bench.commit,
        brief="Do better.",
        evidence={"a/trace": File(large), "b/trace": File(large)},
        command=["{improver}/edit"],
        tools={"edit": File(b"#!/bin/sh\ncat > brief; cp /evidence/b/trace .; rm ask.py\n", True)},
    )
    for _ in range(3):
        account = JobAccount(Ledger(0.0, lambda: 1.0, lambda _: None), 1.0)
        async with open_sessions(bench.runtime.gateway, "improver", account) as sessions:
            report = await sessions.send(order, bench.runtime.worker)
        assert sorted(report.files) == ["brief", "main.py", "skill.txt", "trace"]
        assert (report.files["brief"].data, report.files["trace"].data) == (b"Do better.", large)
