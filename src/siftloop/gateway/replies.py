"""The replies that have been paid for, in one SQLite file. Losing it loses money, but no result."""

import asyncio
import itertools
import os
import sqlite3
import time
import zlib
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from siftloop.core.trace import Usage

WRITE_AFTER_S = 0.05
"""Replies are written together, once their callers have them. A kill loses only those of this moment."""
_SETUP = """
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, zlib BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS counted (reply BLOB PRIMARY KEY, job INTEGER NOT NULL) WITHOUT ROWID;
"""


class RecordedReply(msgspec.Struct, kw_only=True, gc=False):
    id: bytes
    """Random, since a request whose reply was lost gets another under the same key."""
    data: bytes
    """All that the caller got."""
    assembled: bytes
    """For a stream, the JSON that it adds up to."""
    usage: Usage | None
    usd: float
    seconds: float
    streaming_s: float
    """From its first words to its end."""
    note: str
    was_abandoned: bool = False
    """Its first caller hung up before its end."""


@dataclass(slots=True)
class PendingReply:
    """A try that is under way, as the trials that wait for it see it."""

    reserved_usd: float
    is_late: Callable[[], bool]
    """Whether a caller who waits for it has waited longer than for a call of its own."""
    reply_id: bytes = field(default_factory=lambda: os.urandom(12))
    began: float = field(default_factory=time.monotonic)
    emitted: list[tuple[float, bytes]] = field(default_factory=list)
    """A stream's events so far, each with the seconds after which it came."""
    has_ended: bool = False
    _news: asyncio.Event = field(default_factory=asyncio.Event)

    def add(self, events: bytes) -> None:
        self.emitted.append((time.monotonic() - self.began, events))
        self._news.set()

    def end(self) -> None:
        self.has_ended = True
        self._news.set()

    async def follow(self) -> AsyncIterator[tuple[float, bytes]]:
        """All of `emitted` as it comes, until the try has ended."""
        for place in itertools.count():
            while place == len(self.emitted):
                if self.has_ended:
                    return
                self._news.clear()
                await self._news.wait()
            yield self.emitted[place]


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(RecordedReply).decode


class ReplyStore:
    """The file is made at the first call. With no path it is a temporary one, which has no name."""

    def __init__(self, path: Path | None = None) -> None:
        self.trouble = ""
        """For the user, if the file could not be read or written."""
        self.pending: dict[bytes, PendingReply] = {}
        self._path = path
        self._connection: sqlite3.Connection | None = None
        self._unwritten: dict[bytes, RecordedReply] = {}
        self._timer: asyncio.TimerHandle | None = None

    def get(self, key: bytes) -> RecordedReply | None:
        if reply := self._unwritten.get(key):
            return reply
        with self._noting_trouble():
            if row := self._db.execute("SELECT zlib FROM replies WHERE key = ?", (key,)).fetchone():
                return _decode(zlib.decompress(row[0]))
        return None

    def put(self, key: bytes, reply: RecordedReply) -> None:
        self._unwritten[key] = reply
        self._write_soon()

    def count(self, replies: Collection[bytes], job: int) -> int:
        """Note that a trial counts with these replies. Gives how many another job had counted with."""
        with self._noting_trouble():
            self._write_soon()
            self._db.executemany("INSERT OR IGNORE INTO counted VALUES (?, ?)", ((id, job) for id in replies))
            query = "SELECT 1 FROM counted WHERE reply = ? AND job != ?"
            return sum(bool(self._db.execute(query, (id, job)).fetchone()) for id in replies)
        return 0

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._write()
        if self._connection:
            self._connection.close()

    @property
    def _db(self) -> sqlite3.Connection:
        if not self._connection:
            with ExitStack() as undo:
                connection = undo.enter_context(closing(sqlite3.connect(self._path or "", timeout=0)))
                self._connection = connection.executescript(_SETUP).connection
                undo.pop_all()
        return self._connection

    def _write_soon(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(WRITE_AFTER_S, self._write)

    def _write(self) -> None:
        replies, self._unwritten, self._timer = self._unwritten, {}, None
        rows = ((key, zlib.compress(_encode(reply), 1)) for key, reply in replies.items())
        with self._noting_trouble(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?)", rows)

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, zlib.error, msgspec.DecodeError) as error:
            self.trouble = self.trouble or (
                f"{self._path or 'The record of replies'} cannot be used ({error}), so repeated calls are "
                "paid for again. Free some disk space, or delete the file if it is damaged."
            )
