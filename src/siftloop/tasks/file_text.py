"""The text in a file of any usual format, with a table's cells row by row."""

import bz2
import gzip
import io
import json
import lzma
import re
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any

from siftloop.core.errors import InputError
from siftloop.tasks.rows import read_rows
from siftloop.tasks.stored_tables import PARQUET, SPREADSHEETS

MOST_BYTES = 50_000_000
_PACKED: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGED = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    sqlite3.Error,
)
MEDIA = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"\x7fELF", b"%PDF", b"wOF", b"ID3", b"OggS")


def text_in(name: str, data: bytes, depth: int = 0) -> str | None:
    """None for a table that cannot be read here."""
    with suppress(*_DAMAGED):
        for mark, unpack in _PACKED.items():
            if data.startswith(mark) and depth < 2:
                with unpack(io.BytesIO(data)) as file:
                    return text_in(PurePosixPath(name).stem, file.read(MOST_BYTES), depth + 1)
        if data.startswith(b"PK\x03\x04") and depth < 2 and not name.endswith((".ods", ".xlsb")):
            return _in_zip(io.BytesIO(data), depth)
        if data.startswith(b"SQLite format 3"):
            with closing(sqlite3.connect(":memory:")) as database:
                database.deserialize(data[:18] + b"\1\1" + data[20:])  # As if it kept no write-ahead log.
                return "\n".join(database.iterdump())
    suffix = ".parquet" if data.startswith(b"PAR1") else PurePosixPath(name).suffix.lower()
    if suffix in (*PARQUET, *SPREADSHEETS):
        return _as_table(suffix, data)
    if data.startswith(MEDIA):
        return ""
    text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8", "replace")
    is_one_object = suffix == ".json" and text.lstrip().startswith("{")
    return text + (_as_table(suffix, data) or "" if is_one_object else "")


def _as_table(suffix: str, data: bytes) -> str | None:
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        (path := Path(folder, f"table{suffix}")).write_bytes(data)
        return "\n".join(json.dumps([*row.named().values()]) for row in read_rows(path, ()))
    return None


def _in_zip(file: IO[bytes], depth: int) -> str:
    members, room = {}, MOST_BYTES
    with zipfile.ZipFile(file) as packed:
        for entry in packed.infolist():
            with packed.open(entry) as member:
                members[entry.filename] = member.read(room)
            if (room := room - len(members[entry.filename])) <= 0:
                break
    # A workbook's cells point into one list of strings.
    listed = re.findall(rb"(?s)<si>(.*?)</si>", members.pop("xl/sharedStrings.xml", b""))
    strings = {b"%d" % index: text for index, text in enumerate(listed)}
    texts = []
    for name, data in members.items():
        if name.endswith(".xml"):
            data = re.sub(rb'(?<=t="s")[^<]*<v>(\d+)', lambda cell: b">" + strings.get(cell[1], b""), data)
            data = re.sub(rb"<[^<>]*>", b" ", data)
        texts.append(text_in(name, data, depth + 1) or "")
    return "\n".join(texts)
