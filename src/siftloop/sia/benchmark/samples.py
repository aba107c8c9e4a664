"""Which samples a task has, and keeping a submission to one answer for each."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from siftloop.core.errors import InputError
from siftloop.core.sandbox import Files
from siftloop.core.text_file import read_text

MOST_LABELS_MB = 200
_TABLES = (".csv", ".tsv")
_SUFFIXES = (*_TABLES, ".json", ".jsonl")
_UNREADABLE = (ValueError, RecursionError, csv.Error)


class Samples(NamedTuple):
    ids: tuple[str, ...]
    key: str | None
    """The column or field that holds an id."""


def is_id_key(key: str) -> bool:
    return bool(re.search(r"(^|[_ ])(id|ID|Id)$|[a-z](Id|ID)$|^(qid|uid|idx|index)$", key.strip()))


def id_key(keys: Iterable[str], preferred: str | None = None) -> str | None:
    found = [key for key in keys if key == preferred or is_id_key(key)]
    return next((key for key in (preferred, "id", "question_id", *found) if key in found), None)


def plain_id(value: object) -> str:
    """One spelling for the ids that an evaluator may take as equal, such as 7, "07" and 7.0."""
    text = str(int(value) if isinstance(value, bool) else value).strip()
    whole = re.fullmatch(r"\+?0*(\d+)(\.0*)?", text)
    return whole[1] if whole else text


def find_samples(private: Path, named: Collection[str]) -> Samples | None:
    """The ids in the private file that the evaluator names. None where they are not beyond doubt."""
    files = sorted(path for path in private.rglob("*") if path.suffix.lower() in _SUFFIXES and path.is_file())
    found = [_samples_in(path) for path in [path for path in files if path.name in named] or files]
    return found[0] if len({each and frozenset(each.ids) for each in found}) == 1 else None


def public_copy(public: Path, private: Path) -> str | None:
    """The name of a public table that holds every row of a private one."""
    shown = sorted(path for path in public.rglob("*") if path.suffix.lower() in _TABLES)
    for secret in filter(None, map(_table, sorted(private.glob("*.[ct]sv")))):
        columns = list(secret[0])
        wanted = {tuple(str(row.get(key)) for key in columns) for row in secret}
        for path in shown:
            with (
                suppress(OSError, KeyError, *_UNREADABLE),
                path.open(newline="", encoding="utf-8-sig") as file,
            ):
                rows = csv.DictReader(chain([header := file.readline()], file), delimiter=_delimiter(header))
                if not wanted.difference(tuple(str(row[key]) for key in columns) for row in rows):
                    return path.relative_to(public).as_posix()
    return None


def without_repeats(name: str, data: bytes, samples: Samples) -> bytes:
    """A submission less every answer after the first to the same sample. Any other file stays as it is."""
    document, has_repeats = _parsed(name, data), False
    for rows in _parts(document):
        first = _first_answers(rows, samples)
        if isinstance(rows, list) and 0 < len(first) < len(rows):
            rows[:], has_repeats = first.values(), True
    if not has_repeats:
        return data
    delimiter = _delimiter(data.decode(errors="replace"))
    return _written(document, Path(name).suffix.lower(), delimiter).encode(errors="surrogateescape")


def count_answers(files: Files, samples: Samples, named: Collection[str]) -> int | None:
    """How many samples a submission answers, in the files that the evaluator names or else in its fullest."""
    read = {name: file for name, file in files.items() if Path(name).name in named}
    counts = [
        sum(not _is_blank(first.get(id), samples.key) for id in samples.ids)
        for name, file in (read or files).items()
        if (first := max((_first_answers(p, samples) for p in _parts(_parsed(name, file.data))), key=len))
    ]
    return (min if read else max)(counts, default=None)


def _is_blank(answer: Any, key: str | None) -> bool:
    if isinstance(answer, dict):
        own = id_key(map(str, answer), key)
        return all(_is_blank(value, None) for name, value in answer.items() if name != own)
    return answer is None or str(answer).strip() in ("", "nan", "NaN")


def _parsed(name: str, data: bytes) -> Any:
    with suppress(*_UNREADABLE):
        if (suffix := Path(name).suffix.lower()) in _SUFFIXES:
            return _rows(data.decode("utf-8-sig", "surrogateescape"), suffix)
    return None


def _parts(document: Any) -> Iterator[Any]:
    """Where the answers may stand: at the top, or under a key such as `details`."""
    yield document
    if isinstance(document, dict):
        yield from document.values()


def _first_answers(part: Any, samples: Samples) -> dict[str, Any]:
    """By id. Empty unless it is about these samples."""
    first: dict[str, Any] = {}
    key = _key_of(part, samples.key)
    pairs = part.items() if isinstance(part, dict) else ((row.get(key), row) for row in part) if key else ()
    for id, answer in pairs:
        first.setdefault(plain_id(id), answer)
    return first if first and not first.keys().isdisjoint(samples.ids) else {}


def _table(path: Path) -> Any:
    try:
        return _rows(read_text(path, MOST_LABELS_MB), path.suffix.lower())
    except (InputError, *_UNREADABLE):
        return []


def _samples_in(path: Path) -> Samples | None:
    rows = _table(path)
    if isinstance(rows, dict):
        # A few long lists are columns or sections, and their names are no ids.
        if any(isinstance(value, list | dict) and len(value) > 2 * len(rows) for value in rows.values()):
            return None
        key, ids = None, [plain_id(name) for name in rows]
    elif key := _key_of(rows) or _key_of(rows, _first_column(rows)):
        ids = [id for row in rows if (id := plain_id(row.get(key)))]
    else:
        return None
    return Samples(tuple(ids), key) if len(set(ids)) == len(ids) > 1 else None


def _first_column(rows: Any) -> str | None:
    """Such as `filename`, where no column is called an id."""
    has_two = isinstance(rows, list) and rows and isinstance(rows[0], dict) and len(rows[0]) > 1
    return str(next(iter(rows[0]))) if has_two else None


def _delimiter(table: str) -> str:
    return max(",\t;", key=table.partition("\n")[0].count)


def _key_of(rows: Any, preferred: str | None = None) -> str | None:
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        return None
    return id_key([key for key in rows[0] if isinstance(key, str)], preferred)


def _rows(text: str, suffix: str) -> Any:
    if suffix in _TABLES:
        return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=_delimiter(text)))
    if suffix == ".jsonl":
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    return json.loads(text)


def _written(rows: Any, suffix: str, delimiter: str) -> str:
    if suffix not in _TABLES:
        return json.dumps(rows) if suffix == ".json" else "".join(f"{json.dumps(row)}\n" for row in rows)
    out = io.StringIO()
    columns = [name for name in rows[0] if name is not None]
    writer = csv.DictWriter(out, columns, delimiter=delimiter, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()
