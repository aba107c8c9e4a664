"""The cap on one job, where the user set none."""

import pytest

import siftloop
from siftloop.cli.main import main
from siftloop.store.folder import RunFolder
from tests.support.project import AGENT, adder, make_project
from tests.support.provider import Provider, Reply

CALL = AGENT[AGENT.index("connection.request") : AGENT.index("skill =")]
PLAIN = {"strategy": "best-of-n", "judge": False, "max_proposals": 1}
CALL_USD = 2e-4


def priced(body):
    return Reply(adder(body), input_tokens=0, output_tokens=50)


def calling(times):
    """An agent or an improver that asks its model so often."""
    return AGENT.replace(CALL, f"for _ in range({times}):\n    {CALL.replace(chr(10), '; ', 1)}")


def endings(run):
    return {record.end.ending for record in RunFolder(run.path).state().jobs if record.end}


def test_a_start_too_dear_for_the_budget_pauses_early_and_names_a_budget_that_works(tmp_path, capsys):
    budget = 100 * CALL_USD
    with Provider(priced) as provider:
        search = PLAIN | {"budget_usd": budget, "workers": 6}
        config = make_project(
            tmp_path, provider, rows=12, files={"agent/main.py": calling(25)}, search=search
        )
        first = siftloop.run(config, tmp_path / "run")
        assert first.state == "paused" and provider.bill_usd < 0.6 * budget
        assert siftloop.resume(first).spent_usd == first.spent_usd
        advice = f"--budget {first.needed_budget_usd:g}"
        assert main(["status", str(first.path)]) == 0
        assert advice in first.reason and capsys.readouterr().out.endswith(f"{advice}\n")
        second = siftloop.resume(first, first.needed_budget_usd)
    assert second.needed_budget_usd is None
    assert (second.state, second.verdict.tasks, endings(second)) == ("finished", 6, {"ok"})


def test_an_evaluation_has_no_default_cap(tmp_path):
    files = {"agent/main.py": calling("30 if question == '0+1' else 1"), "agent/skill.txt": "99"}
    with Provider(priced) as provider:
        config = make_project(tmp_path, provider, rows=10, files=files, search={"budget_usd": 50 * CALL_USD})
        assert siftloop.evaluate(config).score == 1


def test_a_runaway_child_still_fails_at_a_cap(tmp_path):
    files = {"agent/main.py": calling("10**9 if os.path.exists('/agent/salt.txt') else 1")}
    with Provider(priced) as provider:
        search = PLAIN | {"budget_usd": 100 * CALL_USD, "workers": 1}
        run = siftloop.run(
            make_project(tmp_path, provider, rows=10, files=files, search=search), tmp_path / "r"
        )
    assert "over_job_cap" in endings(run)
    assert max(record.usd for record in RunFolder(run.path).state().jobs) <= 11.5 * CALL_USD


@pytest.mark.parametrize(("calls", "state"), [(20, "finished"), (10**9, "paused")])
def test_an_improver_gets_more_than_a_tenth_and_pauses_the_run_if_that_is_too_little(tmp_path, calls, state):
    script = calling(calls).replace("sys.stdin.read()", "'1+1'").partition("skill =")[0]
    files = {"improve.py": script + "open('skill.txt', 'w').write('99')\n"}
    with Provider(priced) as provider:
        config = make_project(
            tmp_path,
            rows=12,
            files=files,
            models={"agent": provider.model(max_output_tokens=50)},
            improver={"command": ["python3", "-S", "improve.py", "{model}"]},
            search=PLAIN
            | {"budget_usd": 100 * CALL_USD, "max_proposals": 1 if state == "finished" else None},
        )
        run = siftloop.run(config, tmp_path / "run")
    assert run.state == state and provider.bill_usd < 45 * CALL_USD
    assert "--budget" in run.reason if state == "paused" else run.best == "c1"
