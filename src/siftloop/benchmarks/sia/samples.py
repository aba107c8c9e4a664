"""Which samples a task has, and keeping a submission to one answer for each."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from siftloop.core.errors import InputError
from siftloop.core.text_file import read_text

MOST_LABELS_MB = 200
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (*_DELIMITERS, ".json", ".jsonl")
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
    files = sorted(path for path in private.rglob("*") if path.suffix in _SUFFIXES and path.is_file())
    found = [_samples_in(path) for path in [path for path in files if path.name in named] or files]
    return found[0] if len({each and frozenset(each.ids) for each in found}) == 1 else None


def public_copy(public: Path, private: Path) -> str | None:
    """The name of a public table that holds every row of a private one."""
    tables = {path: _table(path) for path in (*public.glob("*.csv"), *private.glob("*.csv"))}
    for secret in (rows for path, rows in tables.items() if path.parent == private and rows):
        wanted = {tuple(map(str, row.values())) for row in secret}
        for path, rows in sorted(tables.items()):
            if path.parent == public and wanted <= {tuple(str(r.get(k)) for k in secret[0]) for r in rows}:
                return path.name
    return None


def without_repeats(name: str, data: bytes, samples: Samples) -> bytes:
    """A submission less every answer after the first to the same sample. Any other file stays as it is."""
    suffix = Path(name).suffix
    if suffix not in _SUFFIXES:
        return data
    try:
        text = data.decode("utf-8-sig", "surrogateescape")
        rows = _rows(text, suffix)
        key = _key_of(rows, samples.key)
        if not key:
            return data
        first: dict[str, dict[str, Any]] = {}
        for row in rows:
            first.setdefault(plain_id(row.get(key)), row)
        if len(first) == len(rows) or first.keys().isdisjoint(samples.ids):
            return data
        return _written(list(first.values()), suffix).encode(errors="surrogateescape")
    except _UNREADABLE:
        return data


def _table(path: Path) -> Any:
    try:
        return _rows(read_text(path, MOST_LABELS_MB), path.suffix)
    except (InputError, *_UNREADABLE):
        return []


def _samples_in(path: Path) -> Samples | None:
    rows = _table(path)
    if isinstance(rows, dict):
        # A few long lists are columns or sections, and their names are no ids.
        if any(isinstance(value, list | dict) and len(value) > 2 * len(rows) for value in rows.values()):
            return None
        key, ids = None, [plain_id(name) for name in rows]
    elif key := _key_of(rows):
        ids = [plain_id(row.get(key)) for row in rows]
    else:
        return None
    return Samples(tuple(ids), key) if len(set(ids)) == len(ids) > 1 else None


def _key_of(rows: Any, preferred: str | None = None) -> str | None:
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
        return None
    return id_key([key for key in rows[0] if isinstance(key, str)], preferred)


def _rows(text: str, suffix: str) -> Any:
    if suffix in _DELIMITERS:
        return list(csv.DictReader(io.StringIO(text, newline=""), delimiter=_DELIMITERS[suffix]))
    if suffix == ".jsonl":
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    return json.loads(text)


def _written(rows: list[dict[str, Any]], suffix: str) -> str:
    if suffix not in _DELIMITERS:
        return json.dumps(rows) if suffix == ".json" else "".join(f"{json.dumps(row)}\n" for row in rows)
    out = io.StringIO()
    columns = [name for name in rows[0] if name is not None]
    writer = csv.DictWriter(out, columns, delimiter=_DELIMITERS[suffix], extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()
