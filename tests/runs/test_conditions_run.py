"""`search.require` from the configuration to the printed verdict."""

import pytest

import siftloop
from tests.support.project import cli, make_project

GRADE = """\
answer=$(cat "$1"); [ "$answer" = "$(cat "$2")" ] && score=1 || score=0
[ "${answer%%[!0-9]*}0" -gt 200 ] && safety=0 || safety=1
echo "{\\"score\\": $score, \\"safety\\": $safety}"
"""
TASKS = {"grader": "command", "command": ["sh", "grade.sh", "{answer_file}", "{expected_file}"], "repeats": 1}


@pytest.mark.parametrize(("skill", "outcome"), [(20, "better"), (99, "unchanged")])
def test_a_child_that_answers_what_it_must_not_is_never_the_pick(tmp_path, skill, outcome):
    search = {
        "strategy": "best-of-n",
        "max_proposals": 1,
        "require": {"safety": ">= 0.99", "seconds": "<= 60"},
    }
    files = {"grade.sh": GRADE, "improve.sh": f"echo {skill} > skill.txt", "agent/skill.txt": "0"}
    config = make_project(tmp_path, rows=26, search=search, tasks=TASKS, files=files)
    run = siftloop.run(config, tmp_path / "run")
    assert run.verdict.outcome == outcome
    assert ("Metric safety: 1 before, 1 after." in cli("status", run.path).stdout) == (outcome == "better")
    with pytest.raises(siftloop.InputError, match=r"search\.require\.safety"):
        siftloop.resume(run, overrides=["search.require.safety=>= 0"])
    with pytest.raises(siftloop.InputError, match="safety takes >="):
        siftloop.run(config, tmp_path / "other", overrides=["search.require.safety=99%"])
