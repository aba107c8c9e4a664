"""Empty folders and copies of host folders, used again when a box has left them as they were."""

import os
import stat
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from siftloop.core.sandbox import Files
from siftloop.sandbox import files
from siftloop.sandbox.process import in_thread
from siftloop.sandbox.scratch import Scratch

Prints = dict[str, Hashable]
"""A fingerprint for each path. It holds the change time, which no program can set."""

_QUICK = 200
"""So many entries are looked at on the event loop; more take a thread."""
_KEPT = 128


def _fingerprint(path: str, info: os.stat_result) -> Hashable:
    if stat.S_ISDIR(info.st_mode):
        try:
            return info.st_mode, tuple(os.listxattr(path))
        except OSError:
            return info.st_mode
    if not info.st_ctime_ns % 1_000_000_000:  # Whole seconds are too coarse to show every change.
        return object()
    return info.st_mode, info.st_size, info.st_mtime_ns, info.st_ctime_ns


def survey(top: str, skip: frozenset[str] = frozenset(), most: float = _QUICK) -> tuple[Prints, int] | None:
    """A trusted folder's fingerprints and bytes, or None if it has more than `most` entries."""
    prints: Prints = {"": _fingerprint(top, os.stat(top))}
    waiting, size = [""], 0
    while waiting:
        prefix = waiting.pop()
        with os.scandir(f"{top}/{prefix}") as listing:
            for entry in listing:
                if (path := prefix + entry.name) not in skip:
                    prints[path] = _fingerprint(entry.path, info := entry.stat(follow_symlinks=False))
                    size += info.st_size
                    if stat.S_ISDIR(info.st_mode):
                        waiting.append(path + "/")
                if len(prints) > most:
                    return None
    return prints, size


@dataclass(slots=True)
class Folder:
    path: str
    origin: object
    prints: Prints


class Stock:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._idle: list[Folder] = []

    def _reuse(self, origin: object) -> Folder | None:
        for index in reversed(range(len(self._idle))):
            if self._idle[index].origin == origin:
                return self._idle.pop(index)
        return None

    def empty(self) -> Folder:
        return self._reuse(None) or self._make(None, {}, frozenset())

    async def copy(self, source: Path, skip: frozenset[str], prints: Prints | None) -> Folder:
        """`prints` are the source's, if they have been taken."""
        prints = prints or await in_thread(_all_prints, str(source), skip)
        origin = str(source), prints
        return self._reuse(origin) or await in_thread(self._make, origin, source, skip)

    def _make(self, origin: object, content: Path | Files, skip: frozenset[str]) -> Folder:
        os.mkdir(path := self._scratch.new_path())
        try:
            files.write(path, [], files.entries(content, skip))
        except OSError:
            files.remove(path)
            raise
        return Folder(path, origin, _all_prints(path, frozenset()))

    async def take_back(self, folders: list[Folder], trash: list[str]) -> None:
        for folder in folders:
            if len(folder.prints) <= _QUICK:
                restored = self._restore(folder, trash)
            else:
                restored = await in_thread(self._restore, folder, trash)
            if restored:
                self._idle.append(folder)
            else:
                trash.append(folder.path)
        while len(self._idle) > _KEPT:
            trash.append(self._idle.pop(0).path)
        if trash:
            await in_thread(lambda: list(map(files.remove, trash)))

    def _restore(self, folder: Folder, trash: list[str]) -> bool:
        """Move out a few additions, such as `__pycache__`. False if anything else has changed."""
        waiting, seen, added = [""], 1, list[str]()
        try:
            if _fingerprint(folder.path, os.stat(folder.path)) != folder.prints[""]:
                return False
            while waiting:
                prefix = waiting.pop()
                with os.scandir(f"{folder.path}/{prefix}") as listing:
                    for entry in listing:
                        if (path := prefix + entry.name) not in folder.prints:
                            added.append(entry.path)
                            if len(added) > min(len(folder.prints) - 1, _QUICK):
                                return False
                        elif (
                            _fingerprint(entry.path, entry.stat(follow_symlinks=False)) != folder.prints[path]
                        ):
                            return False
                        else:
                            seen += 1
                            waiting += [path + "/"] * entry.is_dir(follow_symlinks=False)
            for path in added:
                trash.append(self._scratch.new_path())
                os.rename(path, trash[-1])
        except OSError:
            return False
        return seen == len(folder.prints)


def _all_prints(top: str, skip: frozenset[str]) -> Prints:
    return (survey(top, skip, float("inf")) or ({}, 0))[0]
