"""Reading a table whose rows name commits."""

import json
import re
from pathlib import Path, PurePosixPath

import msgspec

from siftloop.core.cache import digest
from siftloop.core.config import Columns
from siftloop.core.errors import InputError
from siftloop.core.tasks import Task
from siftloop.tasks import row_tasks
from siftloop.tasks.repository.case import Source
from siftloop.tasks.repository.history import GitHistory
from siftloop.tasks.rows import Row, read_rows


def read_tasks(path: Path, columns: Columns) -> list[Task]:
    required = [*row_tasks.required_columns(columns), "repo", "commit", "test_command", "hidden_tests"]
    rows = read_rows(path, required, row_tasks.COLUMNS_ADVICE)
    by_repository: dict[str, list[Row]] = {}
    for row in rows:
        by_repository.setdefault(row.need("repo"), []).append(row)
    tasks = [task for name, its in by_repository.items() for task in _tasks(name, its, columns)]
    return row_tasks.with_ids(tasks, [row for its in by_repository.values() for row in its], columns)


def _tasks(repo: str, rows: list[Row], columns: Columns) -> list[Task]:
    folder = rows[0].path.parent
    if re.match(r"\w+://|\w+@[\w.-]+:", repo):
        raise rows[0].error("'repo' is an address. Clone it, and give the clone's path from the table.")
    try:
        history = GitHistory.at(folder / Path(repo).expanduser())
    except (InputError, RuntimeError) as error:
        raise rows[0].error(str(error)) from None
    names = {row.text(column) for row in rows for column in ("commit", "fix_commit")}
    commits = history.find([f"{name}^{{commit}}" for name in names if name], "commit")
    sources = [_source(row, commits) for row in rows]
    held = history.find({name for source in sources for name in _hidden_objects(source)}, "blob")
    eras = history.eras({source.commit for source in sources})
    tasks = []
    for row, source in zip(rows, sources, strict=True):
        assets = {"git": history.git_folder}
        for name, held_as in zip(source.hidden_tests, _hidden_objects(source), strict=True):
            if held_as not in held:
                if not (folder / name).is_file():
                    where = "'fix_commit'" if source.fix_commit else "'commit'"
                    raise row.error(f"the hidden test {name!r} is no file in {where} or beside the table.")
                assets[f"tests/{name}"] = (folder / name).resolve()
        instruction = row_tasks.instruction_of(row, columns)
        tasks.append(
            Task(
                id=digest(source.commit, instruction),
                instruction=instruction,
                data=msgspec.to_builtins(source),
                assets=assets,
                group=row_tasks.group_of(row, columns),
                era=eras[source.commit],
                related=(row.text(columns.group),) if columns.group and row.text(columns.group) else (),
                slice=row_tasks.slice_of(row, columns),
            )
        )
    return tasks


def _hidden_objects(source: Source) -> list[str]:
    return [f"{source.fix_commit or source.commit}:{name}" for name in source.hidden_tests]


def _source(row: Row, commits: dict[str, str]) -> Source:
    def commit(column: str) -> str:
        if found := commits.get(f"{row.need(column)}^{{commit}}"):
            return found
        raise row.error(f"{column} {row.text(column)!r} is not in that repository. Correct it, or fetch it.")

    command = row.get("test_command")
    if isinstance(command, list) or re.match(r'\[\s*"', row.need("test_command")):
        raise row.error("'test_command' is a list. Write it as one line, as in a shell.")
    fix = commit("fix_commit") if row.text("fix_commit") else None
    return Source(commit("commit"), row.need("test_command"), _hidden_tests(row), fix)


def _hidden_tests(row: Row) -> list[str]:
    text = row.need("hidden_tests").strip()
    try:
        names = json.loads(text) if text.startswith("[") else re.findall(r"[^\s,;]+", text)
        paths = [PurePosixPath(name.replace("\\", "/")) for name in names]
    except (ValueError, AttributeError, RecursionError):
        paths = []
    if not paths or any(path.is_absolute() or {"..", ".git"} & set(path.parts) for path in paths):
        raise row.error("'hidden_tests' must list files inside the repository: a JSON array, or with spaces.")
    return sorted(set(map(str, paths)))
