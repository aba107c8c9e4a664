"""`Files` to and from the host's disk."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from siftloop.core.cache import digest
from siftloop.core.sandbox import File, Files


class GrowingFolder(NamedTuple):
    """A folder that is only ever added to. A list of the additions lets a copy catch up with no scan."""

    path: Path

    def announce(self, names: Iterable[str]) -> None:
        """These files or folders have been written whole, or these files appended to."""
        with (self.path / ".added").open("ab") as added:
            added.write(b"".join(os.fsencode(name) + b"\0" for name in names))

    def announced(self, position: int) -> tuple[list[str], int]:
        """The names after `position`, and the position after them."""
        with (self.path / ".added").open("a+b") as added:
            added.seek(position)
            *names, unfinished = added.read().split(b"\0")
            return list(map(os.fsdecode, names)), added.tell() - len(unfinished)


def read_file(path: Path) -> File:
    return File(path.read_bytes(), bool(path.stat().st_mode & 0o100))


def write_files(files: Files, folder: Path) -> None:
    for name, file in files.items():
        path = folder / name
        # A run folder may come from someone else.
        if not path.resolve().is_relative_to(folder.resolve()) or ".git" in Path(name).parts:
            raise ValueError(f"{name!r} does not name a file of {folder}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.data)
        path.chmod(0o755 if file.executable else 0o644)


def changed_files(old: Files, new: Files) -> list[str]:
    """Those that were added or removed too."""
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))


def files_digest(files: Files) -> str:
    names = sorted(files)
    return digest(repr([(name, files[name].executable) for name in names]), *(files[n].data for n in names))


def size_of(files: Files) -> int:
    return sum(len(file.data) for file in files.values())
