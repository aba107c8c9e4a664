"""The append-only journal, and the blobs that its events name, in one SQLite file."""

import hashlib
import sqlite3
import zlib
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from siftloop.core.errors import InputError, StorageError
from siftloop.core.events import Event

FORMAT_VERSION = 2
"""Format 2 adds events and fields to format 1, which is therefore read as it is."""
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, body TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS blobs (hash TEXT PRIMARY KEY, zlib BLOB NOT NULL);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Event).decode


class Journal:
    """Whatever was appended reaches the disk together at `commit`, or not at all."""

    def __init__(self, path: Path, *, writable: bool = False) -> None:
        self._path, self._writable = path, writable
        self._events: list[tuple[str]] = []
        self._blobs: list[tuple[str, bytes]] = []
        is_new = writable and not path.exists()
        try:
            uri = f"{path.absolute().as_uri()}?mode={'rwc' if writable else 'ro'}"
            self._db = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
            if is_new:
                self._db.executescript(_SCHEMA)
            self._version = self._known_version()
            if writable:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
        except sqlite3.OperationalError as error:
            raise self._storage_error(error) from error
        except sqlite3.DatabaseError as error:
            raise self._damage(error) from error

    def append(self, event: Event) -> None:
        self._events.append((_encode(event).decode(),))

    def add_blob(self, data: bytes) -> str:
        key = hashlib.sha256(data).hexdigest()[:32]
        self._blobs.append((key, zlib.compress(data, 3)))
        return key

    def copy_blobs(self, other: "Journal", keys: Container[str]) -> None:
        rows = (row for row in other._db.execute("SELECT hash, zlib FROM blobs") if row[0] in keys)
        self._write(rows, ())

    def commit(self) -> None:
        if self._events or self._blobs:
            self._write(self._blobs, self._events)
            self._events, self._blobs = [], []

    def events(self, skip: int = 0) -> Iterator[Event]:
        try:
            for (body,) in self._db.execute("SELECT body FROM events WHERE number > ?", (skip,)):
                yield _decode(body)
        except (sqlite3.DatabaseError, msgspec.DecodeError) as error:
            raise self._damage(error) from error

    def blob(self, key: str) -> bytes:
        for (packed,) in self._db.execute("SELECT zlib FROM blobs WHERE hash = ?", (key,)):
            return zlib.decompress(packed)
        raise self._damage(f"no blob {key}")

    def close(self) -> None:
        if self._writable:
            # One plain file can be copied, and read where nothing can be written. A reader may prevent it.
            with suppress(sqlite3.OperationalError):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
        self._db.close()

    def _write(self, blobs: Iterable[tuple[str, bytes]], events: Iterable[tuple[str]]) -> None:
        try:
            with self._db:
                self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", blobs)
                self._db.executemany("INSERT INTO events (body) VALUES (?)", events)
                if self._version < FORMAT_VERSION:  # An older release then refuses the run by name.
                    self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            self._version = FORMAT_VERSION
        except sqlite3.OperationalError as error:
            raise self._storage_error(error) from error

    def _known_version(self) -> int:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self._path} has format {version}, and this siftloop reads up to {FORMAT_VERSION}. "
                "Upgrade siftloop."
            )
        return int(version)

    def _storage_error(self, cause: Exception) -> StorageError:
        return StorageError(f"Cannot use {self._path}: {cause}. Free some disk space or check permissions.")

    def _damage(self, cause: object) -> InputError:
        return InputError(f"{self._path} is damaged ({cause}). Restore it from a copy.")
