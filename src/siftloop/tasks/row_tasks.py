"""What every kind of task table shares: a row's instruction, id and group."""

import json
import unicodedata
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from siftloop.core.cache import digest
from siftloop.core.config import Columns
from siftloop.core.tasks import Task
from siftloop.tasks.rows import Row, column_key

_ENCODER = json.JSONEncoder(ensure_ascii=False)
COLUMNS_ADVICE = "The header must name the columns; map other names with tasks.columns."


def input_columns(columns: Columns) -> list[str]:
    return [columns.input] if isinstance(columns.input, str) else columns.input


def _file_and_user_columns(columns: Columns) -> list[str]:
    files = [columns.files] if isinstance(columns.files, str) else columns.files or []
    return [*files, *filter(None, [columns.user])]


def distinguishing_columns(columns: Columns) -> list[str]:
    """All that make a row the task that it is."""
    return [*input_columns(columns), *_file_and_user_columns(columns)]


def required_columns(columns: Columns) -> list[str]:
    return [
        *distinguishing_columns(columns),
        *filter(None, [columns.id, columns.group or None, columns.slice]),
    ]


def input_is_json(row: Row, columns: Columns) -> bool:
    if not isinstance(columns.input, str):
        return True
    return isinstance(row.get(columns.input), dict | list) or bool(row.messages(columns.input))


def slice_of(row: Row, columns: Columns) -> str | None:
    return " ".join(row.text(columns.slice).split())[:200] or None if columns.slice else None


def instruction_of(row: Row, columns: Columns) -> str:
    if isinstance(columns.input, str):
        return row.need(columns.input)
    if not any(row.text(name).strip() for name in columns.input):
        raise row.error("every input column is empty. Fill one in, or remove the row.")
    return _ENCODER.encode({name: row.get(name) for name in columns.input})


def group_of(row: Row, columns: Columns) -> str:
    """The same for rows whose inputs differ only in spacing or letter case."""
    texts = (unicodedata.normalize("NFKC", row.text(name)).casefold() for name in input_columns(columns))
    # One question about two pictures, or one greeting in two scenarios, is two tasks.
    others = (row.text(name) for name in _file_and_user_columns(columns))
    return digest(*(" ".join(text.split()) for text in texts), *others)


def with_ids(tasks: Sequence[Task], rows: Sequence[Row], columns: Columns) -> list[Task]:
    """Ids from the id column. Without one they come from the content, so that sorting rows changes none."""
    column = columns.id or "id"
    if not columns.id and not any(row.cells.get(column_key(column)) not in (None, "") for row in rows):
        return _numbered(tasks)
    lines: dict[str, int] = {}
    for row in rows:
        name = row.need(column).strip()
        if not name.isprintable() or len(name) > 200:
            raise row.error("the id is not one short line of text. Shorten it, or map tasks.columns.id.")
        if name in lines:
            raise row.error(f"the id {name!r} is on line {lines[name]} too. Give each row its own.")
        lines[name] = row.line
    return [replace(task, id=name) for task, name in zip(tasks, lines, strict=True)]


def _numbered(tasks: Sequence[Task]) -> list[Task]:
    """Each task arrives with a hash as its id. Those that share one are told apart by the rest."""

    def content(task: Task) -> tuple[str, ...]:
        return task.instruction, task.expected or "", str(task.data)

    named, seen = list(tasks), Counter[str]()
    for index, task in sorted(enumerate(tasks), key=lambda pair: content(pair[1])):
        name = task.id[:10]
        seen[name] += 1
        named[index] = replace(task, id=f"row-{name}" + (f"-{seen[name]}" if seen[name] > 1 else ""))
    return named
