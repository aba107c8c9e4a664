"""Ordinary projects: with a build, with a shell script for a test, and as the agent's own folder."""

import pytest

import siftloop
from siftloop.core.errors import InputError
from siftloop.tasks.repository.from_git import tasks_from_git
from tests.repository.conftest import BROKEN, DOUBLE, SUITE, Project
from tests.support.project import write

UNITTEST = "python3 -m unittest {tests}"
BACKEND = """\
import zipfile

def build_editable(folder, *_, **__):
    open("_made.py", "w").write("VERSION = '1'")
    with zipfile.ZipFile(f"{folder}/calc-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("calc-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: calc\\nVersion: 1\\n")
        wheel.writestr("calc-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
        wheel.writestr("calc-1.dist-info/entry_points.txt", "[console_scripts]\\ncalc = calc:main\\n")
        wheel.writestr("calc-1.dist-info/RECORD", "")
    return "calc-1-py3-none-any.whl"
"""
BUILT = "import _made, importlib.metadata\nimportlib.metadata.version('calc')\ndef main(): pass\n"


def score(folder, script, agent="agent"):
    write(folder, {"agent/main.sh": ""})
    tables = {"agent": {"path": str(folder / agent), "command": ["sh", "-ec", script]}}
    return siftloop.evaluate(tables | {"tasks": {"path": str(folder / "tasks.csv")}})


@pytest.mark.heavy
async def test_what_the_build_generates_is_there_for_the_agent_and_the_tests(tmp_path, sandbox):
    project = Project(tmp_path / "calc")
    toml = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
    files = {"pyproject.toml": toml, "backend.py": BACKEND, "calc.py": BUILT + BROKEN, "test_calc.py": SUITE}
    project.commit("Start", files)
    project.commit("Double", {"calc.py": f"{BUILT}{BROKEN[:-1]} * 2\n", "test_calc.py": SUITE + DOUBLE})
    assert (await tasks_from_git(project.path, UNITTEST, sandbox, tmp_path / "tasks.csv")).kept
    script = (
        "calc; test -z \"$(git status -s | grep -v pycache)\"; echo 'def double(a): return a + a' >> calc.py"
    )
    assert score(tmp_path, script).score == 1


async def test_from_git_stops_on_a_repeated_error_and_prints_no_colours(tmp_path, sandbox, monkeypatch):
    project, said = Project(tmp_path / "calc"), []
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    for number in range(6):
        project.commit("Change", {"calc.sh": str(number), "tests/a.sh": str(number)})
    command = r"printf '\033[31mE   ImportError: no module\033[0m\n'; false"
    with pytest.raises(InputError, match=r"None of the 3 commits.*'ImportError: no module'"):
        await tasks_from_git(project.path, command, sandbox, tmp_path / "tasks.csv", progress=said.append)
    assert "Stopped" in said[-1] and "[31m" not in "".join(said)


async def test_code_that_ends_a_silent_shell_test_early_gains_nothing(tmp_path, sandbox):
    project = Project(tmp_path / "calc")
    project.commit("Start", {"calc.sh": "n=1"})
    project.commit("Two", {"calc.sh": "n=2", "tests/a.sh": ". ./calc.sh; [ $n = 2 ]"})
    await tasks_from_git(project.path, "sh {tests}", sandbox, tmp_path / "tasks.csv")
    assert [score(tmp_path, f"echo '{code}' > calc.sh").score for code in ("n=2", "exit 0")] == [1, 0]


@pytest.mark.parametrize("agent", ["calc", "agent"], ids=["the repository", "a copy"])
async def test_an_agent_that_holds_the_fix_does_not_get_it(tmp_path, sandbox, agent):
    project, fixed = Project(tmp_path / "calc"), BROKEN.replace("return a\n", "return sum([a, a]) + 0 * a\n")
    project.commit("Start", {"calc.py": BROKEN, "test_calc.py": SUITE, "AGENTS.md": "Be brief."})
    project.commit("Double", {"calc.py": fixed, "test_calc.py": SUITE + DOUBLE, "AGENTS.md": "Be quick."})
    write(tmp_path, {"agent/calc.py": fixed, "agent/AGENTS.md": ""})
    await tasks_from_git(project.path, UNITTEST, sandbox, tmp_path / "tasks.csv")
    result = score(tmp_path, "test -e {agent}/AGENTS.md; cp {agent}/calc.py . || true", agent)
    assert (result.score, result.tasks[0].note) == (0, None) and "calc.py" in result.warnings[0]
