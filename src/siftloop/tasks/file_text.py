"""The text in a file of any usual format, with a table's cells row by row."""

import bz2
import codecs
import gzip
import json
import logging
import lzma
import re
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain, pairwise
from pathlib import Path, PurePosixPath
from typing import IO, Any

from siftloop.core.errors import InputError
from siftloop.tasks.rows import read_rows
from siftloop.tasks.stored_tables import PARQUET, SPREADSHEETS

_PIECE_BYTES, _OVERLAP = 4_000_000, 200_000
_MOST_WHOLE_BYTES = 50_000_000
"""Of a format that cannot be read in pieces."""
_SHARED_STRINGS = "xl/sharedStrings.xml"
"""The list into which a workbook's cells point."""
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
_MEDIA = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF", b"\x7fELF", b"wOF", b"ID3", b"OggS")


def texts_in(name: str, file: IO[bytes], depth: int = 0) -> Iterator[str | None]:
    """In pieces that overlap. None stands for a part that is too large, or whose reader is not installed."""
    with suppress(*_DAMAGED):
        head, suffix = file.read(1024), PurePosixPath(name).suffix.lower()
        file.seek(0)
        unpack = next((opener for mark, opener in _PACKED.items() if head.startswith(mark)), None)
        if unpack and depth < 2:
            with unpack(file) as unpacked:
                yield from texts_in(PurePosixPath(name).stem, unpacked, depth + 1)
        elif head.startswith(b"PK\x03\x04") and depth < 2 and suffix not in (".ods", ".xlsb"):
            yield from _in_zip(file, depth)
        elif head.startswith(b"SQLite format 3"):
            yield _in_database(file)
        elif head.startswith(b"PAR1") or suffix in (*PARQUET, *SPREADSHEETS):
            yield _in_table(".parquet" if head.startswith(b"PAR1") else suffix, file)
        elif head.startswith(b"%PDF"):
            yield from _pages(file)
        elif not head.startswith(_MEDIA):
            yield from _pieces(file, "utf-16" if head.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8")
            if suffix == ".json" and head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
                file.seek(0)
                yield _in_table(suffix, file) or ""  # It may be stored column by column.


def _pieces(file: IO[bytes], encoding: str) -> Iterator[str]:
    text = ""
    for more in codecs.iterdecode(iter(partial(file.read, _PIECE_BYTES), b""), encoding, "replace"):
        yield (text := text[-_OVERLAP:] + more)


def _whole(file: IO[bytes]) -> bytes | None:
    data = file.read(_MOST_WHOLE_BYTES + 1)
    return data if len(data) <= _MOST_WHOLE_BYTES else None


def _in_database(file: IO[bytes]) -> str | None:
    if not (data := _whole(file)):
        return None
    with closing(sqlite3.connect(":memory:")) as database:
        database.deserialize(data[:18] + b"\1\1" + data[20:])  # As if it kept no write-ahead log.
        return "\n".join(database.iterdump())


def _in_table(suffix: str, file: IO[bytes]) -> str | None:
    if (data := _whole(file)) is not None:
        with tempfile.TemporaryDirectory() as folder, suppress(InputError):
            (path := Path(folder, f"table{suffix}")).write_bytes(data)
            return "\n".join(json.dumps([*row.named().values()]) for row in read_rows(path, ()))
    return None


def _pages(file: IO[bytes]) -> Iterator[str | None]:
    """Each with the one before it."""
    try:
        from pypdf import PdfReader

        logging.getLogger("pypdf").setLevel(logging.CRITICAL)
        yield from map(
            "\n".join, pairwise(chain([""], (page.extract_text() for page in PdfReader(file).pages)))
        )
    except Exception:  # A parser of any bytes fails in any way.
        yield None


def _in_zip(file: IO[bytes], depth: int) -> Iterator[str | None]:
    with zipfile.ZipFile(file) as packed:
        names, strings = packed.namelist(), dict[bytes, bytes]()
        if _SHARED_STRINGS in names:
            names.remove(_SHARED_STRINGS)
            with packed.open(_SHARED_STRINGS) as member:
                listed = re.findall(rb"(?s)<si>(.*?)</si>", member.read(_MOST_WHOLE_BYTES))
            strings = {b"%d" % index: text for index, text in enumerate(listed)}
        for name in names:
            with packed.open(name) as member:
                if name.endswith(".xml"):
                    yield _in_xml(member, strings)
                else:
                    yield from texts_in(name, member, depth + 1)


def _in_xml(file: IO[bytes], strings: dict[bytes, bytes]) -> str | None:
    if (data := _whole(file)) is None:
        return None
    data = re.sub(rb'(?<=t="s")[^<]*<v>(\d+)', lambda cell: b">" + strings.get(cell[1], b""), data)
    return re.sub(rb"<[^<>]*>", b" ", data).decode(errors="replace")
