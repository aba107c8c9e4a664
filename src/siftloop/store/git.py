"""Running the git command, and reading trees with it."""

import io
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from siftloop.core.errors import InputError, StorageError
from siftloop.core.sandbox import File, Files

_PRIVATE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
NOBODY = {
    f"GIT_{role}_{fact}": value
    for role in ("AUTHOR", "COMMITTER")
    for fact, value in (("NAME", "siftloop"), ("EMAIL", "siftloop@localhost"))
}


class TreeEntry(NamedTuple):
    mode: str
    id: str

    @property
    def is_file(self) -> bool:
        """Not a link and not a submodule."""
        return self.mode.startswith("100")

    @property
    def executable(self) -> bool:
        return self.mode == "100755"


Tree = dict[str, TreeEntry]


def git(
    *args: str | Path,
    stdin: bytes = b"",
    cwd: Path | None = None,
    as_user: bool = False,
    env: Mapping[str, str] | None = None,
) -> bytes:
    """Standard output. The user's own git settings apply only with `as_user`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            ["git", "-c", "core.fsync=all", *args],
            input=stdin,
            cwd=cwd,
            env={**inherited, **({} if as_user else _PRIVATE), **(env or {})},
            capture_output=True,
            start_new_session=True,  # The first Ctrl-C must not kill it.
            check=False,
        )
    except FileNotFoundError as error:
        raise InputError("The git command was not found. Install git.") from error
    if done.returncode:
        raise StorageError(f"git failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def list_tree(git_folder: Path | str, tree: str, *paths: str) -> Tree:
    listing = git("--git-dir", git_folder, "ls-tree", "-rz", "--full-tree", tree, "--", *paths)
    entries = (os.fsdecode(entry).split("\t", 1) for entry in listing.split(b"\0")[:-1])
    return {name: TreeEntry(*facts.split()[::2]) for facts, name in entries}


def read_tree(git_folder: Path, tree: Tree) -> Files:
    wanted = "".join(f"{entry.id}\n" for entry in tree.values()).encode()
    stream, files = io.BytesIO(git("--git-dir", git_folder, "cat-file", "--batch", stdin=wanted)), {}
    for name, entry in tree.items():
        size = stream.readline().split()[-1]
        if not size.isdigit():
            raise StorageError(f"{git_folder} lacks the content of {name}. Use a full clone.")
        files[name] = File(stream.read(int(size) + 1)[:-1], entry.executable)
    return files
