"""A command's work on a source folder, kept for every source that agrees in all that the command used.

The kernel reports each file that is opened, linked, moved or changed. Of the others a command can learn
only the name, the mode, the time and the size. Names and modes are in every key, and times say nothing of
the content. No report tells who asked for a size, so one counts wherever there is a sign of that: the
command's scripts have a way to ask, or they name the file, or the results hold that number.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from siftloop.core.cache import digest
from siftloop.core.sandbox import File, Files
from siftloop.environments.opens import OpenWatch
from siftloop.environments.pool import SHARED, share
from siftloop.environments.store import BuildStore
from siftloop.sandbox import files as disk
from siftloop.sandbox.process import in_thread

CANARY = ".siftloop-canary"
"""The work opens this file. If that goes unseen, as from a virtual machine, every file counts."""
_KEYING = "opens"
_WORD, _NUMBER = re.compile(rb"[\w.-]+"), re.compile(rb"(?<![\w.:-])\d+(?![\w.:-])")
_ASKS_SIZES = re.compile(
    rb"\b(?:l?[sS]tat(?:Sync)?|getsize|st_size|filesize|du|wc|ls +-\w*[ls]\w*)\b"
    rb"|\s-(?:size|printf)\b|\.metadata\("
)
_IMPLIED_SCRIPTS = ("package.json", "Makefile", "makefile", "GNUmakefile", "justfile", "setup.py", "build.rs")
"""Tools run these without being given their names."""
_MOST_COPIED_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class Build:
    tree: Path
    sources: Files
    used: set[str]

    def lay_out(self, folder: Path) -> dict[str, Path]:
        """Write the source as the command would have left it, less what is large enough to be mounted."""
        unused = {name: file for name, file in self.sources.items() if name not in self.used}
        large = _large_additions(self.tree, self.sources)
        folder.mkdir(exist_ok=True)
        disk.write(str(folder), [], disk.entries(self.tree, large))
        disk.write(str(folder), [], disk.entries(unused))
        return {name: self.tree / name for name in large}


async def build_once(
    store: BuildStore,
    recipe: str,
    command: Sequence[str],
    sources: Files,
    work: Callable[[Path], Awaitable[None]],
) -> Build:
    """`work` runs `command` on a copy of `sources`. `recipe` names all else that its result depends on."""
    outline = [(name, file.executable, bool(file.data)) for name, file in sorted(sources.items())]
    family = f"agents/builds/{digest(_KEYING, recipe, repr(outline))}"
    hashes = {name: digest(file.data) for name, file in sources.items()}
    for folder in store.finished(f"{family}/*"):
        if (used := json.loads((folder / "used.json").read_bytes())).items() <= hashes.items():
            return Build(store.use(folder) / "tree", sources, set(used))

    async def build(folder: Path) -> None:
        (tree := folder / "tree").mkdir()
        await in_thread(disk.write, str(tree), [], disk.entries({**sources, CANARY: File(b"")}))
        with closing(await in_thread(OpenWatch, tree, [*sources, CANARY])) as watch:
            watched = watch.untouched()
            await work(tree)
            untouched = watch.untouched()
        disk.remove(str(tree / CANARY))
        unused = (
            set()
            if CANARY not in watched - untouched
            else await in_thread(_unsized, untouched, command, sources, tree)
        )
        for name in await in_thread(_large_additions, tree, sources):  # They are only ever mounted read-only.
            await in_thread(share, tree / name, store.root / SHARED, folder / "link")
        (folder / "used.json").write_text(json.dumps({name: hashes[name] for name in hashes.keys() - unused}))

    folder = await store.built_once(f"{family}/{digest(json.dumps(hashes, sort_keys=True))}", build)
    return Build(folder / "tree", sources, set(json.loads((folder / "used.json").read_bytes())))


def _unsized(names: set[str], command: Sequence[str], sources: Files, tree: Path) -> set[str]:
    """Those of the unopened files of which no sign says that their size was used."""
    opened = {name: file.data for name, file in sources.items() if name not in names}
    line = " ".join(command).encode()
    if any(map(_ASKS_SIZES.search, _scripts(line, opened))):
        return set()
    words = set(_WORD.findall(line))
    for name, data in opened.items():
        if Path(name).name.encode() in words:
            words.update(_WORD.findall(data))
    numbers = set()
    for chunk in disk.entries(tree, {*sources, *_large_additions(tree, sources)}):
        numbers.update(_NUMBER.findall(chunk.data))
    return {
        name
        for name in names
        if Path(name).name.encode() not in words and b"%d" % len(sources[name].data) not in numbers
    }


def _scripts(line: bytes, opened: dict[str, bytes]) -> list[bytes]:
    """A command's own text, and that of the opened files which it names, or which those name."""
    left: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for name, data in opened.items():
        left[os.fsencode(Path(name).name)].append(data)
    texts = [line, *(data for name in _IMPLIED_SCRIPTS for data in left.pop(name.encode(), ()))]
    for text in texts:
        texts += (data for word in _WORD.findall(text) for data in left.pop(word, ()))
    return texts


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
            elif disk.is_large(entry.path, _MOST_COPIED_BYTES):
                large.add(name)
    return large
