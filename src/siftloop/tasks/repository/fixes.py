"""Which files of an agent's folder hold the fixes or the hidden tests of repository tasks."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from siftloop.core.sandbox import Files
from siftloop.core.tasks import Task
from siftloop.tasks.repository.history import GitHistory, patterns

_INSTRUCTIONS = patterns("AGENTS*.md CLAUDE*.md GEMINI.md .claude/ .codex/ .gemini/ .agents/ .gitignore")
"""What a coding agent is told, which is the agent itself where its folder is the repository."""
_SHORTEST_TELLING_LINE, _FEWEST_LINES = 20, 3
_NOT_TELLING = re.compile(rb"import |from \S+ import |#include |use |if __name__ ")


def revealing_files(tasks: Sequence[Task], files: Files, folder: Path) -> set[str]:
    holders: dict[bytes, list[str]] = {}
    for name, file in files.items():
        for line in _telling(file.data.splitlines()):
            holders.setdefault(line, []).append(name)
    found = set()
    for root, path, added in _changes(tasks, folder):
        if folder.is_relative_to(root) and (root / path).is_relative_to(folder):
            found.add((root / path).relative_to(folder).as_posix())
        # A copy elsewhere, or code that has moved since.
        for name, count in Counter(name for line in added for name in holders.get(line, ())).items():
            is_namesake = PurePosixPath(name).name == PurePosixPath(path).name
            if 2 * count > len(added) and (is_namesake or count >= _FEWEST_LINES):
                found.add(name)
    return {name for name in found if name in files and not _INSTRUCTIONS.match_file(name)}


def _changes(tasks: Sequence[Task], folder: Path) -> Iterator[tuple[Path, str, set[bytes]]]:
    """Each file that a fix changes or a task hides: its repository's folder, its path and its new lines."""
    for task in tasks:
        history, fix = GitHistory(task.assets["git"]), task.data["fix_commit"]
        root = history.git_folder.parent
        yield from ((root, name, set()) for name in task.data["hidden_tests"])
        if not (fix or folder == root):
            continue
        # With no fix named, any later change may be it.
        span = (task.data["commit"], fix or "HEAD")
        diff = history.git(
            "-c", "core.quotePath=false", "diff-tree", "-r", "-U0", "--no-renames", *span, "--"
        )
        for part in re.split(rb"(?m)^diff --git .*\n", diff)[1:]:
            if named := re.search(rb"(?m)^\+\+\+ b/(.*?)\t?$", part):
                lines = part[named.end() :].splitlines()
                added, removed = (_telling([x[1:] for x in lines if x[:1] == mark]) for mark in (b"+", b"-"))
                yield root, named[1].decode(errors="surrogateescape"), added - removed


def _telling(lines: list[bytes]) -> set[bytes]:
    stripped = (line.strip() for line in lines)
    return {line for line in stripped if len(line) >= _SHORTEST_TELLING_LINE and not _NOT_TELLING.match(line)}
