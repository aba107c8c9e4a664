import json
import re
from pathlib import Path

import pytest

import siftloop
from tests.support.project import make_project


def test_failures_are_shown_and_kept_but_held_out_ones_only_on_request(tmp_path, command):
    make_project(tmp_path, rows=8, files={"agent/skill.txt": "0"})
    result = siftloop.evaluate(out="kept")
    assert sorted((task.held_out, task.answer) for task in result.tasks)[3:5] == [
        (False, "no idea"),
        (True, None),
    ]
    hidden = next(task.id for task in result.tasks if task.held_out)
    assert command("export", "kept", "--trials", "trials.csv").returncode == 0
    assert len(rows := (tmp_path / "trials.csv").read_text().splitlines()) == 5 and hidden not in "".join(
        rows
    )
    assert "== Failures ==" in command("show", "kept", "c0").stdout
    assert command("report", "kept").returncode == 0
    assert siftloop.open_run("kept").conclusion == "Score 0.0000 on 8 of 8 tasks."
    for flags, shown in (((), 4), (("--show-held-out",), 8)):
        assert len(re.findall(r"Answered +no idea\n +Expected +\d", command("eval", *flags).stdout)) == shown
    assert command("status", "kept").stdout.startswith("An evaluation, finished. Score 0.0000")
    again = command("eval", "--out", "kept")
    assert again.returncode == command("resume", "kept").returncode == 2
    assert "already holds an evaluation" in again.stderr and "siftloop resume" not in again.stderr


def test_a_crash_does_not_quote_a_held_out_task(tmp_path):
    crash = 'read -r task; [ "$task" = "${task#*3}" ] || exit 0; echo "Cannot parse $task" >&2; exit 1'
    make_project(tmp_path, rows=8, files={"agent/main.sh": crash})
    tasks = [task for task in siftloop.evaluate().tasks if task.note]
    assert {task.note for task in tasks if task.held_out} == {"It crashed."}
    assert all("Cannot parse" in task.note for task in tasks if not task.held_out)
    asked = siftloop.evaluate(show_held_out=True).tasks
    assert sum("Cannot parse" in (task.note or "") for task in asked) == len(tasks)


def test_work_that_lies_in_files_is_not_called_no_answer(command):
    example = Path(__file__).parents[2] / "examples/benchmark"
    printed = command("eval", example, "--show-held-out").stdout
    assert "It left: " in printed and "Answered" not in printed


def test_a_limit_takes_search_tasks_first(tmp_path, command):
    make_project(tmp_path, rows=8)
    for limit, held_out in ((3, 0), (5, 1), (99, 4)):
        tasks = json.loads(command("eval", "--limit", limit, "--json").stdout)["tasks"]
        assert (len(tasks), sum(task["held_out"] for task in tasks)) == (min(limit, 8), held_out)
    with pytest.raises(siftloop.InputError, match="from 1 up"):
        siftloop.evaluate(limit=0)


def test_the_references_can_be_kept_too(tmp_path, command):
    make_project(tmp_path, rows=2)
    assert siftloop.evaluate(reference=True, out="kept").score == 1
    assert command("report", "kept").returncode == command("show", "kept", "c0").returncode == 0


def test_a_failure_with_nothing_to_show_is_still_listed(tmp_path, command):
    files = {"agent/main.sh": "true", "grade.sh": "echo 0", "tasks.csv": "id,input\na,1+1\n"}
    make_project(tmp_path, tasks={"grader": "command", "command": ["sh", "grade.sh"]}, files=files)
    assert command("eval").stdout.split()[:4] == ["0", "a", "Score", "0.0000"]


def test_where_no_task_can_be_graded_each_has_its_reason(tmp_path):
    benchmark = """
from siftloop import Readiness, Task
class Absent:
    def __init__(self, config): pass
    def load(self, path): return [Task(id="a", instruction="1+1")]
    async def prepare(self, tasks, sandbox): return Readiness({"a": "It needs cargo."})
    pose = solve = grade = prepare
"""
    files = {"absent.py": benchmark, "agent/requirements.txt": ""}
    make_project(tmp_path, tasks={"benchmark": "absent:Absent"}, files=files)
    assert [(task.score, task.error) for task in siftloop.evaluate().tasks] == [(None, "It needs cargo.")]


@pytest.mark.parametrize(("scores", "shown"), [((0.5, 1), [True, False]), ((0.5, 7), [True, True])])
def test_an_answer_is_shown_where_it_could_have_scored_more(tmp_path, scores, shown):
    rows = "".join(f"t{n},{score},x\n" for n, score in enumerate(scores))
    files = {"tasks.csv": f"id,input,expected\n{rows}", "agent/main.sh": "cat"}
    files["grade.py"] = "def score(given): return float(given['input'])"
    make_project(tmp_path, files=files, tasks={"grader": "python", "function": "grade:score"})
    tasks = siftloop.evaluate(show_held_out=True).tasks
    assert [(task.score, task.answer is not None) for task in tasks] == list(zip(scores, shown, strict=True))
