"""Reading, writing and removing folders that a sandboxed program has had its hands on.

Below the root, each step is taken from an open folder and follows no link.
"""

import math
import os
import stat
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from siftloop.core.errors import SandboxError, TooLargeError
from siftloop.core.sandbox import File, Files

Keep = Callable[[str], bool]
"""Whether to take a file, by its relative path."""

MAX_BYTES = 256 << 20
MAX_ENTRIES = 200_000
MAX_DEPTH = 100
BLOCK = 4096
_PIECE = 1 << 20
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW


def split(relative: str) -> list[str]:
    parts = [part for part in relative.split("/") if part not in ("", ".")]
    if ".." in parts or relative.startswith("/") or "\0" in relative:
        raise SandboxError(f"{relative!r} is not a path inside its folder.")
    return parts


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def inner(folder: str, paths: Iterable[str]) -> set[str]:
    """Those of `paths` that lie inside `folder`, relative to it."""
    return {path[len(folder) :].lstrip("/") for path in paths if path != folder and is_below(path, folder)}


def _mode(name: str, parent: int | None) -> int:
    try:
        return os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode
    except FileNotFoundError:
        return 0


def _enter(name: str, parent: int | None, create: bool = False) -> int:
    """Open a folder whatever its permissions. With `create`, anything else in its place gives way."""
    mode = _mode(name, parent)
    if not stat.S_ISDIR(mode):
        if not create:
            raise NotADirectoryError(name)
        if mode:
            os.unlink(name, dir_fd=parent)
        os.mkdir(name, dir_fd=parent)
    elif mode & 0o700 != 0o700:
        os.chmod(name, stat.S_IMODE(mode) | 0o700, dir_fd=parent)
    return os.open(name, _FOLDER, dir_fd=parent)


@contextmanager
def _folder(root: str | int, parts: Sequence[str], create: bool = False) -> Iterator[int]:
    folder = os.dup(root) if isinstance(root, int) else _enter(root, None)
    try:
        for part in parts:
            folder, parent = _enter(part, folder, create), folder
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def _clear(name: str, parent: int) -> None:
    """Remove whatever has this name. Depth costs neither stack, nor path length, nor open files."""
    if not stat.S_ISDIR(mode := _mode(name, parent)):
        if mode:
            os.unlink(name, dir_fd=parent)
        return
    with _folder(parent, [name]) as top:
        waiting, prefix, count = os.listdir(top), os.urandom(8).hex(), 0
        while waiting:
            if not stat.S_ISDIR(_mode(child := waiting.pop(), top)):
                os.unlink(child, dir_fd=top)
                continue
            with _folder(top, [child]) as folder:
                for entry in list(os.scandir(folder)):
                    if not entry.is_dir(follow_symlinks=False):
                        os.unlink(entry.name, dir_fd=folder)
                        continue
                    os.close(_enter(entry.name, folder))  # Moving a folder takes write permission on it.
                    waiting.append(f"{prefix}{(count := count + 1)}")
                    os.rename(entry.name, waiting[-1], src_dir_fd=folder, dst_dir_fd=top)
            os.rmdir(child, dir_fd=top)
    os.rmdir(name, dir_fd=parent)


def remove(path: str) -> None:
    parent, name = os.path.split(path)
    with suppress(FileNotFoundError, NotADirectoryError), _folder(parent, []) as folder:
        _clear(name, folder)


def clear(root: str, parts: Sequence[str]) -> None:
    with _folder(root, parts, create=True) as folder:
        for name in os.listdir(folder):
            _clear(name, folder)


def make_mount_point(root: str, parts: Sequence[str], is_folder: bool) -> None:
    """Mounting follows links, so each step of the way has to be real."""
    with _folder(root, parts if is_folder else parts[:-1], create=True) as folder:
        if not is_folder and not stat.S_ISREG(_mode(parts[-1], folder)):
            _clear(parts[-1], folder)
            os.close(os.open(parts[-1], _NEW_FILE, 0o644, dir_fd=folder))


class Chunk(NamedTuple):
    """A folder, a link, or one piece of a file, so that a file of any size takes little memory."""

    path: str
    mode: int
    data: bytes = b""
    offset: int = 0
    modified_ns: int | None = None


def entries(content: Files | Path, skip: Container[str] = ()) -> Iterator[Chunk]:
    """From a host folder, links stay links, times are kept, and special files and `skip` are left out."""
    if isinstance(content, Path):
        return _host_entries(str(content), "", skip)
    return (
        Chunk(path, stat.S_IFREG | (0o755 if executable else 0o644), data[offset : offset + _PIECE], offset)
        for path, (data, executable) in content.items()
        for offset in range(0, len(data) or 1, _PIECE)
    )


def _host_entries(folder: str, prefix: str, skip: Container[str]) -> Iterator[Chunk]:
    for item in list(os.scandir(folder)):
        if (path := prefix + item.name) in skip:
            continue
        if item.is_symlink():
            yield Chunk(path, stat.S_IFLNK, os.readlink(os.fsencode(item)))
        elif item.is_dir():
            yield Chunk(path, stat.S_IFDIR)
            yield from _host_entries(item.path, path + "/", skip)
        elif item.is_file():
            yield from pieces(item.path, path)


def pieces(source: str, path: str, start: int = 0) -> Iterator[Chunk]:
    with open(source, "rb") as file:
        info = os.fstat(file.fileno())
        file.seek(start)
        for offset in range(start, info.st_size or 1, _PIECE):
            data = file.read(min(_PIECE, info.st_size - offset))
            yield Chunk(path, info.st_mode | 0o600, data, offset, info.st_mtime_ns)


def batch(content: Iterator[Chunk]) -> list[Chunk]:
    """The next few megabytes, to be sent as one message. Empty at the end."""
    taken, size = [], 0
    for chunk in content:
        taken.append(chunk)
        if (size := size + len(chunk.data) + BLOCK) > 4 * _PIECE:
            break
    return taken


def write(root: str, parts: Sequence[str], content: Iterable[Chunk]) -> None:
    """Whatever stands in an entry's way is replaced."""
    with _folder(root, parts, create=True) as top:
        for entry in content:
            *parents, name = split(entry.path)
            with _folder(top, parents, create=True) as folder:
                _write(name, folder, entry)


def _write(name: str, folder: int, entry: Chunk) -> None:
    if stat.S_ISDIR(entry.mode):
        os.close(_enter(name, folder, create=True))
        return
    if not entry.offset:
        _clear(name, folder)
    if stat.S_ISLNK(entry.mode):
        os.symlink(entry.data, name, dir_fd=folder)
        return
    flags = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW if entry.offset else _NEW_FILE
    with open(os.open(name, flags, entry.mode & 0o777, dir_fd=folder), "wb") as file:
        file.write(entry.data)
        file.flush()
        if entry.modified_ns is not None:
            os.utime(file.fileno(), ns=(entry.modified_ns, entry.modified_ns))


@contextmanager
def _peek(name: str, parent: int | None) -> Iterator[int]:
    """Open a folder that a running program may swap for a link, or has shut. Linux only."""
    handle = os.open(name, os.O_PATH | _FOLDER, dir_fd=parent)
    with ExitStack() as undo:
        undo.callback(os.close, handle)
        pinned, mode = f"/proc/self/fd/{handle}", stat.S_IMODE(os.fstat(handle).st_mode)
        if not os.access(pinned, os.R_OK | os.X_OK):
            os.chmod(pinned, mode | 0o500)
            undo.callback(os.chmod, pinned, mode)
        undo.callback(os.close, folder := os.open(pinned, os.O_RDONLY))
        yield folder


def usage(root: str, since_ns: int = 0) -> float:
    """Bytes on disk of what has changed since then. Safe while a program is still at work there."""

    def measure(name: str, parent: int | None, depth: int) -> float:
        if depth > 2 * MAX_DEPTH:
            return math.inf
        size = 0.0
        with suppress(OSError):
            info = os.stat(name, dir_fd=parent, follow_symlinks=False)
            if info.st_ctime_ns >= since_ns:
                size = max(info.st_blocks * 512 / (info.st_nlink or 1), BLOCK)
            if stat.S_ISDIR(info.st_mode) and (parent is None or info.st_dev == os.fstat(parent).st_dev):
                with _peek(name, parent) as folder:
                    size += sum(measure(child, folder, depth + 1) for child in os.listdir(folder))
        return size

    return measure(root, None, 0)


def is_large(top: str, most_bytes: int, most_entries: int = 200) -> bool:
    """Of a file or a folder in which nothing runs. It looks no further than it must."""
    size, waiting = 0, [top]
    for path in waiting:
        size += (info := os.lstat(path)).st_size
        if size > most_bytes or len(waiting) > most_entries:
            return True
        if stat.S_ISDIR(info.st_mode):
            waiting += (f"{path}/{name}" for name in os.listdir(path))
    return False


class Allowance:
    """What one `get` may still bring back."""

    def __init__(self) -> None:
        self._bytes, self._entries = MAX_BYTES, MAX_ENTRIES

    def take(self, path: str, size: int) -> None:
        self._bytes -= size
        self._entries -= 1
        if self._bytes < 0 or self._entries < 0 or path.count("/") >= MAX_DEPTH:
            raise TooLargeError(
                f"The files left in the sandbox are past the limit of {MAX_BYTES >> 20} MB, "
                f"{MAX_ENTRIES} files or {MAX_DEPTH} levels of folders."
            )


def is_text(name: str) -> bool:
    """Whether a name is valid UTF-8. No record could hold one that is not."""
    return name.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in name)


def read(root: str, parts: Sequence[str], keep: Keep | None) -> Files:
    files: Files = {}
    allowance = Allowance()

    def visit(folder: int, prefix: str) -> None:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            path = prefix + entry.name
            if not is_text(entry.name):
                continue
            if entry.is_dir(follow_symlinks=False):
                allowance.take(path, 0)
                with _folder(folder, [entry.name]) as child:
                    visit(child, path + "/")
            elif entry.is_file(follow_symlinks=False) and (keep is None or keep(path)):
                info = entry.stat(follow_symlinks=False)
                allowance.take(path, info.st_size)
                if not info.st_mode & 0o400:
                    os.chmod(entry.name, info.st_mode & 0o777 | 0o400, dir_fd=folder)
                flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
                with open(os.open(entry.name, flags, dir_fd=folder), "rb") as file:
                    files[path] = File(file.read(info.st_size), bool(info.st_mode & 0o100))

    with suppress(NotADirectoryError), _folder(root, parts) as top:
        visit(top, "")
    return files
