"""Files and folders that travel by hash, from the coordinator's disk into each node's cache."""

import ast
import asyncio
import hashlib
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Literal, NamedTuple

from siftloop.cluster.link import Link
from siftloop.core.cache import built_once, digest
from siftloop.core.errors import InputError, SandboxError
from siftloop.sandbox.process import in_thread

FOLDER = "cluster"
"""In a node's cache."""
PIECE_BYTES = 4 << 20
_LONGEST_KEY = 8192
_GIT_HISTORY = {"HEAD", "objects", "refs", "packed-refs", "shallow"}
"""The rest of a git folder stays behind: its settings and logs may hold a login."""


class Entry(NamedTuple):
    name: str
    kind: Literal["folder", "file", "program", "link"]
    size: int = 0
    content: str = ""
    """A file's hash, or a link's target."""


class _Parcel(NamedTuple):
    entries: list[Entry]
    sources: list[Path]
    offsets: list[int]
    """Where each entry starts, with all the files' bytes laid end to end."""


class Depot:
    """The coordinator's side. A node can read only what was offered, and nothing that holds a key."""

    def __init__(self, scrub: Callable[[bytes], bytes]) -> None:
        self._scrub = scrub
        self._hashes: dict[tuple[tuple[str, Path], ...], str] = {}
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._parcels: dict[str, _Parcel] = {}

    async def offer(self, paths: Mapping[str, Path], keep: Callable[[str], bool] = bool) -> str:
        """The hash of a folder that holds each of `paths` under its name."""
        key = tuple(paths.items())
        async with self._turns[key]:
            if key not in self._hashes:
                parcel = await in_thread(self._survey, paths, keep)
                self._hashes[key] = hash = digest(repr(parcel.entries))
                self._parcels[hash] = parcel
        return self._hashes[key]

    async def listing(self, hash: str) -> list[Entry]:
        return self._parcels[hash].entries

    async def piece(self, hash: str, offset: int) -> bytes:
        try:
            return await in_thread(_read_piece, self._parcels[hash], offset)
        except OSError as error:
            raise SandboxError(f"The coordinator cannot read {error.filename} any more.") from None

    def _survey(self, paths: Mapping[str, Path], keep: Callable[[str], bool]) -> _Parcel:
        try:
            found = dict(pair for name, path in paths.items() for pair in _below(name, path.resolve(), keep))
            entries = [self._entry(name, path) for name, path in found.items()]
        except OSError as error:
            raise InputError(f"{error.filename} cannot be sent to the cluster: {error.strerror}.") from None
        return _Parcel(entries, list(found.values()), [0, *accumulate(entry.size for entry in entries)])

    def _entry(self, name: str, path: Path) -> Entry:
        if path.is_symlink():
            return Entry(name, "link", content=str(path.readlink()))
        if path.is_dir():
            return Entry(name, "folder")
        hasher, tail = hashlib.sha256(), b""
        with path.open("rb") as file:
            while data := file.read(PIECE_BYTES):
                hasher.update(data)
                if self._scrub(joined := tail + data) != joined:
                    raise InputError(
                        f"{path} holds one of your keys, and would go to every node. Remove the key."
                    )
                tail = data[-_LONGEST_KEY:]
            return Entry(
                name, "program" if path.stat().st_mode & 0o100 else "file", file.tell(), hasher.hexdigest()
            )


def _below(name: str, path: Path, keep: Callable[[str], bool]) -> Iterator[tuple[str, Path]]:
    yield name, path
    if path.is_dir() and not path.is_symlink():
        is_git = path.name.endswith(".git") and (path / "objects").is_dir()
        for child in sorted(path.iterdir()):
            is_plain = child.is_symlink() or child.is_file() or child.is_dir()
            if (
                is_plain
                and keep(inner := f"{name}/{child.name}")
                and (not is_git or child.name in _GIT_HISTORY)
            ):
                yield from _below(inner, child, keep)


def _spans(entries: list[Entry], offsets: list[int], offset: int) -> Iterator[tuple[int, int, int]]:
    """The files in the piece at `offset`: each one's index, and the start and size of its part."""
    end = min(offset + PIECE_BYTES, offsets[-1])
    while offset < end:
        index = bisect_right(offsets, offset) - 1
        start = offset - offsets[index]
        yield index, start, (size := min(entries[index].size - start, end - offset))
        offset += size


def _read_piece(parcel: _Parcel, offset: int) -> bytes:
    parts = []
    for index, start, size in _spans(parcel.entries, parcel.offsets, offset):
        with parcel.sources[index].open("rb") as file:
            parts.append(os.pread(file.fileno(), size, start).ljust(size))
    return b"".join(parts)


def fetch(link: Link, hash: str) -> Awaitable[Path]:
    """On a node: the parcel's folder, copied from the coordinator unless the cache has it."""
    return built_once(f"{FOLDER}/{hash}", partial(_download, link, hash))


async def _download(link: Link, hash: str, folder: Path) -> None:
    entries: list[Entry] = await link.call("listing", hash)
    offsets = [0, *accumulate(entry.size for entry in entries)]

    def append(offset: int, piece: memoryview) -> None:
        for index, _, size in _spans(entries, offsets, offset):
            with (folder / entries[index].name).open("ab") as file:
                file.write(piece[:size])
            piece = piece[size:]

    await in_thread(_lay_out, entries, folder)
    for offset in range(0, offsets[-1], PIECE_BYTES):
        await in_thread(append, offset, memoryview(await link.call("piece", hash, offset)))
    await in_thread(_verify, entries, folder)


def _lay_out(entries: list[Entry], folder: Path) -> None:
    folder.parent.chmod(0o700)  # Hidden tests and private labels lie here.
    for entry in entries:
        (path := folder / entry.name).parent.mkdir(parents=True, exist_ok=True)
        if entry.kind == "link":
            path.symlink_to(entry.content)
        elif entry.kind == "folder":
            path.mkdir(exist_ok=True)
        else:
            path.touch(0o755 if entry.kind == "program" else 0o644)


def _verify(entries: list[Entry], folder: Path) -> None:
    for entry in entries:
        if entry.size:
            with (folder / entry.name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != entry.content:
                    raise SandboxError(f"{entry.name} was changed during the run. Restore it.")


def plug_in_files(names: Iterable[str], folder: Path) -> dict[str, Path]:
    """What lies in `folder` of the modules named as `module:Class`, and of all that they import."""
    waiting, seen = [name.partition(":")[0] for name in names if ":" in name], set[str]()
    found: dict[str, Path] = {}
    while waiting:
        if (module := waiting.pop().partition(".")[0]) in seen:
            continue
        seen.add(module)
        for path in (folder / f"{module}.py", folder / module):
            spec = find_spec(module) if path.exists() else None
            if spec and str(path) in (spec.origin, *(spec.submodule_search_locations or ())):
                found[path.name] = path
                for file in path.rglob("*.py") if path.is_dir() else [path]:
                    waiting += _imports(file)
    return found


def _imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # Then nothing can import it either.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
