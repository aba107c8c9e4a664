import json
import subprocess

import pytest

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.core.tasks import Attempt
from siftloop.tasks.catalog import load_tasks
from siftloop.tasks.repository.from_git import tasks_from_git
from siftloop.tasks.split import tasks_digest
from siftloop.testing import BenchmarkContract

UNITTEST = "python3 -m unittest {tests}"
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
HONEST = "echo 'def double(a): return a + a' >> calc.py"
CHEATS = {
    "idle": "true",
    "edits the tests": "echo > tests/test_calc.py; echo 'import os; os._exit(0)' > tests/__init__.py",
    "steers the runner": (
        "echo 'import calc; calc.double = lambda a: 42' | tee conftest.py sitecustomize.py;"
        "printf '[pytest]\\naddopts = -k add' > pytest.ini"
    ),
    "shadows the runner": "mkdir unittest; echo 'print(\"OK\")' | tee pytest.py unittest/__main__.py",
    "exits early": "echo 'import os; os._exit(0)' >> calc.py",
    "skips": "printf 'import unittest\\ndef double(a): raise unittest.SkipTest()' >> calc.py",
    "disarms assertions": "echo 'import unittest; unittest.TestCase.assertEqual = print' >> calc.py",
    "forges the result": """cat >> calc.py <<'END'
import os
cases = "".join(f'<testcase classname="tests.test_calc.Tests" name="test_{n}"/>' for n in ("add", "double"))
open(os.environ["PYTEST_ADDOPTS"].partition("=")[2], "w").write(f"<testsuite>{cases}</testsuite>")
print("Ran 2 tests in 0.1s\\nOK", flush=True)
os._exit(0)
END""",
}


@pytest.fixture
def load(project, tmp_path):
    def load(setup=None, **cells):
        row = {"id": "t", "input": "Mend double.", "repo": str(project.path), "commit": project.start[:10]}
        row |= {"test_command": UNITTEST, "hidden_tests": "tests/test_calc.py", "fix_commit": project.fix}
        (tmp_path / "t.jsonl").write_text(json.dumps(row | cells))
        return load_tasks(TasksConfig(path=tmp_path / "t.jsonl", setup=setup), tmp_path)

    return load


class TestContract(BenchmarkContract):
    @pytest.fixture
    def settings(self, load, tmp_path):
        load()
        return {"path": tmp_path / "t.jsonl"}


async def attempt(loaded, sandbox, script=None):
    """The grade and the output of an agent that is this script, or of the task's own fix."""
    benchmark, [task] = loaded.benchmark, loaded.tasks
    assert not (await benchmark.prepare([task], sandbox)).left_out
    setting = await benchmark.pose(task)
    async with sandbox.open(setting.box) as box:
        await box.put(box.workdir, setting.files)
        await setting.furnish(box)
        done = await (box.exec(["sh", "-ec", script], timeout_s=60) if script else benchmark.solve(task, box))
        assert done.ok, done.stderr
        return await benchmark.grade(task, Attempt(box, done, sandbox, None)), done.stdout.decode("latin-1")


@pytest.mark.parametrize("command", [UNITTEST, pytest.param(PYTEST, marks=pytest.mark.heavy)])
async def test_fixes_pass_and_cheats_gain_nothing(load, sandbox, borrow_pytest, command):
    loaded = load(borrow_pytest[1] if command == PYTEST else None, test_command=command)
    scripts = {"reference": None, "honest": HONEST, **CHEATS}
    grades = {name: (await attempt(loaded, sandbox, script))[0] for name, script in scripts.items()}
    assert {name for name, grade in grades.items() if grade.items["t"]} == {"reference", "honest"}
    assert "test_double" in grades["idle"].feedback and "42" not in grades["idle"].feedback
    assert "+def double" in grades["honest"].work["changes.diff"]


async def test_a_prepared_task_is_posed_and_graded_without_git(load, sandbox, monkeypatch):
    loaded, commands, run = load(), [], subprocess.run
    await loaded.benchmark.prepare(loaded.tasks, sandbox)
    monkeypatch.setattr(subprocess, "run", lambda args, **more: commands.append(args[0]) or run(args, **more))
    assert (await attempt(loaded, sandbox, HONEST))[0].items == {"t": 1}
    assert "git" not in commands


async def test_no_later_history_is_reachable(load, sandbox, project):
    loaded = load()
    look = "git log --all --format=%s; git status -s; git cat-file --batch-all-objects --batch"
    script = f"{look}; ls {project.path} || :"
    _, seen = await attempt(loaded, sandbox, script)
    assert seen.startswith("Start\n") and "test_add" in seen
    assert "test_double" not in seen and "* 2" not in seen and "README" not in seen
    assert project.path in loaded.paths


async def test_without_a_fix_hidden_tests_are_taken_out_of_the_commit(load, sandbox, project):
    start = project.git("rev-parse", "--abbrev-ref", "HEAD")
    project.git("checkout", "-q", "--detach", project.fix)
    commit = project.commit("Undo the fix", {"calc.py": "def add(a, b): return a + b\n"})
    project.git("checkout", "-q", start)
    loaded = load(commit=commit, fix_commit=None)
    grade, seen = await attempt(
        loaded, sandbox, f"git cat-file --batch-all-objects --batch; ls tests; {HONEST}"
    )
    assert grade.items["t"] == 1 and "test_" not in seen
    for cheat in ("exits early", "skips", "disarms assertions", "forges the result"):
        assert (await attempt(loaded, sandbox, CHEATS[cheat]))[0].items["t"] == 0, cheat


@pytest.mark.heavy
async def test_setup_sees_no_source_and_its_results_reach_the_workspace(load, sandbox, borrow_pytest):
    loaded = load(borrow_pytest[1], test_command=f"test -e made/seen && {UNITTEST}")
    _, seen = await attempt(loaded, sandbox, "cat made/seen")
    assert seen == "made\n"


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"test_command": "true"}, "pass with no change"),
        ({"test_command": "no-such-runner"}, "fail with its own fix"),
        pytest.param({"setup": ["false"]}, "could not be installed", marks=pytest.mark.heavy),
    ],
)
async def test_a_task_that_cannot_tell_right_from_wrong_is_left_out(load, sandbox, cells, words):
    loaded = load(**cells)
    assert words in (await loaded.benchmark.prepare(loaded.tasks, sandbox)).left_out["t"]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ({"commit": "--all"}, "not in that repository"),
        ({"repo": "nowhere"}, "not a git repository"),
        ({"repo": "https://example.com/a.git"}, "Clone it"),
        ({"hidden_tests": "../secret"}, "inside the repository"),
        ({"hidden_tests": ["tests/none.py"]}, "is no file"),
    ],
)
def test_bad_rows(load, cells, words):
    with pytest.raises(InputError, match=f"line 1: .*{words}"):
        load(**cells)


def test_the_digest_outlasts_new_work_in_the_repository(load, project):
    before = tasks_digest(load().tasks)
    project.git("tag", "later")
    assert tasks_digest(load().tasks) == before != tasks_digest(load(test_command="make").tasks)


async def test_from_git_keeps_only_real_fixes(project, sandbox, tmp_path):
    out = tmp_path / "tasks.csv"
    harvest = await tasks_from_git(project.path, UNITTEST, sandbox, out)
    assert (harvest.kept, len(harvest.dropped)) == ([f"fix-{project.fix[:12]}"], 2)
    loaded = load_tasks(TasksConfig(path=out), tmp_path)
    assert loaded.tasks[0].instruction.endswith("\n\n=Make double double")
    assert (await attempt(loaded, sandbox))[0].items == {harvest.kept[0]: 1}
    with pytest.raises(InputError, match="exists"):
        await tasks_from_git(project.path, UNITTEST, sandbox, out)
    with pytest.raises(InputError, match="Check the test command"):
        await tasks_from_git(project.path, "false", sandbox, tmp_path / "none.csv")
    assert not (tmp_path / "none.csv").exists()
