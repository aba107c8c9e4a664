"""Reading rows from CSV, TSV, JSON, Parquet or a spreadsheet, as people save them."""

import ast
import csv
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple
from warnings import catch_warnings

from siftloop.core.errors import InputError, suggest
from siftloop.core.text_file import read_text
from siftloop.tasks.stored_tables import PARQUET, SPREADSHEETS, parquet_records, sheets_as_csv

MAX_TABLE_MB = 200
MAX_ROWS = 200_000
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 30
_HEAD_CHARACTERS = 2**16
_TWICE = object()
_QUOTED = r"'(?:[^'\\]|\\.)*+'" + r'|"(?:[^"\\]|\\.)*+"'
_NUMPY_LIST = re.compile(rf"\[(?:(?:{_QUOTED})\s*)+\]")
_NO_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)


class MissingColumnError(InputError):
    column = ""


class Row(NamedTuple):
    path: Path
    line: int
    cells: dict[str, Any]
    """By `column_key`. CSV cells are trimmed text; JSON values stay as they are."""
    delimiter: str = ""
    header: Sequence[str] = ()
    """A flat table's column names as they are written."""

    def get(self, column: str) -> Any:
        """A cell, or the part of one that a path such as `answers.text` or `turns[0].content` names."""
        if type(text := self.cells.get(key := column_key(column))) is str:
            return text
        name, *steps = [column] if key in self.cells else _steps(column)
        value = self.cells.get(column_key(name))
        if value is _TWICE:
            raise InputError(f"{self.path} has more than one column {column!r}. Rename or remove one.")
        for step in steps:
            value = _inside(decoded(value), step)
        return value

    def value(self, column: str) -> Any:
        """As `get`, but a flat table's cell that spells a list or an object gives that."""
        return decoded(self.get(column)) if self.delimiter else self.get(column)

    def messages(self, column: str) -> list[dict[str, Any]]:
        """The cell's chat messages, or none if it holds something else."""
        value = self.value(column)
        is_chat = isinstance(value, list) and all(isinstance(each, dict) and "role" in each for each in value)
        return value if is_chat else []

    def text(self, column: str) -> str:
        """The cell as text: empty if it is missing, and JSON if it is no string."""
        value = self.get(column)
        if isinstance(value, str | None):
            return value or ""
        return json.dumps(value, ensure_ascii=False)

    def need(self, column: str) -> str:
        if not (text := self.text(column)).strip():
            raise self.error(f"{column!r} is empty. Fill it in, or remove the row.")
        return text

    def named(self) -> dict[str, Any]:
        """The cells that a name picks out."""
        return {key: value for key, value in self.cells.items() if key and value is not _TWICE}

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {problem}")


def decoded(value: Any) -> Any:
    """The list or object that a text spells, in JSON or as pandas writes it. Anything else stays."""
    if isinstance(value, str) and value[:1] + value[-1:] in ("[]", "{}"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        # NumPy writes ['a' 'b'], which Python would read as one text.
        spelt = f"[{','.join(re.findall(_QUOTED, value))}]" if _NUMPY_LIST.fullmatch(value) else value
        with suppress(*_NO_LITERAL), catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(spelt)))
    return value


def _steps(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path) or [path]


def _inside(value: Any, step: str) -> Any:
    if isinstance(value, dict):
        return value[step] if step in value else _by_key(value, value.values()).get(column_key(step))
    if not isinstance(value, list):
        return None
    if re.fullmatch(r"-?\d{1,9}", step):
        return value[int(step)] if -len(value) <= int(step) < len(value) else None
    return [found for each in value if (found := _inside(each, step)) is not None] or None


@lru_cache(maxsize=1024)
def column_key(name: str) -> str:
    """`Test command` and `test_command` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def read_rows(path: Path, required: Collection[str], advice: str = "") -> list[Row]:
    """Every row that is not empty. `advice` ends the message about a missing column."""
    rows = list(islice(_rows(path, required, advice), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise InputError(f"{path} has more than the limit of {MAX_ROWS:,} rows. Use a sample of it.")
    if rows and rows[-1].delimiter and _is_total(rows[-1]):
        raise rows[-1].error(
            "this looks like a spreadsheet's total. Remove it, or move it up if it is a task."
        )
    return rows


def _rows(path: Path, required: Collection[str], advice: str) -> Iterator[Row]:
    suffix = path.suffix.lower()
    if suffix == ".numbers":
        raise InputError(f"{path} is in Apple's own format. Export it as CSV (UTF-8) or for Excel.")
    if suffix in PARQUET:
        return _record_rows(
            path, enumerate(parquet_records(path, MAX_TABLE_MB, MAX_ROWS), 1), required, advice
        )
    text = _sheet(path, required) if suffix in SPREADSHEETS else read_text(path, MAX_TABLE_MB)
    if not text.strip():
        return iter(())
    if suffix not in SPREADSHEETS and _is_json(path, text):
        return _record_rows(path, _records(path, text, required), required, advice)
    return _csv_rows(path, text, required, advice)


def _sheet(path: Path, required: Collection[str]) -> str:
    """The one that has the columns."""
    sheets = [text for text in sheets_as_csv(path, MAX_TABLE_MB) if text.strip('",\n')]
    fitting = [text for text in sheets if not _missing(required, _find_header(text, required).names)]
    if required and len(fitting) > 1:
        raise InputError(f"{path} has {len(fitting)} sheets with the tasks' columns. Hide all but one.")
    return next(iter(fitting or sheets), "")


def _is_total(row: Row) -> bool:
    cells = " ".join(cell for cell in row.named().values() if cell)
    return bool(re.fullmatch(r"((grand |sub)?totals?|sum):?( [-\d.,]+)+", cells, re.IGNORECASE))


def has_columns(path: Path, columns: Collection[str]) -> bool:
    """Whether this is a table with these columns, by a look at its start. Never raises."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = file.read(_HEAD_CHARACTERS)
            if _is_json(path, head):
                head += file.read(2**22)  # One record can be long.
                first, _ = json.JSONDecoder().raw_decode(head.lstrip("[ \t\n"))
                return isinstance(first, dict) and not _missing(columns, first)
        return not _missing(columns, _find_header(head, columns).names)
    except (OSError, ValueError, RecursionError):
        return False


def _is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() in JSON_SUFFIXES or bool(re.match(r'\s*\{\s*"', text))


def _missing(required: Collection[str], names: Collection[str]) -> list[str]:
    keys = {column_key(name) for name in names}
    return [name for name in required if keys.isdisjoint({column_key(name), column_key(_steps(name)[0])})]


def _no_column(path: Path, column: str, names: Collection[str], advice: str) -> InputError:
    hint = suggest(column, [repr(name[:40])[1:-1] for name in names if name])
    error = MissingColumnError(f"{path} has no column {column!r}. {hint} {advice}".strip())
    error.column = column
    return error


def _by_key(names: Collection[str], values: Collection[Any]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in zip(map(column_key, names), values, strict=False):
        cells[key] = _TWICE if key in cells else value
    return cells


def _records(path: Path, text: str, required: Collection[str]) -> Iterator[tuple[int, Any]]:
    values = _json_values(path, text)
    head = list(islice(values, 2))
    is_alone = len(head) == 1 and isinstance(head[0][1], dict) and not text.lstrip().startswith("[")
    if is_alone and (records := _unfolded(head[0][1], required)):
        return enumerate(records, 1)
    return chain(head, values)


def _unfolded(whole: dict[str, Any], required: Collection[str]) -> list[Any]:
    """The rows of a table that is one JSON object, in a layout of pandas' or under a key such as `data`.

    Empty if the object is itself the only row.
    """
    parts, names_fit = list(whole.values()), not _missing(required, whole)
    may_be_a_row = names_fit and bool(required)
    if parts and all(isinstance(part, dict) for part in parts):
        if names_fit and all(part.keys() == parts[0].keys() for part in parts):  # By column, then index.
            return [{name: part[index] for name, part in whole.items()} for index in parts[0]]
        return [] if may_be_a_row else parts  # By index.
    names, data = whole.get("columns"), whole.get("data")
    if isinstance(names, list) and _is_list_of(list, data):
        return [dict(zip(map(str, names), row, strict=False)) for row in whole["data"]]
    tables = [part for part in parts if _is_list_of(dict, part)]
    if any("role" in table[0] for table in tables):  # One row's messages.
        return []
    is_by_column = all(_is_list_of(object, part) and len(part) == len(parts[0]) for part in parts)
    if is_by_column and (may_be_a_row or (names_fit and not tables)):
        return [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    return tables[0] if len(tables) == 1 and not may_be_a_row else []


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, kind) for each in value)


def _record_rows(
    path: Path, records: Iterable[tuple[int, Any]], required: Collection[str], advice: str
) -> Iterator[Row]:
    first = True
    for line, record in records:
        if not isinstance(record, dict):
            raise Row(path, line, {}).error('this is not a JSON object. Write each row as {"column": ...}.')
        if first and record and (missing := _missing(required, record)):
            raise _no_column(path, missing[0], record, advice)
        if any(value not in (None, "") for value in record.values()):
            first = False
            yield Row(path, line, _by_key(record, record.values()))


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Values with their lines, whether they stand one a line, indented, or in one array."""
    gap = re.compile(r"[\s,\ufeff]*")
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_constant=_constant)
    position, end, line, counted = 0, len(text), 1, 0
    if (whole := text.strip()).startswith("[") and whole.endswith("]"):
        position, end = text.index("[") + 1, text.rindex("]")
    while (space := gap.match(text, position)) and (start := space.end()) < end:
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, position = decoder.raw_decode(text, start)
            if text.find("\\u", start, position) >= 0:
                json.dumps(value, ensure_ascii=False).encode()  # Half a surrogate pair is no text.
        except (ValueError, RecursionError) as error:
            raise Row(path, line, {}).error(f"this is not valid JSON ({error}). Mend the row.") from None
        yield line, value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a key stands twice in one object")
    return record


def _constant(word: str) -> None:
    raise ValueError(f"{word} is no JSON value")


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines: int
    """How many lines to skip to reach the first row."""


def _find_header(text: str, required: Collection[str]) -> _Header:
    """The first line that has the required columns with some delimiter, or else the likeliest."""
    lines = text[:_HEAD_CHARACTERS].split("\n")
    filled = (number for number, line in enumerate(lines) if line.strip(f'{_DELIMITERS} "'))
    headers = []
    for number in islice(filled, _HEADER_WITHIN_ROWS):
        for delimiter in _DELIMITERS:
            reader = csv.reader(islice(lines, number, None), delimiter=delimiter, skipinitialspace=True)
            headers.append(
                _Header([name.strip() for name in next(reader)], delimiter, number + reader.line_num)
            )
    # One column alone shows no delimiter, so a title that is just that word would pass for the header.
    return min(
        headers,
        key=lambda header: (len(_missing(required, header.names)), sum(map(bool, header.names)) < 2),
        default=_Header([], ",", 0),
    )


def _csv_rows(path: Path, text: str, required: Collection[str], advice: str) -> Iterator[Row]:
    csv.field_size_limit(MAX_TABLE_MB * 2**20)
    names, delimiter, skipped = _find_header(text, required)
    if missing := _missing(required, names):
        raise _no_column(path, missing[0], names, advice)
    # A StringIO would copy the table, at four bytes a character.
    source = islice((line[0] for line in re.finditer(r".*\n|.+", text)), skipped, None)
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = max(index for index, name in enumerate(names, 1) if name)
    line = skipped + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            row = Row(path, line, _by_key(names, cells), delimiter, names)
            line = skipped + reader.line_num + 1
            if not any(cells) or cells == names:
                continue
            if len(cells) < width or any(cells[width:]):
                raise row.error(
                    f"the header has {width} columns and this row has {len(cells)}. Give each row every "
                    f"column, put a cell that holds {delimiter!r} in double quotes, and remove any notes."
                )
            yield row
    except csv.Error as error:
        raise Row(path, line, {}).error(
            f'the quotes do not match ({error}). Put the cell in double quotes, with "" for each inside.'
        ) from None
