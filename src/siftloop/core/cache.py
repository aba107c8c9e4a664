"""This machine's cache of work that is done once, such as a built toolchain or installed dependencies."""

import asyncio
import hashlib
import os
import shutil
import stat
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from siftloop.core.lock import take_lock, waited_lock

T = TypeVar("T")


def cache_folder() -> Path:
    if chosen := os.environ.get("SIFTLOOP_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "siftloop"


def digest(*parts: bytes | str | Path) -> str:
    """A hash of values, and of the names and content of files and folders (less `.git`)."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            for file in _files_below(part):
                with file.open("rb") as opened:
                    content = hashlib.file_digest(opened, "sha256").digest()
                hasher.update(os.fsencode(file.relative_to(part)) + b"\0" + content)
        else:
            data = part.encode() if isinstance(part, str) else part
            hasher.update(len(data).to_bytes(8) + data)
    return hasher.hexdigest()[:32]


def _files_below(path: Path) -> list[Path]:
    found = [path]
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [name for name in subfolders if name != ".git"]
        found += (Path(folder, name) for name in names)
    return sorted(file for file in found if file.is_file())


async def built_once(name: str, build: Callable[[Path], Awaitable[None]]) -> Path:
    """The cache's folder `name`, which `build` fills if no job or process has finished doing so.

    An absolute `name` is a folder outside the cache.
    """
    entry = _CachedFolder(cache_folder() / name)
    if not entry.is_built():
        while not (lock := take_lock(entry.lock_path(), wait_s=0)):
            await asyncio.sleep(0.1)
        with lock:
            if not entry.is_built():
                with entry.building():
                    await build(entry.folder)
    return entry.folder


def built_once_blocking(name: str, build: Callable[[Path], None]) -> Path:
    """`built_once` for code that cannot await."""
    entry = _CachedFolder(cache_folder() / name)
    if not entry.is_built():
        with waited_lock(entry.lock_path()):
            if not entry.is_built():
                with entry.building():
                    build(entry.folder)
    return entry.folder


class _CachedFolder:
    """A folder of the cache, which counts only once a mark stands beside it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._done = folder, folder.with_name(f"{folder.name}.done")

    def is_built(self) -> bool:
        return self._done.exists() and self.folder.exists()

    def lock_path(self) -> Path:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        return self.folder.with_name(f"{self.folder.name}.lock")

    @contextmanager
    def building(self) -> Iterator[None]:
        self._done.unlink(missing_ok=True)
        open_up(self.folder)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        yield
        self._done.touch()


async def computed_once(name: str, compute: Callable[[], Awaitable[T]], kind: type[T]) -> T:
    """The value in the cache's JSON file `name`, which needs a folder of its own."""
    folder, _, file = name.rpartition("/")

    async def build(place: Path) -> None:
        (place / file).write_bytes(msgspec.json.encode(await compute()))

    return msgspec.json.decode((await built_once(folder, build) / file).read_bytes(), type=kind)


def open_up(folder: Path) -> None:
    """Let the owner read and remove all that a build left. Some tools lock their folders."""
    waiting = [folder] if os.path.lexists(folder) else []
    for path in waiting:
        mode = path.lstat().st_mode
        needed = stat.S_IRWXU if stat.S_ISDIR(mode) else stat.S_IRUSR
        if mode & needed != needed and not stat.S_ISLNK(mode):
            path.chmod(mode | needed)
        if stat.S_ISDIR(mode):
            waiting += path.iterdir()
