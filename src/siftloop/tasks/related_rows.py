"""Finding a table's related rows, by its identifier columns and its inputs alone."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from siftloop.core.cache import digest
from siftloop.core.config import Columns
from siftloop.tasks.groups import joined
from siftloop.tasks.row_tasks import distinguishing_columns
from siftloop.tasks.rows import Row, column_key

FEWEST_GROUPS = 12
"""A column of unknown meaning with fewer values names kinds of row, not individuals."""

_ENTITY = (
    "customer|cust|client|user|account|member|patient|person|student|author|speaker|sender|caller|employee"
    "|conversation|conv|dialog|dialogue|chat|thread|session|ticket|case|order|call|document|doc|group"
)
_ENTITY_COLUMN = re.compile(
    rf"(.*[._])?({_ENTITY})_?(id|uuid|guid|key|no|number|ref|email|name)"
    r"|(.*\.)?(customer|client|user|account|patient|conversation|thread|session|email|e_mail)"
)
_ID_COLUMN = re.compile(r".+[._](id|uuid|guid)")
_KIND_COLUMN = re.compile(
    "label|class|categor|intent|type|topic|queue|lang|locale|status|priority|answer|target|model|split"
)
_NO_VALUE = {"", "-", "-1", "null", "none", "nan", "n/a", "na", "unknown", "anonymous", "guest"}
_MARKS = {"Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Cf"}
_LONGEST_ID, _SHORTEST_PASSAGE, _SHORTEST_OPENING = 100, 200, 20

Keys = list[list[str]]
"""For each row."""


class RelatedRows:
    """A second table is grouped by the columns that the first one was."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._inputs = distinguishing_columns(columns)
        self._guessed: list[str] | None = None
        self.notes: list[str] = []
        """How the first table was grouped."""

    def keys(self, rows: Sequence[Row]) -> Keys:
        keys = [self._wording(row) for row in rows]
        reasons = ["the same input (apart from case, spacing and punctuation)"] * _shares(keys)
        if column := self._columns.group:
            keys = _merged(keys, _values(rows, column))
            reasons.append(f"the same {column}")
        elif self._guessed is not None:
            keys = _merged(keys, *(self._guess(rows, name) for name in self._guessed))
        elif column is None:
            keys = self._with_guesses(rows, keys, reasons)
        sizes = Counter(joined(keys))
        if len(sizes) < len(rows) and not self.notes:
            self.notes.append(
                f"Rows with {', or with '.join(reasons)} stay on one side of the split, and count as one in "
                f"the verdict: {len(rows):,} rows make {len(sizes):,} groups."
                + " To choose otherwise, set tasks.columns.group to a column, or to false."
                * bool(self._guessed)
            )
        return keys

    def _with_guesses(self, rows: Sequence[Row], keys: Keys, reasons: list[str]) -> Keys:
        """A guess that would tie most of the table together says nothing about individuals."""
        self._guessed = []
        for name in [*self._id_columns(rows), ""]:
            if not _shares(more := self._guess(rows, name)):
                continue
            sizes = Counter(joined(merged := _merged(keys, more)))
            is_first_entity = _ENTITY_COLUMN.fullmatch(name) and not self._guessed
            if _is_fine(sizes) or (is_first_entity and len(sizes) > 1):
                keys = merged
                self._guessed.append(name)
                reasons.append(f"the same {name or 'file, long passage or opening of a conversation'}")
        return keys

    def _guess(self, rows: Sequence[Row], column: str) -> Keys:
        return _values(rows, column) if column else [list(self._passages(row)) for row in rows]

    def _id_columns(self, rows: Sequence[Row]) -> list[str]:
        """Those that name people and conversations come first."""
        columns = self._columns
        taken = {column_key(name) for name in (columns.expected, columns.slice, columns.id) if name}
        names = sorted({name for row in rows[:1000] for name in _names(row)} - taken)
        entities = [name for name in names if _ENTITY_COLUMN.fullmatch(name)]
        others = [name for name in names if _ID_COLUMN.fullmatch(name) and not _KIND_COLUMN.search(name)]
        return entities + [name for name in others if name not in entities and not self._is_label(rows, name)]

    def _is_label(self, rows: Sequence[Row], column: str) -> bool:
        """Whether it only numbers the expected answers."""
        pairs = {(row.text(column), row.text(self._columns.expected)) for row in rows}
        return len(pairs) == len(dict(pairs)) == len({expected for _, expected in pairs})

    def _wording(self, row: Row) -> list[str]:
        texts = [row.text(name) for name in self._inputs]
        bare = [_bare(text) for text in texts]
        # Where most of it is punctuation, as in brackets to be balanced, that is the task.
        is_prose = 2 * sum(map(len, bare)) > sum(len(text) - text.count(" ") for text in texts)
        return [digest(*bare)[:16]] if is_prose else []

    def _passages(self, row: Row) -> Iterator[str]:
        for name in self._inputs:
            if name == self._columns.files and row.text(name):
                yield f"file {row.text(name)}"
            elif messages := row.messages(name):
                opening = ""
                for message in messages:
                    if message["role"] not in ("system", "developer"):
                        opening += _bare(str(message.get("content") or ""))
                        if len(opening) >= _SHORTEST_OPENING:
                            yield f"opening {digest(opening)[:16]}"
                            break
            elif len(self._inputs) > 1 and len(text := row.text(name)) >= _SHORTEST_PASSAGE:
                yield f"passage {digest(text.strip())[:16]}"


def _names(row: Row) -> Iterator[str]:
    for name, value in row.named().items():
        if isinstance(value, dict):
            yield from (f"{name}.{column_key(inner)}" for inner in value)
        else:
            yield name


def _values(rows: Sequence[Row], column: str) -> Keys:
    values = (row.text(column).strip().casefold().removesuffix(".0") for row in rows)
    return [
        [] if value in _NO_VALUE else [f"{column} {digest(value) if len(value) > _LONGEST_ID else value}"]
        for value in values
    ]


def _merged(*keys: Keys) -> Keys:
    return [[key for part in parts for key in part] for parts in zip(*keys, strict=True)]


def _shares(keys: Keys) -> bool:
    return len({key for row in keys for key in row}) < sum(map(len, keys))


def _is_fine(sizes: Counter[int]) -> bool:
    return len(sizes) >= FEWEST_GROUPS and 2 * max(sizes.values()) <= sizes.total()


def _bare(text: str) -> str:
    """Without case, spacing and punctuation. Bytes shed the common marks many times faster than a pattern."""
    common, rare = _marks()
    folded = unicodedata.normalize("NFKC", text).casefold().encode(errors="replace")
    bare = folded.translate(None, common).decode()
    return bare if bare.isascii() else rare.sub("", bare)


@cache
def _marks() -> tuple[bytes, re.Pattern[str]]:
    marks = "".join(c for c in map(chr, range(0x3100)) if c.isspace() or unicodedata.category(c) in _MARKS)
    return marks.encode("ascii", errors="ignore"), re.compile(f"[{re.escape(marks)}]")
