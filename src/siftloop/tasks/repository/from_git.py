"""Writing a task table from a repository's history."""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.core.sandbox import Sandbox
from siftloop.core.tasks import Task
from siftloop.tasks.repository.benchmark import Repository
from siftloop.tasks.repository.case import Source
from siftloop.tasks.repository.changes import TESTS
from siftloop.tasks.repository.history import GitHistory
from siftloop.tasks.repository.outcome import without_colours

MAX_CHANGED_FILES = 30
HOPELESS_AFTER = 25
"""Commits tried with none kept, after which the test command is taken to be wrong."""
SAME_ERROR_AT_FIRST, SAME_ERROR_LATER = 3, 8
"""Commits that fail alike before any is kept, or since the last that was. Older ones would too."""
_PROSE = re.compile(r"\.(md|rst|txt)$|^docs?/|^\.|(^|/)(AUTHORS|CHANGE|HISTORY|NEWS|README)[^/]*$")
_TRAILER = re.compile(r"^([\w-]+-by|Change-Id): .*\n?", re.MULTILINE | re.IGNORECASE)
_OPENING = "Change the repository in your working directory as follows. Hidden tests will check the result."


@dataclass(frozen=True, slots=True)
class MinedTasks:
    path: Path
    kept: list[str]
    dropped: dict[str, str]
    """Why each commit that was tried makes no task."""


async def tasks_from_git(
    repo: Path,
    test_command: str,
    sandbox: Sandbox,
    out: Path,
    *,
    limit: int = 50,
    max_commits: int = 2000,
    setup: list[str] | None = None,
    progress: Callable[[str], None] = lambda line: None,
) -> MinedTasks:
    """Try commits from the newest back, until `limit` are kept. `out` is a new .csv or .jsonl file."""
    _check(test_command, out, min(limit, max_commits))
    history = GitHistory.at(repo)
    if not history.find(["HEAD"], "commit"):
        raise InputError(f"{repo} has no commit on its current branch. Check out the branch to read.")
    benchmark = Repository(TasksConfig(path=out, setup=setup))
    candidates = _candidates(history, test_command, max_commits)
    kept: list[Task] = []
    dropped: dict[str, str] = {}
    errors = Counter[str]()
    while batch := list(islice(candidates, min(limit - len(kept), os.cpu_count() or 1))):
        left_out = (await benchmark.prepare(batch, sandbox)).left_out
        dropped |= {name: without_colours(reason) for name, reason in left_out.items()}
        for task in batch:
            if task.id not in dropped:
                kept.append(task)
                errors.clear()
            elif "pass with no change" not in dropped[task.id]:
                errors[re.sub(r"\d+", "", dropped[task.id])] += 1
            progress(f"{task.id}: {dropped.get(task.id, f'kept, {len(kept)} so far.')}")
        if not kept and len(dropped) >= HOPELESS_AFTER:
            break
        if (times := max(errors.values(), default=0)) >= (SAME_ERROR_LATER if kept else SAME_ERROR_AT_FIRST):
            progress(f"Stopped, since {times} commits failed with the same error.")
            break
    if not dropped and not kept:
        raise InputError(f"None of the last {max_commits} commits of {repo} changes both code and tests.")
    if not kept:
        name, reason = max(dropped.items(), key=lambda each: errors[re.sub(r"\d+", "", each[1])])
        raise InputError(
            f"None of the {len(dropped)} commits tried makes a task. Check the test command. {name}: {reason}"
        )
    _write(kept, repo, out)
    return MinedTasks(out, [task.id for task in kept], dropped)


def _check(test_command: str, out: Path, count: int) -> None:
    if not test_command.strip():
        raise InputError("The test command is empty. Give one, such as 'python -m pytest {tests}'.")
    if count < 1:
        raise InputError("The numbers of tasks and commits must be at least 1.")
    if out.suffix.lower() not in (".csv", ".jsonl"):
        raise InputError(f"{out} must end in .csv or .jsonl.")
    if out.exists():
        raise InputError(f"{out} exists. Name another file, or remove it.")
    if not (out.parent.is_dir() and os.access(out.parent, os.W_OK)):
        raise InputError(f"{out.parent} is not a folder that can be written. Name another place.")


def _candidates(history: GitHistory, test_command: str, max_commits: int) -> Iterator[Task]:
    """Commits of modest size that change both code and tests. Their messages are the instructions."""
    log = history.git(
        "rev-list", "--no-merges", "--min-parents=1", "--parents", f"-n{max_commits}", "HEAD", "--"
    )
    for commit, parent in map(str.split, log.decode().splitlines()):
        fields = (
            history.git("diff-tree", "-r", "-z", "--no-renames", parent, commit)
            .decode(errors="replace")
            .split("\0")
        )
        modes = {name: facts.split()[1] for facts, name in zip(fields[::2], fields[1::2], strict=False)}
        tests = set(TESTS.match_files(modes))
        hidden = sorted(name for name in tests if modes[name].startswith("100") and name.isprintable())
        if hidden and len(modes) <= MAX_CHANGED_FILES and not all(map(_PROSE.search, modes.keys() - tests)):
            message = history.git("log", "-1", "--format=%B", commit, "--").decode(errors="replace")
            yield Task(
                id=f"fix-{commit[:12]}",  # A bare hash can pass for a number in a spreadsheet.
                instruction=f"{_OPENING}\n\n{_TRAILER.sub('', message).strip()}",
                data=msgspec.to_builtins(Source(parent, test_command, hidden, commit)),
                assets={"git": history.git_folder},
            )


def _write(tasks: list[Task], repo: Path, out: Path) -> None:
    relative = os.path.relpath(repo.resolve(), out.parent.resolve())
    place = relative if relative.startswith(".") else f"./{relative}"
    rows = [{"id": task.id, "input": task.instruction, "repo": place, **task.data} for task in tasks]
    text = io.StringIO()
    if out.suffix.lower() == ".jsonl":
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    else:
        writer = csv.DictWriter(text, rows[0])
        writer.writeheader()
        writer.writerows(row | {"hidden_tests": json.dumps(row["hidden_tests"])} for row in rows)
    try:
        with out.open("x", encoding="utf-8", newline="") as file:
            file.write(text.getvalue())
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Run again; the tests are cached.") from None
