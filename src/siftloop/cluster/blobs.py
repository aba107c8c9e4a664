"""Moving files from the coordinator to a node. Nothing is sent twice.

All of it goes as chunks that the node writes to its disk. A fixed folder is known by its hash, a file in
memory by its own, and a growing folder by how far its list of additions has been read.
"""

import asyncio
import hashlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from siftloop.core.cache import built_once, digest
from siftloop.core.errors import InputError, SandboxError
from siftloop.core.files import GrowingFolder
from siftloop.core.sandbox import File, Files
from siftloop.sandbox import files as disk
from siftloop.sandbox.files import Chunk, Keep
from siftloop.sandbox.limits import host_errors
from siftloop.sandbox.process import in_thread
from siftloop.transport.rpc import Link

FOLDER = "cluster"
"""In a node's cache."""
_LONGEST_KEY = 8192
_GIT_HISTORY = {"HEAD", "objects", "refs", "packed-refs", "shallow"}
"""The rest of a git folder stays behind: its settings and logs may hold a login."""


class HashedFiles(dict[str, tuple[str, bool]]):
    """`Files` whose content the node has, with a hash in its place."""


class FolderHashes:
    """Each fixed folder's hash, taken once for all nodes. One that holds a key gets none."""

    def __init__(self, scrub: Callable[[bytes], bytes]) -> None:
        self._scrub = scrub
        self._known: dict[object, str] = {}
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def of(self, paths: Mapping[str, Path], keep: Keep) -> str:
        async with self._turns[key := tuple(paths.items())]:
            if key not in self._known:
                hasher = hashlib.sha256()
                await in_thread(sum, (1 for _ in self.read(paths, keep, hasher.update)))
                self._known[key] = hasher.hexdigest()
        return self._known[key]

    def read(self, paths: Mapping[str, Path], keep: Keep, note: Callable[[bytes], None]) -> Iterator[Chunk]:
        """A folder that holds each of `paths` under its name. `note` gets all that its hash covers."""
        tail = b""
        try:
            for name, path in (pair for top in paths for pair in _below(top, paths[top].resolve(), keep)):
                for chunk in _chunks(name, path):
                    if self._scrub(joined := (tail if chunk.offset else b"") + chunk.data) != joined:
                        raise InputError(
                            f"{path} holds one of your keys, and would go to every node. Remove the key."
                        )
                    tail = chunk.data[-_LONGEST_KEY:]
                    note(ascii([name, stat.S_IFMT(chunk.mode), chunk.mode & 0o100, len(chunk.data)]).encode())
                    note(chunk.data)
                    yield chunk
        except OSError as error:
            raise InputError(f"{error.filename} cannot be sent to the cluster: {error.strerror}.") from None


def _below(name: str, path: Path, keep: Keep = bool) -> Iterator[tuple[str, Path]]:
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


def _chunks(name: str, path: Path, start: int = 0) -> Iterator[Chunk]:
    if stat.S_ISLNK(mode := path.lstat().st_mode):
        yield Chunk(name, stat.S_IFLNK, os.fsencode(path.readlink()))
    elif stat.S_ISDIR(mode):
        yield Chunk(name, stat.S_IFDIR)
    else:
        yield from disk.pieces(str(path), name, start)


@dataclass(slots=True)
class _Mirror:
    """How much of a growing folder a node has."""

    position: int = 0
    sizes: dict[str, int] = field(default_factory=dict)
    """Of what was announced by its own name, and so may be announced again."""
    names: dict[int, str] = field(default_factory=dict)
    """By inode, for files that have several."""

    def additions(self, top: Path, announced: list[str], links: list[tuple[str, str]]) -> Iterator[Chunk]:
        own = dict.fromkeys(announced)
        for added in own:
            for name, path in _below(added, top / added, lambda inner: inner not in own):
                info = path.lstat()
                is_shared = info.st_nlink > 1 and stat.S_ISREG(info.st_mode)
                if is_shared and (first := self.names.setdefault(info.st_ino, name)) != name:
                    links.append((name, first))
                    continue
                for chunk in _chunks(name, path, self.sizes.get(name, 0)):
                    if name == added:
                        self.sizes[name] = chunk.offset + len(chunk.data)
                    yield chunk


class BlobSender:
    """The coordinator's side, for one node. The paths that it gives are the node's."""

    def __init__(self, link: Link, hashes: FolderHashes) -> None:
        self._link, self._hashes = link, hashes
        self._offered: dict[str, tuple[Mapping[str, Path], Keep]] = {}
        self._folders: dict[str, Path] = {}
        self._blobs: set[str] = set()
        self._mirrors: dict[Path, _Mirror] = {}
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        link.offer(self.fill_folder)

    async def folder(self, paths: Mapping[str, Path], keep: Keep = bool) -> Path:
        """A folder in the node's cache that holds each of `paths` under its name."""
        if (hash := await self._hashes.of(paths, keep)) not in self._folders:
            self._offered[hash] = paths, keep
            self._folders[hash] = await self._link.call("cached_folder", hash)
        return self._folders[hash]

    async def path(self, path: Path) -> Path:
        return await self.folder({path.name: path}) / path.name

    async def fill_folder(self, hash: str, folder: Path) -> None:
        hasher = hashlib.sha256()
        await self._send(folder, self._hashes.read(*self._offered[hash], hasher.update))
        if hasher.hexdigest() != hash:
            raise SandboxError(f"{', '.join(self._offered[hash][0])} was changed during the run. Restore it.")

    async def files(self, files: Files) -> HashedFiles:
        hashed = await in_thread(
            HashedFiles, ((name, (digest(file.data), file.executable)) for name, file in files.items())
        )
        async with self._turns["blobs"]:
            new = {
                hash: File(files[name].data) for name, (hash, _) in hashed.items() if hash not in self._blobs
            }
            await self._send(Path("blobs"), disk.entries(new))
            self._blobs.update(new)
        return hashed

    async def mirror(self, folder: GrowingFolder) -> GrowingFolder:
        """Bring the node's copy up to date."""
        name = Path(f"mirror-{digest(str(folder.path))}")
        async with self._turns[name]:
            # A transfer that is cut short forgets the copy, so that the next one starts again.
            mirror, links = self._mirrors.pop(name, None) or _Mirror(), list[tuple[str, str]]()
            announced, mirror.position = folder.announced(mirror.position)
            await self._send(name, mirror.additions(folder.path, announced, links))
            copy = GrowingFolder(await self._link.call("link_files", name, links))
            self._mirrors[name] = mirror
        return copy

    async def _send(self, folder: Path, chunks: Iterator[Chunk]) -> None:
        while batch := await in_thread(disk.batch, chunks):
            await self._link.call("write_chunks", folder, batch)


class BlobReceiver:
    """The node's side. A relative folder lies in `scratch`."""

    def __init__(self, link: Link, scratch: Path) -> None:
        self._link, self._scratch = link, scratch
        link.offer(self.cached_folder, self.write_chunks, self.link_files)

    async def cached_folder(self, hash: str) -> Path:
        async def build(folder: Path) -> None:
            folder.parent.chmod(0o700)  # Hidden tests and private labels lie here.
            await self._link.call("fill_folder", hash, folder)

        return await built_once(f"{FOLDER}/{hash}", build)

    async def write_chunks(self, folder: Path, chunks: list[Chunk]) -> None:
        with host_errors():
            (folder := self._scratch / folder).mkdir(exist_ok=True)
            await in_thread(disk.write, str(folder), [], chunks)

    async def link_files(self, folder: Path, links: list[tuple[str, str]]) -> Path:
        def link() -> None:
            for name, first in links:
                with suppress(FileExistsError):
                    (folder / name).hardlink_to(folder / first)

        folder = self._scratch / folder
        with host_errors():
            await in_thread(link)
        return folder

    async def files(self, hashed: HashedFiles) -> Files:
        blobs = self._scratch / "blobs"
        return await in_thread(
            lambda: {name: File((blobs / hash).read_bytes(), runs) for name, (hash, runs) in hashed.items()}
        )
