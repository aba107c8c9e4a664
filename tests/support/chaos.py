"""Seeded abuse of whole runs. The tests run a few seeds, and perf/reliability.py runs many."""

import asyncio
import random
import time
from collections import Counter
from contextlib import closing

import aiohttp
import psutil
import pytest

import siftloop
from siftloop.core.config_file import parse_config
from siftloop.core.events import Began, JobEnded, JobStarted, Limits, Plan, Resumed, Standings
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Child, Propose, Scored, Trial
from siftloop.core.state import RunState
from siftloop.engine.loop import Engine
from siftloop.engine.phases import search_and_confirm
from siftloop.gateway.server import Gateway
from siftloop.jobs.executor import LiveExecutor
from siftloop.jobs.sessions import open_sessions
from siftloop.jobs.worker import Report
from siftloop.store.folder import RunFolder
from siftloop.store.journal import Journal
from tests.support.project import adder, cli, make_project, start_cli
from tests.support.provider import Failure, Provider, Reply


def recorded_events(run):
    try:
        with RunFolder(run).reading() as journal:
            return list(journal.events())
    except siftloop.SiftloopError:
        return []


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def assert_nothing_repeated(events):
    finished = set()
    for event in events:
        if isinstance(event, JobStarted):
            assert event.number not in finished
        elif isinstance(event, JobEnded) and event.sequel not in ("retry", "pause"):
            assert event.number not in finished
            finished.add(event.number)
    bought = Counter({e.number: e.job for e in events if isinstance(e, JobStarted)}.values())
    held_out = {times for job, times in bought.items() if isinstance(job, Trial) and job.held_out}
    assert held_out <= {events[-1].verdict.repeats}


def kill_and_resume(folder, seed, kills):
    """Kills a run at random moments, start-up included, until it ends. Gives how many kills it took."""
    rng, run = random.Random(seed), folder / "run"
    with Provider(lambda body: Reply(adder(body), delay_s=0.02)) as provider:
        search = {"workers": 3, "strategy": rng.choice(["sift", "race"]), "budget_usd": 0.1}
        config = make_project(folder, provider, rows=16, search=search)
        events, done = [], 0
        while True:
            process = start_cli(*(["resume", run] if events else ["run", config, "--out", run]))
            if done < kills:
                _wait_for_a_moment(process, provider, rng)
            if done == kills or process.poll() is not None:
                stderr = process.communicate()[1]
                assert process.returncode == 0, stderr
                break
            family = _family(process)
            process.kill()
            process.communicate()
            done += 1
            wait_until(lambda family=family: not any(map(_is_alive, family)), 30)
            before, events = events, recorded_events(run)
            assert events[: len(before)] == before
            assert not events or siftloop.open_run(run).spent_usd >= provider.bill_usd - 1e-12
    result = siftloop.open_run(run)
    assert_nothing_repeated(recorded_events(run))
    assert provider.bill_usd - 1e-12 <= result.spent_usd <= result.budget_usd
    # One call a job, so the provider has seen no finished job twice if only those in flight were repeated.
    assert provider.billed_calls <= len(RunFolder(run).state().jobs) + done * search["workers"]
    assert (result.proposals, result.verdict.tasks, result.verdict.after_score) == (3, 8, 1)
    assert cli("export", run, folder / "best").returncode == 0
    return done


def _wait_for_a_moment(process, provider, rng):
    if rng.random() < 0.8:
        calls = len(provider.requests) + rng.randint(1, 8)
        wait_until(lambda: len(provider.requests) >= calls or process.poll() is not None)
        time.sleep(rng.uniform(0, 0.1))
    else:
        time.sleep(rng.uniform(0, 1.5))


def _family(process):
    try:
        return psutil.Process(process.pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Spendthrift:
    """Never stops buying."""

    def next(self, state):
        return Propose("c0") if not state.proposals else Trial(state.candidates[-1].id, "task")

    def standings(self, state):
        return Standings(state.candidates[-1].id)


async def spend_it_all(folder, seed):
    """The real engine, journal and gateway under random prices, workers, streaming and faults.

    Gives the share of the budget that the provider billed.
    """
    rng = random.Random(seed)
    price = {"input": 10 ** rng.uniform(-1, 1.5), "output": 10 ** rng.uniform(-1, 2)}
    api, fault_share, most_calls, most_tokens = rng.choice(["openai", "anthropic"]), rng.random() / 3, 3, 400

    def script(body):
        if rng.random() < fault_share:
            return rng.choice(
                [Failure(429), Failure(500), Reply("x", breaks=True), Reply("x", states_usage=False)]
            )
        return Reply("x", output_tokens=rng.randint(1, 2 * most_tokens), delay_s=rng.random() / 500)

    async def agent(session):
        for _ in range(rng.randint(1, most_calls)):
            body = {"model": session.model, "stream": rng.random() < 0.5, "max_tokens": most_tokens}
            body["messages"] = [{"role": "user", "content": "word " * rng.randint(1, 200)}]
            route = "messages" if api == "anthropic" else "chat/completions"
            try:
                async with client.post(
                    f"{url}/{route}", json=body, headers={"x-api-key": session.token}
                ) as reply:
                    await reply.read()
            except aiohttp.ClientError:
                pass
        return Report()

    async def perform(number, job, account):
        async with open_sessions(gateway, "agent", account) as sessions:
            report = await sessions.watch(agent(sessions.main))
        result = Child("commit") if isinstance(job, Propose) else Scored({job.task: 1.0})
        return JobOutcome(number, report.ending, result, report.detail)

    worst_job = most_calls * (1500 * price["input"] + most_tokens * price["output"]) / 1e6
    budget = worst_job * rng.uniform(0.5, 8)
    held_out = tuple(f"held{n}" for n in range(rng.choice([0, 4, 40])))
    plan = Plan(strategy="test", tasks=("task",), held_out=held_out)
    limits = Limits(budget_usd=budget, max_job_usd=budget, workers=rng.choice([1, 2, 8, 32]))
    state = RunState(Began(0, plan, limits, "start"))
    with Provider(script, price=price) as provider, closing(Journal(folder / "j", writable=True)) as journal:
        config = parse_config({"tasks": {"path": "."}, "models": {"agent": provider.model(api=api)}}, folder)
        async with Gateway(config, ["agent"], {"SIFTLOOP_BACKOFF_S": "0.001"}) as gateway:
            url = f"http://127.0.0.1:{await gateway.listen('127.0.0.1', 0)}/v1"
            async with aiohttp.ClientSession() as client:
                while state.state == "running":
                    engine = Engine(state, journal, LiveExecutor(perform))
                    await asyncio.wait_for(search_and_confirm(engine, Spendthrift(), lambda: None), 120)
                    if "held as unconfirmed" in state.reason:
                        engine.record(Resumed(engine.now(), limits))
    assert state.state == "finished", state.reason
    assert state.spent_usd == pytest.approx(engine.spent_usd)
    assert provider.bill_usd - 1e-12 <= state.used_usd <= budget * (1 + 1e-12)
    assert state.search.budget_usd - (state.used_usd - state.spent_by["verdict"]) < worst_job
    return provider.bill_usd / budget
