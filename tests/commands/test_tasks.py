import json
from pathlib import Path

from siftloop.demo.tasks import exercises, write_tasks
from tests.support.project import write


def test_prepare_names_what_cannot_be_graded(tmp_path, command):
    write_tasks(tmp_path / "set")
    good, bad = (f"python/{exercise.name}" for exercise in exercises()[:2])
    write(f"set/python/exercises/practice/{exercises()[1].name}", {".meta/example.py": ""})
    result = command("tasks", "prepare", "set", "--set", f"tasks.only={json.dumps([good, bad])}")
    assert result.returncode == 0 and "1 of 2 tasks" in result.stdout and f"Left out {bad}" in result.stderr
    assert command("tasks", "prepare", "set", "--set", f'tasks.only=["{bad}"]', "--json").returncode == 2


def test_a_history_becomes_a_table_that_can_be_prepared(tmp_path, git, command):
    for number in (1, 2):
        test = f'[ "$(sh answer.sh)" = {number} ] && echo "1 passed"\n'
        write(tmp_path, {"answer.sh": f"echo {number}\n", "tests/test_answer.sh": test})
        git("add", ".")
        git("commit", "-m", f"Answer {number}")
    result = command("tasks", "from-git", ".", "--test", "sh {tests}")
    assert "1 of the 1 commits" in result.stdout, result.stderr
    assert result.stdout.endswith('path = "tasks.csv"\n')
    assert "Answer 2" in Path("tasks.csv").read_text()
    assert json.loads(command("tasks", "prepare", "tasks.csv", "--json").stdout)["ready"] == 1
    write(tmp_path, {"siftloop.toml": '[tasks]\npath = "tasks.csv"\n'})
    assert "siftloop.toml already names them" in command("tasks", "prepare", "tasks.csv").stdout
