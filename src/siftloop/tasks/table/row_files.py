"""The files that a row names, such as a picture, which the agent finds in its workspace."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from siftloop.core.config import Columns
from siftloop.core.files import read_file
from siftloop.core.sandbox import Files
from siftloop.core.tasks import SHARED, Task
from siftloop.tasks.row_tasks import input_columns
from siftloop.tasks.rows import Row

MOST_FILE_MB = 200
WORKSPACE = "workspace/"
"""The prefix of such an asset."""


def files_of(rows: Sequence[Row], columns: Columns, guess: bool) -> list[dict[str, Path]]:
    """Each row's assets. Without `columns.files`, an input column counts if every row of it names a file."""
    folder = rows[0].path.parent if rows else Path()
    if columns.files:
        named, prefix = [columns.files] if isinstance(columns.files, str) else columns.files, WORKSPACE
    else:
        inputs = input_columns(columns) if guess else []
        named = [name for name in inputs if all(_is_file(folder, row.text(name)) for row in rows)]
        prefix = SHARED + WORKSPACE  # The agent's own folder may hold them too.
    return [
        {
            prefix + name: _checked(row, folder, name)
            for column in named
            for name in _names(row, folder, column)
        }
        for row in rows
    ]


def workspace_of(task: Task) -> Files:
    named = ((name.removeprefix(SHARED), path) for name, path in task.assets.items())
    return {
        name.removeprefix(WORKSPACE): read_file(path) for name, path in named if name.startswith(WORKSPACE)
    }


def _names(row: Row, folder: Path, column: str) -> list[str]:
    value, text = row.value(column), row.text(column)
    if not isinstance(value, list):
        value = [text] if _is_file(folder, text) else re.split(r"[;,\n]", text)
    return [_spelt(str(name)) for name in value if name and str(name).strip()]


def _spelt(name: str) -> str:
    return PurePosixPath(name.strip().replace("\\", "/").removeprefix("file://")).as_posix()


def _is_file(folder: Path, text: str) -> bool:
    return bool(re.fullmatch(r".{1,500}\.\w{1,8}", text.strip())) and not _problem(folder, _spelt(text))


def _problem(folder: Path, name: str) -> str | None:
    from siftloop.store.source import is_source

    if re.match(r"/|[A-Za-z]:/|\w+:/", name) or ".." in name.split("/") or not name.isprintable():
        return "is not a path below the table's folder. Move the file there, and name it from that folder."
    if not os.path.isfile(folder / name):  # noqa: PTH113  Path's raises on a long name.
        return f"is no file in {folder}. Correct the path, which starts at the table's folder."
    if not is_source(name):
        return "is named like a secret, which no agent may get. Rename it."
    return None


def _checked(row: Row, folder: Path, name: str) -> Path:
    if problem := _problem(folder, name):
        raise row.error(f"{name[:200]!r} {problem}")
    path = (folder / name).resolve()
    if not path.is_relative_to(folder) or path == row.path:
        raise row.error(f"{name!r} is the table, or a link out of its folder. Put a copy of the file there.")
    if path.stat().st_size > MOST_FILE_MB * 2**20:
        raise row.error(f"{name!r} is larger than the limit of {MOST_FILE_MB} MB. Use a smaller file.")
    return path
