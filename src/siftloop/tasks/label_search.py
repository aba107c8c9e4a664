"""Searching many files for tasks' answers, within a limit, and only once where that is slow."""

import io
import logging
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

import msgspec

from siftloop.core.cache import cache_folder, digest
from siftloop.tasks.file_text import texts_in
from siftloop.tasks.leaks import AnswerFinder
from siftloop.tasks.rows import JSON_SUFFIXES
from siftloop.tasks.stored_tables import PARQUET, SPREADSHEETS

MOST_CHARACTERS = 100_000_000
"""Of all files but tables, which are searched whole."""
_PAGE_CHARACTERS = 500_000
"""Searching this many takes about as long as extracting a page of a PDF."""
_CACHED_PAST_CHARACTERS = 5_000_000
_TABLES = {".csv", ".tsv", ".db", ".sqlite", *JSON_SUFFIXES, *PARQUET, *SPREADSHEETS}
_READERS = ("pyarrow", "python_calamine", "pypdf")


class Findings(msgspec.Struct):
    tasks: dict[str, set[str]] = {}
    """Those that each file gives away."""
    unsearched: list[str] = []
    """The files that are past the limit, or that cannot be read in full."""
    characters: int = 0


def search_files(finder: AnswerFinder, files: Mapping[str, Path | bytes]) -> Findings:
    if not (finder and files):
        return Findings()
    readers = repr([bool(find_spec(name)) for name in _READERS])
    key = digest(finder.key(), readers, ascii(list(files)), *map(_version, files.values()))
    saved = cache_folder() / "label-searches" / key
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(saved.read_bytes(), type=Findings)
    if (size := sum(_size(files[name]) for name in files if is_table(name))) > MOST_CHARACTERS:
        progress = logging.getLogger("siftloop.progress")
        progress.info("Searching %d MB of the agent's tables for the tasks' answers, once.", size // 10**6)
    findings = _search(finder, files)
    if findings.characters > _CACHED_PAST_CHARACTERS:
        with suppress(OSError, UnicodeError):
            saved.parent.mkdir(parents=True, exist_ok=True)
            saved.write_bytes(msgspec.json.encode(findings))
    return findings


def is_table(name: str) -> bool:
    return not _TABLES.isdisjoint(PurePosixPath(name.lower()).suffixes)


def _search(finder: AnswerFinder, files: Mapping[str, Path | bytes]) -> Findings:
    """The smallest come first and PDFs last, so that the limit covers as many files as it can."""
    findings, room = Findings(), MOST_CHARACTERS
    for name in sorted(files, key=lambda name: (_is_pdf(name), _size(files[name]))):
        if room < 0 and _is_pdf(name):  # Even its first page is slow.
            findings.unsearched.append(name)
            continue
        source, found, is_whole = files[name], set[str](), True
        with (
            suppress(OSError),
            source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
        ):
            for text in texts_in(name, file):
                if text is None:
                    is_whole = False
                    continue
                cost = _PAGE_CHARACTERS if _is_pdf(name) else len(text)
                if not is_table(name) and (room := room - cost) < 0:
                    is_whole = False
                    break
                findings.characters += cost
                found |= finder.tasks_in(text)
        findings.tasks |= {name: found} if found else {}
        findings.unsearched += [] if is_whole else [name]
    return findings


def _is_pdf(name: str) -> bool:
    return name.lower().endswith(".pdf")


def _size(source: Path | bytes) -> int:
    return source.stat().st_size if isinstance(source, Path) else len(source)


def _version(source: Path | bytes) -> bytes | str:
    if isinstance(source, bytes):
        return source
    info = source.stat()
    return f"{info.st_ino} {info.st_size} {info.st_ctime_ns}"
