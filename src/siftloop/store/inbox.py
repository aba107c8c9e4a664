"""Where other processes leave the user's candidates and notes, for the one that writes the journal."""

import os
import time
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from siftloop.core.events import Added, Noted

Steering = Added | Noted
_decode = msgspec.json.Decoder(Steering).decode


class Inbox:
    """An item leaves only once it is journalled. After a crash in between, its `key` shows that it was."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def put(self, item: Steering) -> None:
        self._path.mkdir(exist_ok=True)
        unfinished = self._path / f"{time.time_ns():020}-{os.getpid()}.part"
        with unfinished.open("xb") as file:
            file.write(msgspec.json.encode(item))
            file.flush()
            os.fsync(file.fileno())
        unfinished.rename(unfinished.with_suffix(".json"))

    def items(self) -> list[Steering]:
        return [item for _, item in self._files()]

    def drain(
        self,
        journalled: Container[str],
        at: float,
        record: Callable[[Steering], None],
        commit: Callable[[], None],
    ) -> None:
        """Record each item whose key is new, the oldest first. Only for the journal's writer."""
        seen = set()
        for path, item in list(self._files()):
            if item.key not in journalled and item.key not in seen:
                seen.add(item.key)
                record(msgspec.structs.replace(item, at=at))
                commit()
            path.unlink(missing_ok=True)

    def _files(self) -> Iterator[tuple[Path, Steering]]:
        for path in sorted(self._path.glob("*.json")):
            # A stray file must not end a paid run.
            with suppress(OSError, msgspec.DecodeError):
                yield path, _decode(path.read_bytes())
