"""A command's work on a source folder, kept for every source that agrees in the files that the command read.

What it read shows in access times. Each source file starts with one long past, which a read renews, and no
program can set it back without renewing the file's change time.
"""

import hashlib
import json
import os
import stat
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from siftloop.core.cache import built_once, cache_folder, digest
from siftloop.core.sandbox import Files
from siftloop.sandbox import files as disk
from siftloop.sandbox.process import in_thread

CANARY = ".siftloop-canary"
"""The work reads this file. If that leaves no mark, the disk keeps no access times and every file counts."""
_MOST_COPIED_ENTRIES, _MOST_COPIED_BYTES = 200, 4 << 20


@dataclass(frozen=True, slots=True)
class Build:
    tree: Path
    sources: Files
    read: list[str]

    def lay_out(self, folder: Path) -> dict[str, Path]:
        """Write the source as the command would have left it, less what is large enough to be mounted."""
        unread = {name: file for name, file in self.sources.items() if name not in self.read}
        large = _large_additions(self.tree, self.sources)
        folder.mkdir(exist_ok=True)
        disk.write(str(folder), [], disk.entries(self.tree, large))
        disk.write(str(folder), [], disk.entries(unread))
        return {name: self.tree / name for name in large}


async def build_once(recipe: str, sources: Files, work: Callable[[Path], Awaitable[None]]) -> Build:
    """`work` changes a copy of `sources` in place. `recipe` names all else that its result depends on."""
    # Looking for a file leaves no mark, so all names count.
    family = f"agents/builds/{digest(recipe, *sorted(sources))}"
    hashes = {name: digest(file.data, str(file.executable)) for name, file in sources.items()}
    for done in sorted((cache_folder() / family).glob("*.done")):
        if (record := done.with_suffix("") / "read.json").exists():
            read = json.loads(record.read_bytes())
            if read.items() <= hashes.items():
                return Build(record.with_name("tree"), sources, list(read))

    async def build(folder: Path) -> None:
        (tree := folder / "tree").mkdir()
        before = await in_thread(_plant, tree, sources)
        await work(tree)
        names = await in_thread(_reap, tree, sources, before)
        await in_thread(_share, tree, sources)
        (folder / "read.json").write_text(json.dumps({name: hashes[name] for name in names}))

    folder = await built_once(f"{family}/{digest(json.dumps(hashes, sort_keys=True))}", build)
    return Build(folder / "tree", sources, list(json.loads((folder / "read.json").read_bytes())))


def _marks(tree: Path, name: str) -> tuple[int, ...] | None:
    try:
        info = (tree / name).lstat()
    except OSError:
        return None
    return info.st_ino, info.st_atime_ns, info.st_ctime_ns


def _plant(tree: Path, sources: Files) -> dict[str, tuple[int, ...] | None]:
    disk.write(str(tree), [], disk.entries(sources))
    (tree / CANARY).write_text("?")
    for name in (*sources, CANARY):
        os.utime(tree / name, ns=(0, (tree / name).stat().st_mtime_ns))
    return {name: _marks(tree, name) for name in (*sources, CANARY)}


def _reap(tree: Path, sources: Files, before: dict[str, tuple[int, ...] | None]) -> list[str]:
    """The sources that were read, changed or copied."""
    marked = {name for name, marks in before.items() if _marks(tree, name) != marks}
    disk.remove(str(tree / CANARY))
    if CANARY not in marked:
        return list(sources)
    unread = {name: file.data for name, file in sources.items() if name not in marked}
    sizes, copies = set(map(len, unread.values())) - {0}, set()
    for folder, _, names in os.walk(tree):  # Some disks clone a file without reading it.
        for path in (Path(folder, name) for name in names):
            info = path.lstat()
            is_new = path.relative_to(tree).as_posix() not in unread
            if is_new and stat.S_ISREG(info.st_mode) and info.st_size in sizes:
                copies.add(path.read_bytes())
    return [name for name in sources if name in marked or unread[name] in copies]


def _share(tree: Path, sources: Files) -> None:
    """Store each file of the large additions once for all builds. They are only ever mounted read-only."""
    (pool := cache_folder() / "agents/files").mkdir(exist_ok=True)
    for top in (tree / name for name in _large_additions(tree, sources)):
        for path in (top, *(Path(folder, name) for folder, _, names in os.walk(top) for name in names)):
            with suppress(OSError):  # As on a disk without hard links: the copy stays.
                if stat.S_ISREG((info := path.lstat()).st_mode):
                    with path.open("rb") as file:
                        content = hashlib.file_digest(file, "sha256").hexdigest()
                    when = int(info.st_mtime) if path.suffix == ".py" else 0  # Its bytecode names that time.
                    _link(pool / f"{content}-{info.st_mode:o}-{when}", path, tree.with_name("link"))


def _link(pooled: Path, path: Path, spare: Path) -> None:
    if not pooled.exists():
        pooled.hardlink_to(path)
    elif not pooled.samefile(path):
        spare.unlink(missing_ok=True)
        spare.hardlink_to(pooled)
        spare.replace(path)


def _large_additions(tree: Path, sources: Files) -> set[str]:
    known = {"", *(parent.as_posix() for name in sources for parent in Path(name).parents)} - {"."}
    large, waiting = set(), [""]
    for prefix in waiting:
        for entry in list(os.scandir(tree / prefix)):
            name = f"{prefix}/{entry.name}".lstrip("/")
            if entry.is_symlink() or name in sources:  # A link is never followed on the host.
                continue
            if name in known and entry.is_dir():
                waiting.append(name)
            elif _is_large(entry):
                large.add(name)
    return large


def _is_large(entry: os.DirEntry[str]) -> bool:
    size, waiting = 0, [entry]
    for each in waiting:
        size += each.stat(follow_symlinks=False).st_size
        if size > _MOST_COPIED_BYTES or len(waiting) > _MOST_COPIED_ENTRIES:
            return True
        if each.is_dir(follow_symlinks=False):
            waiting += os.scandir(each)
    return False
