"""`Files` to and from the host's disk."""

from pathlib import Path

from siftloop.core.cache import digest
from siftloop.core.sandbox import File, Files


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


def files_digest(files: Files) -> str:
    return digest(repr(sorted(files.items())))


def size_of(files: Files) -> int:
    return sum(len(file.data) for file in files.values())
