"""What a box sees of the host: its tools, read-only, and nothing of the tasks, the run or a home."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from siftloop.core.cache import cache_folder
from siftloop.core.errors import InputError

PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
"""The interpreter that siftloop runs on, without its virtual environment."""
HOME = "/home/box"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def layer(*layers: Mapping[str, str] | None) -> dict[str, str]:
    """Later variables win, and `$PATH` in a PATH stands for the one below it."""
    merged: dict[str, str] = {}
    for variables in filter(None, layers):
        below = merged.get("PATH", SYSTEM_PATH)
        merged.update(variables)
        if "PATH" in variables:
            merged["PATH"] = variables["PATH"].replace("$PATH", below)
    return merged


def checked(read_only: Iterable[Path], hidden: Sequence[Path]) -> list[Path]:
    """`sandbox.read_only`, unless an entry is missing or shows what no agent may see."""
    entries = [Path(os.path.abspath(entry)) for entry in read_only]
    for entry in entries:
        if not entry.exists():
            raise InputError(f"sandbox.read_only: {entry} does not exist. Correct the path or remove it.")
        real = entry.resolve()
        if Path.home().resolve().is_relative_to(real) or real.parts[1] == "proc":
            raise InputError(
                f"sandbox.read_only: {entry} would show the agent your home folder or your processes, "
                "keys included. Name only the toolchain's own folder."
            )
        # The cache holds tasks' checkouts, with their tests and solutions.
        for secret in (path.resolve() for path in (*hidden, cache_folder())):
            if secret.is_relative_to(real) or real.is_relative_to(secret):
                raise InputError(
                    f"sandbox.read_only: {entry} would show the agent {secret}, which must stay hidden. "
                    "Name only the toolchain's own folder, or move one of the two."
                )
    return entries


def bin_folders(read_only: Iterable[Path]) -> list[str]:
    folders = (entry if entry.name == "bin" else entry / "bin" for entry in read_only)
    return [str(folder) for folder in folders if folder.is_dir()]
