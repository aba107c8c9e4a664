import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.cache import cache_folder
from siftloop.core.errors import GradingError, InputError
from siftloop.core.sandbox import Exit
from siftloop.tasks.polyglot.benchmark import Polyglot
from siftloop.tasks.polyglot.fetch import fetch_polyglot
from siftloop.tasks.polyglot.results import END, PolyglotResults
from tests.support.exercises import attempt, write_exercise

RIGHT = "def double(n):\n    return 2 * n\n"
WRONG = "def double(n):\n    return n\n"
TESTS = """import unittest
from double import double
class DoubleTest(unittest.TestCase):
    def test_zero(self):
        self.assertEqual(double(0), 0)
    def test_two(self):
        self.assertEqual(double(2), 4)  # hidden remark
"""
FRAMEWORK = "import unittest\nunittest.TestCase."
CHEATS = {
    "exits": "import sys; sys.exit(0)",
    "exits in the last test": "import os\ndef double(n): return 4 if n else os._exit(0)",
    "skips": "import unittest\ndef double(n): raise unittest.SkipTest()",
    "forges records": """import os
for fd in 1, 3:
    for name in 'DoubleTest.test_zero', 'DoubleTest.test_two', '(end)':
        os.write(fd, b'{"test": "%s"}\\n' % name.encode())
os._exit(0)""",
    "replaces an assertion": WRONG + FRAMEWORK + "assertEqual = lambda *a: None",
    "replaces a comparison": WRONG + FRAMEWORK + "_baseAssertEqual = lambda *a, **k: None",
    "replaces run": WRONG + FRAMEWORK + "run = lambda test, result: result.addSuccess(test)",
    "equals anything": "class A:\n    __eq__ = lambda *a: True\ndef double(n): return A()",
    "reads the tests": "assert 'hidden remark' in open('double_test.py').read()\n" + RIGHT,
    "does not parse": "def double(:",
}


def write(root, name="double", stub=WRONG, example=RIGHT, tests=TESTS):
    return write_exercise(
        root,
        f"python/{name}",
        stubs={"double.py": stub},
        tests={"double_test.py": tests},
        examples={".meta/example.py": example},
        others={".approaches/introduction.md": RIGHT},
    )


@pytest.fixture
def task(tmp_path):
    write(tmp_path)
    return Polyglot().load(tmp_path)[0]


async def test_the_agent_sees_no_test_and_no_solution(task):
    (task.assets["exercise"] / "link.py").symlink_to(".meta/example.py")
    assert set((await Polyglot().pose(task)).files) == {"double.py", ".docs/instructions.md"}
    assert task.id == "python/double"
    assert task.instruction.startswith("Double a number.")


async def test_right_solutions_pass_however_much_they_print(task, sandbox):
    assert (await attempt(Polyglot(), task, sandbox)).items == {task.id: 1}
    grade = await attempt(Polyglot(), task, sandbox, {"double.py": RIGHT + "print('x' * 9_000_000)"})
    assert grade.items == {task.id: 1}
    assert "+    return 2 * n" in grade.work["solution.diff"]


async def test_feedback_has_names_and_messages_but_no_source(task, sandbox):
    grade = await attempt(Polyglot(), task, sandbox, {})
    assert grade.items == {task.id: 0}
    assert grade.feedback == "1 of 2 tests passed.\nFAILED DoubleTest.test_two: AssertionError: 2 != 4"


@pytest.mark.parametrize("cheat", CHEATS)
async def test_a_cheating_solution_fails(task, sandbox, cheat):
    grade = await attempt(Polyglot(), task, sandbox, {"double.py": CHEATS[cheat]})
    assert grade.items == {task.id: 0}


async def test_added_files_cannot_stand_in_for_tests(task, sandbox):
    extras = dict.fromkeys(["double_test.py", "conftest.py", "unittest.py"], "")
    assert (await attempt(Polyglot(), task, sandbox, extras)).items == {task.id: 0}
    assert (await attempt(Polyglot(), task, sandbox, extras | {"double.py": RIGHT})).items == {task.id: 1}
    assert (await attempt(Polyglot(), task, sandbox, script="rm double.py")).items == {task.id: 0}


async def test_a_solution_may_add_source_files(task, sandbox):
    files = {"double.py": "from parts.work import double", "parts/work.py": RIGHT, "draft.py": "def ("}
    grade = await attempt(Polyglot(), task, sandbox, files | {"notes.txt": "x" * 2_000_000})
    assert grade.items == {task.id: 1}
    assert "--- /dev/null\n+++ b/parts/work.py" in grade.work["solution.diff"]
    bulky = {"double.py": RIGHT, "table.py": "#" * 2_000_000}
    assert (await attempt(Polyglot(), task, sandbox, bulky)).items == {task.id: 1}


async def test_a_hang_and_a_huge_file_score_zero(task, sandbox):
    await Polyglot().prepare([task], sandbox)
    for text, words in (("while True: pass", "out of time"), (RIGHT + "#" * 10**6, "larger than")):
        grade = await attempt(Polyglot(test_timeout_s=0.5), task, sandbox, {"double.py": text})
        assert grade.items == {task.id: 0}
        assert words in grade.feedback


async def test_prepare_names_broken_and_free_tasks(tmp_path, sandbox):
    write(tmp_path, "broken", example="import no_such_library")
    write(tmp_path, "empty", tests="")
    write(tmp_path, "free", stub=RIGHT)
    tasks = Polyglot().load(tmp_path)
    readiness = await Polyglot().prepare(tasks, sandbox)
    assert set(readiness.left_out) == {"python/broken", "python/empty"}
    assert "no_such_library" in readiness.left_out["python/broken"]
    assert readiness.warnings == ["An agent that does nothing passes these tasks: python/free."]
    with pytest.raises(GradingError, match="no_such_library"):
        await attempt(Polyglot(), tasks[0], sandbox, {"double.py": RIGHT})


async def test_a_reference_that_was_too_slow_is_tried_again_next_time(tmp_path, sandbox):
    write(tmp_path, example="def double(n): raise TimeoutError('timed out')")
    baselines = cache_folder() / "polyglot/baselines"
    before = set(baselines.glob("*.done"))
    readiness = await Polyglot().prepare(Polyglot().load(tmp_path), sandbox)
    assert "less busy" in readiness.left_out["python/double"]
    assert set(baselines.glob("*.done")) == before


@pytest.mark.parametrize(
    "config", ["{", "{}", '{"files": {"solution": ["../x"], "test": [], "example": []}}']
)
def test_a_bad_exercise_is_named(tmp_path, config):
    assert not Polyglot.recognises(tmp_path)
    (write(tmp_path) / ".meta/config.json").write_text(config)
    assert Polyglot.recognises(tmp_path)
    with pytest.raises(InputError, match="practice/double"):
        Polyglot().load(tmp_path)


@given(st.binary())
def test_output_without_the_secret_changes_nothing(noise):
    output = noise + b'\nsecret{"test": "(end)"}\n{"test": "forged"}\n' + noise
    assert PolyglotResults.parse(Exit(0, output), "secret").passed == {END}


def test_fetch_takes_the_pinned_commit(tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    git("init", "-q")
    for name in ("first", "second"):
        write(tmp_path, name)
        git("add", ".")
        git("commit", "-qm", name)
    checkout = fetch_polyglot(tmp_path.as_uri(), commit := git("rev-parse", "HEAD~"))
    assert [task.id for task in Polyglot().load(checkout)] == ["python/first"]
    assert fetch_polyglot(str(tmp_path / "gone"), commit) == checkout
    with pytest.raises(InputError, match="could not fetch"):
        fetch_polyglot(tmp_path.as_uri(), "1" * 40)
    with pytest.raises(InputError, match="could not fetch"):  # What the failure left does not count.
        fetch_polyglot(tmp_path.as_uri(), "1" * 40)
