"""Asking the kernel which files are opened, by any process and through any mount."""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_ANY_USE, _ONE_SHOT = 0xFFF, 0x8000_0000
"""Opened, read, changed, linked, moved or removed; reported once."""
_EVENT = struct.Struct("iIII")


class OpenWatch:
    """With inotify. A file that cannot be watched, as off Linux, never counts as untouched."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        libc = ctypes.CDLL(None)
        self._fd = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if hasattr(libc, "inotify_init1") else -1
        self._untouched: dict[int, str] = {}
        for name in names if self._fd >= 0 else ():
            watch = libc.inotify_add_watch(self._fd, os.fsencode(folder / name), _ANY_USE | _ONE_SHOT)
            if watch >= 0:
                self._untouched[watch] = name

    def untouched(self) -> set[str]:
        with suppress(BlockingIOError):
            while self._untouched:
                for watch, *_ in _EVENT.iter_unpack(os.read(self._fd, 1 << 16)):
                    if watch < 0:  # The queue ran over.
                        self._untouched.clear()
                    self._untouched.pop(watch, None)
        return set(self._untouched.values())

    def close(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
