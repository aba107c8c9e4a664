"""Whole commands against providers that drop calls, stay silent or refuse the improver."""

import asyncio

import pytest

import siftloop
from siftloop.api.check import check
from siftloop.engine import stalls
from siftloop.report import progress
from tests.support.project import AGENT, adder, make_project
from tests.support.provider import Failure, Provider, Reply

OFF = {"judge": False, "strategy": "best-of-n"}


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setenv("SIFTLOOP_BACKOFF_S", "0.001")


def test_dropped_calls_are_held_apart_and_pause_the_run_at_a_fifth_of_the_budget(tmp_path):
    with Provider(lambda body: Reply("1", breaks=True)) as provider:
        config = make_project(
            tmp_path, provider, rows=4, search=OFF | {"budget_usd": 0.02, "max_proposals": 0}
        )
        run = siftloop.run(config, tmp_path / "run")
        assert (run.state, run.spent_usd) == ("paused", 0) and "held as unconfirmed" in run.reason
        assert 0.004 <= run.unconfirmed_usd < 0.007 and provider.bill_usd < run.unconfirmed_usd

        provider.script, held_usd, provider.bill_usd = adder, run.unconfirmed_usd, 0
        run = siftloop.resume(run.path)
    assert (run.state, run.unconfirmed_usd) == ("finished", held_usd)
    assert run.spent_usd == pytest.approx(provider.bill_usd)


def test_a_silent_provider_is_named_and_max_minutes_still_ends_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(stalls, "LEAST_PATIENCE_S", 0.6)
    monkeypatch.setattr(progress, "NOTABLE_WAIT_S", 0)
    lines = []
    with Provider(lambda body: asyncio.sleep(600)) as provider:
        config = make_project(
            tmp_path, provider, rows=4, search=OFF | {"max_minutes": 0.005, "max_proposals": 0}
        )
        run = siftloop.run(
            config, tmp_path / "run", watch=lambda e: lines.append(progress.describe_progress(e).running)
        )
    assert any("for a reply from scripted" in line for line in lines)
    assert (run.state, run.spent_usd, run.candidates[0].trials) == ("finished", 0, 0)
    assert "a reply from scripted had not come" in " ".join(run.warnings) and run.unconfirmed_usd > 0


def test_a_model_that_takes_no_tools_fails_the_check_and_pauses_a_run_early(tmp_path):
    def script(body):
        return Failure(400, "scripted does not support tools") if "tools" in body else adder(body)

    with Provider(script) as provider:
        config = make_project(
            tmp_path,
            provider,
            rows=4,
            improver={"command": None},
            search=OFF | {"max_proposals": 50, "workers": 1},
        )
        (problem,) = check(config).problems
        run = siftloop.run(config, tmp_path / "run")
    assert "as the improver" in problem and "does not support tools" in problem
    assert (run.state, run.proposals) == ("paused", 3) and "does not support tools" in run.reason


def test_a_child_keeps_the_starts_unknown_field_and_cannot_change_it(tmp_path):
    agent = AGENT.replace(
        '"messages":', '"tier": open(os.path.dirname(__file__) + "/tier").read(), "messages":'
    )
    files = {"agent/main.py": f"import os\n{agent}", "agent/tier": "cheap"}
    files["improve.sh"] = (
        "if grep -q 'c1' {evidence}/attempts.md; then echo dear > tier; fi; date +%N > salt".replace(
            "{evidence}", '"$1"'
        )
    )
    with Provider(adder) as provider:
        config = make_project(
            tmp_path,
            provider,
            rows=4,
            files=files,
            improver={"command": ["sh", "improve.sh", "{evidence}"]},
            search=OFF | {"max_proposals": 1, "workers": 1},
        )
        siftloop.run(config, tmp_path / "run")
        run = siftloop.resume(tmp_path / "run", overrides=["search.max_proposals=2"])
    assert [each.state for each in run.candidates] == ["admitted", "admitted", "rejected"]
    assert {body["tier"] for body in provider.requests} == {"cheap"}
    assert "'tier' as the starting agent has not" in " ".join(run.warnings)
