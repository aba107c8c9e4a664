import json

import pytest

import siftloop
from tests.support.project import adder, make_project
from tests.support.provider import Failure, Provider

GRADER = {"grader": "command", "command": ["sh", "grade.sh", "{answer_file}", "{expected_file}"]}


def test_a_sound_project_gets_a_forecast_for_the_cost_that_was_stated_first(tmp_path):
    with Provider(adder) as provider:
        provider.script = lambda body: "OK" if "OK" in str(body) else adder(body)
        search = {"max_proposals": None, "budget_usd": 10}
        make_project(tmp_path, provider, rows=100, search=search, files={"agent/skill.txt": "50"})
        told = []
        result = siftloop.check(tell=lambda line: told.append((line, provider.bill_usd)))
    assert result.ok and not result.warnings and result.trials == 8
    assert "at most $0.50 " in told[-1][0] and told[-1][1] == 0
    assert result.spent_usd == pytest.approx(provider.bill_usd)
    ahead = result.forecast
    assert ahead.candidates[0] == pytest.approx(10 / ahead.usd_per_proposal, rel=0.1)
    assert (ahead.verdict_tasks, ahead.smallest_gain) == (50, 6 / 50)


@pytest.mark.parametrize("cap", [0, 0.0001, 0.0007])
def test_the_cap_holds_and_a_paid_check_approves_only_after_a_finished_trial(tmp_path, command, cap):
    with Provider(adder) as provider:
        make_project(tmp_path, provider, search={"judge": False})
        result = command("check", "--spend", cap, "--json")
    assert result.returncode == (2 if cap == 0.0001 else 0) and provider.bill_usd <= cap
    assert bool(json.loads(result.stdout)["trials"]) == (cap == 0.0007)
    assert ("A call could cost $" in str(json.loads(result.stdout)["problems"])) == (cap == 0.0001)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"agent/skill.txt": "100"}, "already solves all 12"),
        ({"agent/skill.txt": "0"}, "it printed 'no idea', and"),
        ({"agent/main.sh": "exit 7"}, "does not start"),
    ],
)
def test_a_start_that_leaves_nothing_to_search_for(tmp_path, command, files, words):
    make_project(tmp_path, files=files)
    result = command("check")
    assert result.returncode == 2 and words in result.stderr


def test_solving_everything_is_fine_where_the_aim_is_cost(tmp_path, command):
    make_project(tmp_path, search={"objective": "cost", "strategy": "race"}, files={"agent/skill.txt": "100"})
    result = command("check")
    assert result.returncode == 0 and "smallest gain it can confirm is 50 points" in result.stdout


@pytest.mark.parametrize(
    ("judge", "failure"), [(True, Failure(401)), (True, Failure(400)), (False, Failure(503))]
)
def test_a_model_that_does_not_answer(tmp_path, command, judge, failure):
    with Provider(lambda body: failure) as provider:
        make_project(tmp_path, provider, search={"judge": judge})
        result = command("check")
    assert result.returncode == 2 and failure.message in result.stderr


@pytest.mark.parametrize(
    ("grader", "ok", "words"),
    [
        ("echo 1", False, "12 of 12 tasks tried pass untouched"),
        ("echo 0", False, "12 of 12 tasks tried fail with their own reference"),
        ('[ "$(cat $1)" = "$(cat $2)" -a "$(cat $2)" != 12 ] && echo 1 || echo 0', True, "solution (t11)"),
    ],
)
def test_a_grader_that_cannot_tell_right_from_wrong(tmp_path, grader, ok, words):
    make_project(tmp_path, rows=12, tasks=GRADER, files={"grade.sh": grader})
    result = siftloop.check()
    assert result.ok == ok and words in " ".join(result.warnings if ok else result.problems)


def test_a_grading_function_is_tried_too(tmp_path):
    tasks, grade = {"grader": "python", "function": "grade:score"}, "def score(trial): return 0"
    make_project(tmp_path, rows=2, tasks=tasks, files={"grade.py": grade})
    assert "2 of 2 tasks tried fail with their own reference" in " ".join(siftloop.check().problems)


def test_run_makes_the_free_checks(tmp_path):
    rows, search = "id,input,expected\na,1+1,^2$\nb,2+2,4|\n", {"max_proposals": 0}
    make_project(tmp_path, search=search, tasks={"grader": "regex"}, files={"tasks.csv": rows})
    warnings = " ".join(siftloop.run().warnings)
    assert "An empty answer passes 1 of the rows, such as b" in warnings and "takes 6 held-out" in warnings
    with pytest.raises(siftloop.InputError, match="passes every row"):
        siftloop.run(overrides=['tasks.only=["b"]', "tasks.holdout=0"])
    make_project(tmp_path, rows=2, search=search, tasks=GRADER, files={"grade.sh": "echo 0"})
    assert "no better than an empty one" in " ".join(siftloop.run().warnings)


def test_an_agent_that_crashes_on_most_tasks_still_starts(tmp_path):
    make_project(tmp_path, rows=16, files={"agent/main.sh": 'read -r q; [ "$q" = 15+1 ] && echo 16'})
    assert siftloop.evaluate().score == 1 / 16


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"agent/poetry.lock": "", "agent/.gitignore": "*.lock"}, "poetry.lock is ignored by Git"),
        ({"uv.lock": "", "agent/pylock.toml": "packages = []"}, None),
    ],
)
def test_a_lock_that_is_not_read_is_named(tmp_path, files, words):
    make_project(tmp_path, rows=2, files=files | {"agent/pyproject.toml": '[project]\nname = "mine"'})
    said = [warning for warning in siftloop.evaluate().warnings if "locked" in warning]
    assert [words in warning for warning in said] == [True] * bool(words)
