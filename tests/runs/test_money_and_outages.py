import random

import pytest

import siftloop
from siftloop.store.folder import RunFolder
from tests.support import chaos
from tests.support.project import AGENT, adder, make_project
from tests.support.provider import Failure, Provider, Reply, text_of


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setenv("SIFTLOOP_BACKOFF_S", "0.001")


@pytest.mark.parametrize("seed", range(12))
async def test_the_bill_never_passes_the_cap_and_little_is_left(tmp_path, seed):
    assert await chaos.spend_it_all(tmp_path, seed) <= 1


def test_failing_calls_change_no_score(tmp_path):
    rng = random.Random(1)

    def flaky(body):
        failures = [Failure(429), Failure(503), Reply("0", breaks=True)]
        return rng.choice(failures) if rng.random() < 0.2 else adder(body)

    results = []
    for script in (adder, flaky):
        with Provider(script) as provider:
            results.append(
                siftloop.evaluate(make_project(tmp_path, provider, files={"agent/skill.txt": "18"}))
            )
    assert len(provider.requests) > 24
    assert results[0].tasks == results[1].tasks
    assert results[1].score == 0.75


def test_waiting_on_the_provider_is_not_held_against_the_agent(tmp_path):
    with Provider(lambda body: Reply(adder(body), delay_s=4)) as provider:
        assert siftloop.evaluate(make_project(tmp_path, provider, rows=2, tasks={"timeout_s": 3})).score == 1


def test_money_that_ends_in_mid_candidate_fails_no_trial(tmp_path):
    with Provider(adder) as provider:
        search = {"budget_usd": 0.0012, "workers": 8, "judge": False, "strategy": "best-of-n"}
        config = make_project(tmp_path, provider, rows=50, search=search, tasks={"holdout": 0})
        run = siftloop.run(config, out=tmp_path / "run")
    assert run.state == "finished"
    assert provider.bill_usd == pytest.approx(run.spent_usd)
    assert 0 < provider.bill_usd <= 0.0012
    assert {m.ending for m in RunFolder(run.path).state().search.measurements} == {"ok"}


def test_a_runaway_job_fails_at_its_cap_and_the_others_go_on(tmp_path):
    call = AGENT[AGENT.index("connection.request") : AGENT.index("skill =")]
    loop = f"while question.startswith('1+'):\n    {call.replace(chr(10), '; ', 1)}"
    with Provider(adder) as provider:
        files = {"agent/main.py": AGENT + loop}
        result = siftloop.evaluate(
            make_project(tmp_path, provider, rows=3, files=files, search={"max_job_usd": 2e-4})
        )
    assert [task.score for task in result.tasks] == [1, 0, 1]
    assert "max_job_usd" in result.tasks[1].note
    assert provider.bill_usd < 4e-4


def test_a_trial_that_reached_its_cap_keeps_its_task_in_the_trace(tmp_path):
    call = AGENT[AGENT.index("connection.request") : AGENT.index("skill =")]
    search = {"max_job_usd": 1e-6, "max_proposals": 0, "strategy": "best-of-n", "judge": False}
    with Provider(adder) as provider:
        files = {"agent/main.py": AGENT.replace(call, 2 * call)}
        config = make_project(tmp_path, provider, rows=1, files=files, search=search, tasks={"holdout": 0})
        folder = RunFolder(siftloop.run(config, tmp_path / "run").path)
    [end] = (record.end for record in folder.state().jobs if record.job.kind == "trial")
    trace = folder.trace(end.trace)
    assert (end.ending, trace.instruction, trace.expected) == ("over_job_cap", "0+1", "1")


def test_proposals_that_bill_and_then_fail_stay_within_the_budget(tmp_path):
    with Provider(
        lambda body: Failure(400) if len(body["messages"]) > 2 else Reply(None, [("shell", {})])
    ) as provider:
        models = {"improver": provider.model(max_output_tokens=100)}
        search = {"budget_usd": 0.02, "max_proposals": None}
        config = make_project(tmp_path, rows=4, models=models, improver={"command": None}, search=search)
        run = siftloop.run(config, out=tmp_path / "run")
    assert 0 < provider.bill_usd == pytest.approx(run.spent_usd)
    assert run.spent_usd <= 0.02
    assert {c.state for c in run.candidates[1:]} == {"rejected"}


def test_a_judge_that_is_down_yields_no_vote(tmp_path, monkeypatch):
    monkeypatch.setattr("siftloop.engine.loop.FIRST_BACKOFF_S", 0.01)
    with Provider(adder, faults=lambda body: "ranking" in text_of(body) and Failure(503)) as provider:
        run = siftloop.run(
            make_project(tmp_path, rows=4, models={"judge": provider.model()}), out=tmp_path / "run"
        )
    assert (run.state, "503" in run.reason) == ("paused", True)
    assert RunFolder(run.path).state().search.votes == []
