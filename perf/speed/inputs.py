"""A project of each size, with a finished run that can be resumed."""

import subprocess
from functools import partial
from typing import NamedTuple

import siftloop
from siftloop.store.folder import RunFolder
from tests.support.big_run import write_run
from tests.support.project import OFFLINE_AGENT, make_project, write


class Size(NamedTuple):
    title: str
    candidates: int
    tasks: int
    trials: int
    modules: int
    """Of 300 lines each, in the agent."""

    @property
    def budget_usd(self):
        return self.trials / 10 + 10


SIZES = {
    "small": Size("Small", 5, 12, 50, 1),
    "usual": Size("Usual", 100, 225, 5_000, 40),
    "large": Size("Ten times", 1_000, 2_250, 50_000, 400),
}
_GRADER = """\
def score(given):
    return {"score": given["answer"].strip() == given["expected"], "brief": len(given["answer"]) < 5}
"""
_ENTRY = "def answer(text):\n    return sum(map(int, text.split('+')))\n"
_ONE_CHILD = {"strategy": "best-of-n", "best-of-n": {"tasks": 1000}, "max_proposals": 1}


def project(bench, name):
    """Written when it is first needed."""
    if not (folder := bench.folder / name).exists():
        _write_inputs(folder, SIZES[name], bench.provider)
    return folder


def modules(package, count):
    function = (
        "def rule_{0}_{1}(text):\n    found = [w for w in text.split() if w != '{1}']\n    return found\n"
    )
    return {
        f"{package}/rules_{module}.py": "".join(function.format(module, n) for n in range(100))
        for module in range(count)
    }


def _write_inputs(folder, size, provider):
    """The tasks, configuration and plan are real. The run's history is made up, since no model is at hand."""
    config = make_project(
        folder,
        provider,
        rows=size.tasks,
        search={"budget_usd": size.budget_usd, "strategy": "race", "workers": 8, "max_proposals": None},
        agent={"command": ["sh", "{agent}/main.sh", "{agent}"]},
        files={"agent/main.sh": OFFLINE_AGENT, "better/main.sh": OFFLINE_AGENT, "better/skill.txt": "9999"},
    )
    begun = siftloop.run(config, folder / "begun", watch=lambda engine: engine.interrupt())
    like = RunFolder(begun.path).state()
    write_run(folder / "run", candidates=size.candidates, tasks=size.tasks, trials=size.trials, like=like)
    _write_variants(folder, size, provider)
    _write_history(folder / "history", fixes=max(size.tasks // 75, 1))


def _write_variants(folder, size, provider):
    """Further kinds of project. Their trials are dearer, so they have a tenth of the tasks."""
    make = partial(make_project, rows=max(size.tasks // 10, 2))
    make(folder / "entry", agent={"command": None, "entry": "sums:answer"}, files={"agent/sums.py": _ENTRY})
    make(
        folder / "metrics", tasks={"grader": "python", "function": "grade:score"}, files={"grade.py": _GRADER}
    )
    make(
        folder / "conversation",
        agent={"command": ["echo", "2"]},
        tasks={"columns": {"user": "id"}, "max_turns": 3},
        models={"user": provider.model(max_output_tokens=20)},
    )
    for name, reuse in (("reused", True), ("paid", False)):
        make(folder / name, provider, search=_ONE_CHILD | {"reuse": reuse}, tasks={"holdout": 0})


def _write_history(folder, fixes):
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    folder.mkdir()
    subprocess.run([*git, "init", "-q"], check=True)
    for number in range(fixes + 1):
        test = f". ./limit.sh; [ $limit -ge {number} ]\n"
        write(folder, {"limit.sh": f"limit={number}\n", f"tests/test_{number}.sh": test})
        subprocess.run([*git, "add", "."], check=True)
        subprocess.run([*git, "commit", "-qm", f"Raise the limit to {number}"], check=True)
