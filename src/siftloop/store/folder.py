"""A run folder. It can be moved, copied and shared.

RUN/
  journal.sqlite   events, and traces by hash
  archive.git/     one commit per candidate
  replies.sqlite   the model's replies, for reuse; without it they are paid for again
  inbox/           candidates and notes on their way to the journal
  lock             held by the one process that writes
  .gitignore       keeps all of it out of the project's commits
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from siftloop.core.collector import collector_paused
from siftloop.core.errors import InputError
from siftloop.core.events import Began, Event
from siftloop.core.lock import take_lock
from siftloop.core.state import RunState
from siftloop.core.trace import Trace
from siftloop.store.archive import Archive
from siftloop.store.inbox import Inbox
from siftloop.store.journal import Journal

_IGNORE_ALL = b"# Written by siftloop: a run holds held-out tasks, traces and model replies.\n*\n"


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.archive = Archive(self.path / "archive.git")
        self.inbox = Inbox(self.path.absolute() / "inbox")
        self.replies = self.path.absolute() / "replies.sqlite"
        self._journal_path = self.path.absolute() / "journal.sqlite"
        self._lock_path = self.path.absolute() / "lock"
        self._state: RunState | None = None
        self._events_read = 0
        self._last_event: Event | None = None

    @contextmanager
    def reading(self) -> Iterator[Journal]:
        self._require_run()
        with closing(Journal(self._journal_path)) as journal:
            yield journal

    def state(self) -> RunState:
        """The fold of the journal. A later call reads only what is new, into the same object.

        If another run has taken the folder's place, the object is a new one.
        """
        with self.reading() as journal, collector_paused():
            if self._events_read and next(journal.events(self._events_read - 1), None) != self._last_event:
                self._state, self._events_read = None, 0
            events = self._unread(journal)
            if self._state is None and (began := next((e for e in events if isinstance(e, Began)), None)):
                self._state = RunState(began)
            if self._state:
                self._state.catch_up(events)
        if self._state is None:
            raise InputError(f"The run in {self.path} stopped before it began. Run it again.")
        return self._state

    @property
    def events_read(self) -> int:
        """How many events the last `state` stands on."""
        return self._events_read

    def trace(self, key: str | None) -> Trace:
        with self.reading() as journal:
            return read_trace(journal, key)

    def require_unused(self) -> None:
        """An empty folder will do, as will what is left of a run that was stopped before its first event."""
        if not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Name a new folder with --out.")
        if first := self._first_event():
            if isinstance(first, Began) and first.plan.kind != "search":
                raise InputError(f"{self.path} already holds an evaluation. Name a new folder with --out.")
            raise InputError(
                f"{self.path} already holds a run. Go on with `siftloop resume {self.path}`, "
                "or name a new folder with --out."
            )
        if not all(map(_is_left_by_a_start, self.path.iterdir())):
            raise InputError(f"{self.path} is not empty. Name a new folder with --out.")

    @contextmanager
    def creating(self) -> Iterator[Journal]:
        self.require_unused()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create {self.path}: {error.strerror}. Choose another --out.") from error
        with self._locked():
            self.require_unused()
            (self.path / ".gitignore").write_bytes(_IGNORE_ALL)
            self._journal_path.unlink(missing_ok=True)
            self.archive.create()
            self.archive.remove_stale_locks()
            with closing(Journal(self._journal_path, writable=True)) as journal:
                yield journal

    @contextmanager
    def writing(self) -> Iterator[Journal]:
        self._require_run()
        with self._locked(), closing(Journal(self._journal_path, writable=True)) as journal:
            self.archive.remove_stale_locks()
            yield journal

    def has_writer(self) -> bool:
        with suppress(OSError):
            if not (lock := take_lock(self._lock_path, wait_s=0)):
                return True
            lock.close()
        return False

    def _locked(self) -> BinaryIO:
        try:
            # A `status` holds the lock for an instant, to see whether the run is alive.
            lock = take_lock(self._lock_path, wait_s=0.5)
        except OSError as error:
            raise InputError(f"Cannot write in {self.path}: {error.strerror}.") from error
        if not lock:
            raise InputError(
                f"{self.path} is in use by another siftloop process. Wait for it, or stop it first."
            )
        return lock

    def _unread(self, journal: Journal) -> Iterator[Event]:
        for event in journal.events(self._events_read):
            self._events_read, self._last_event = self._events_read + 1, event
            yield event

    def _require_run(self) -> None:
        if not self._journal_path.is_file():
            raise InputError(f"{self.path} holds no run. Name the folder that `siftloop run` wrote.")

    def _first_event(self) -> Event | None:
        if not self._journal_path.is_file() or not self._journal_path.stat().st_size:
            return None
        with self.reading() as journal:
            return next(journal.events(), None)


def _is_left_by_a_start(entry: Path) -> bool:
    if entry.name == ".gitignore":  # The user's own must not be overwritten. A full disk leaves ours empty.
        return entry.is_file() and entry.read_bytes() in (_IGNORE_ALL, b"")
    return entry.name.startswith(("lock", "archive.git", "journal.sqlite"))


def read_trace(journal: Journal, key: str | None) -> Trace:
    """Empty for a job that left none."""
    return msgspec.json.decode(journal.blob(key), type=Trace) if key else Trace()
