"""Storing files of the same content once, as hard links to a file in a pool. Nobody may change them."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from siftloop.core.cache import digest
from siftloop.core.sandbox import Files
from siftloop.sandbox import files as disk

SHARED = "agents/files"
"""The pool's place among installations."""


def write_shared(files: Files, folder: Path, pool: Path) -> None:
    pool.mkdir(parents=True, exist_ok=True)
    for parent in {"", *(name.rpartition("/")[0] for name in files)}:
        folder.joinpath(*disk.split(parent)).mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        pooled, path = f"{pool}/{digest(file.data)}-{file.executable}", f"{folder}/{name}"
        try:
            os.link(pooled, path)
        except OSError:
            disk.write(str(folder), [], disk.entries({name: file}))
            with suppress(OSError):
                os.link(path, pooled)


def share(top: Path, pool: Path, spare: Path) -> None:
    """The same for a file or a folder that has been written. `spare` is a free name on the same disk."""
    pool.mkdir(exist_ok=True)
    for path in (top, *(Path(folder, name) for folder, _, names in os.walk(top) for name in names)):
        with suppress(OSError):  # As on a disk without hard links: the copy stays.
            if stat.S_ISREG((info := path.lstat()).st_mode):
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
                when = int(info.st_mtime) if path.suffix == ".py" else 0  # Its bytecode names that time.
                _link(pool / f"{content}-{info.st_mode:o}-{when}", path, spare)


def remove_unused(pool: Path) -> None:
    for shared in pool.glob("*"):
        with suppress(OSError):
            if shared.stat().st_nlink == 1:
                shared.unlink()


def _link(pooled: Path, path: Path, spare: Path) -> None:
    if not pooled.exists():
        pooled.hardlink_to(path)
    elif not pooled.samefile(path):
        spare.unlink(missing_ok=True)
        spare.hardlink_to(pooled)
        spare.replace(path)
