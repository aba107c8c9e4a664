"""Limits that are kept by watching: the disk always, memory and processes where there is no cgroup."""

import os
import resource
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from siftloop.core.errors import SandboxError
from siftloop.sandbox import files

_FULL_BELOW = 8 << 20
_OPEN_FILES = 10_240


class DiskFullError(SandboxError):
    pass


@contextmanager
def host_errors() -> Iterator[None]:
    """A failure of the host, such as a full disk, is never the agent's."""
    try:
        yield
    except OSError as error:
        raise SandboxError(f"The sandbox failed on this machine: {error}.") from error


def raise_open_files() -> None:
    """The usual 1,024, which Docker 29 also sets, is less than one agent's connections may take."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        if 0 < soft < _OPEN_FILES:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (hard if 0 < hard < _OPEN_FILES else _OPEN_FILES, hard)
            )


class DiskWatch:
    """Measures a box's folders only when the disk has lost enough room for them to be past the limit."""

    def __init__(self, disk: str, folders: Sequence[str], megabytes: int, since_ns: int = 0) -> None:
        self._disk, self._folders, self._since_ns = disk, folders, since_ns
        self._limit = megabytes << 20
        self._before = os.statvfs(disk)
        self._at_most: float = 0

    def is_due(self) -> bool:
        before, now = self._before, os.statvfs(self._disk)
        self._before = now
        self._at_most += max(before.f_bfree - now.f_bfree, 0) * now.f_frsize
        self._at_most += max(before.f_ffree - now.f_ffree, 0) * files.BLOCK
        return self._at_most >= self._limit or self._is_full()

    def _is_full(self) -> bool:
        disk = self._before
        return disk.f_bavail * disk.f_frsize < _FULL_BELOW or disk.f_favail < 16 < disk.f_files

    def is_passed(self, proc: Path | None = None) -> bool:
        """Slow. A disk that is full before the limit is reached raises `SandboxError`."""
        self._at_most = sum(files.usage(folder, self._since_ns) for folder in self._folders)
        self._at_most += _deleted_but_open(proc) if proc else 0
        if self._at_most < self._limit and self._is_full():
            raise DiskFullError(
                "The disk that holds the sandbox's files is full. Free some room on it, or set TMPDIR."
            )
        return self._at_most >= self._limit


def _processes(proc: Path) -> list[Path]:
    try:
        return [folder for folder in proc.iterdir() if folder.name.isdigit()]
    except OSError:
        return []


def _deleted_but_open(proc: Path) -> int:
    sizes = {}
    for process in _processes(proc):
        with suppress(OSError):
            for link in (process / "fd").iterdir():
                if not (info := link.stat()).st_nlink:
                    sizes[info.st_dev, info.st_ino] = info.st_blocks * 512
    return sum(sizes.values())


def passed_limit(proc: Path, memory_mb: int, processes: int) -> str | None:
    """The limit that the processes in a box's own /proc have passed together, if any."""
    threads = kilobytes = 0
    for process in _processes(proc):
        with suppress(OSError):
            for line in (process / "status").read_bytes().split(b"\n"):
                name, _, value = line.partition(b":")
                if name == b"Threads":
                    threads += int(value)
                elif name == b"RssAnon":
                    kilobytes += int(value.split()[0])
    if kilobytes > memory_mb << 10:  # That counted what forks share once for each; this is exact, and slower.
        kilobytes = sum(map(_own_kilobytes, _processes(proc)))
    with suppress(OSError):
        shared = os.statvfs(proc.with_name("dev"))
        kilobytes += (shared.f_blocks - shared.f_bfree) * shared.f_frsize >> 10
    return "memory_mb" if kilobytes > memory_mb << 10 else "processes" if threads > processes else None


def _own_kilobytes(process: Path) -> int:
    for name, field in (("smaps_rollup", b"\nPss_Anon:"), ("status", b"\nRssAnon:")):
        with suppress(OSError, IndexError):
            return int((process / name).read_bytes().split(field)[1].split()[0])
    return 0
