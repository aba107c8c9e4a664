"""Every command has help with an example, and a user's mistake gets a sentence and status 2."""

import shlex
import subprocess
import sys

import pytest

from siftloop.cli.main import COMMANDS
from tests.support.project import make_project, write

ON_A_CONFIGURATION = ("check", "run", "eval", "compare --before agent --after other")
BAD_CONFIGURATIONS = (
    *(
        "missing.toml",
        "tasks.csv",
        "agent",
        "binary",
        "--set oops",
        "--set search.workers=0",
        "--budget lots",
    ),
    *("--budget=-1", "--budget nan", "--budget inf", "--set tasks.path=binary", "--set tasks.path=agent"),
    *("--set tasks.benchmark=os:getcwd", "--set tasks.benchmark=broken:Thing", "--set sandbox.kind=jail"),
    *("--set tasks.benchmark=hollow:Thing", "--set models.agent.name=unheard-of", "--set agent="),
)
ON_A_RUN = (
    "resume {}",
    "replay {} --out new",
    "status {}",
    "add {} other",
    "note {} advice",
    "show {} c0",
    "export {} new",
    "report {}",
    "view {}",
)
MISTAKES = (
    *(f"{name} {bad}" for name in ON_A_CONFIGURATION for bad in BAD_CONFIGURATIONS),
    *(
        line.format(bad)
        for line in ON_A_RUN
        for bad in ("missing", "agent", "tasks.csv", "damaged")
        if line.format(bad) != "view missing"
    ),  # That waits for a run to begin.
    *(
        "nothing",
        "init",
        "init tasks.csv",
        "init tasks.csv/a",
        "init new --base-url nowhere",
        "check --spend=-1",
    ),
    *("check --spend nan", "run --strategy best", "run --strategy broken:Thing", "run --out tasks.csv"),
    *(
        "eval --agent missing",
        "compare",
        "compare --before '' --after agent",
        "compare --before binary --after .",
    ),
    *("tasks", "tasks prepare poliglot", "tasks prepare binary", "tasks prepare agent", "tasks prepare ''"),
    *(
        "tasks from-git missing --test t --out t.csv",
        "tasks from-git . --test t",
        "tasks from-git . --test ''",
    ),
    *("tasks from-git . --test t --set search.seed=1", "demo --set oops", "simulate --world moon", "sia"),
    "sia validate missing",
)


@pytest.mark.parametrize("name", [*COMMANDS, "tasks prepare", "tasks from-git"])
def test_help_has_an_example(command, name):
    result = command(*name.split(), "--help")
    assert result.returncode == 0 and f"example:\n  siftloop {name}" in result.stdout


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_gets_a_sentence(tmp_path, command, line):
    make_project(tmp_path, rows=4)
    write(
        tmp_path, {"binary": b"\xff\0", "damaged/journal.sqlite": "no database" * 20, "other/main.sh": "true"}
    )
    write(tmp_path, {"broken.py": "undefined_name\n", "hollow.py": "class Thing: ...\n"})
    result = command(*shlex.split(line))
    assert result.returncode == 2 and "siftloop" in result.stderr and not result.stdout


def test_import_and_help_load_nothing_heavy():
    code = "import atexit, sys, siftloop.cli.main as m; atexit.register(lambda: print(*sys.modules)); "
    code += "m.main(['--help'])"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded.isdisjoint({"pydantic", "msgspec", "numpy", "aiohttp", "rich", "asyncio", "siftloop.core"})
