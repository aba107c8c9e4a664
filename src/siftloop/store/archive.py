"""Candidates as commits in a bare git repository."""

import asyncio
import os
import re
import tempfile
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePosixPath

from siftloop.core.errors import StorageError
from siftloop.core.sandbox import File, Files
from siftloop.store.git import git, list_tree, read_tree

_NO_PROGRAMS = ("--no-ext-diff", "--no-textconv")  # A shared run's settings must not run any.
_REAL_NAMES = ("-c", "core.quotepath=false")


class Archive:
    """Files go in and come out byte for byte: no attribute, hook or setting has a say."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self._recent_files = lru_cache(maxsize=6)(self.files)  # Each may hold 50 MB.

    def create(self) -> None:
        git("init", "--quiet", "--bare", "--template=", "--initial-branch=start", self.path)

    def remove_stale_locks(self) -> None:
        """A reboot in mid-commit leaves one, which would fail that job for good. For the writer only."""
        for lock in self.path.glob("refs/heads/*.lock"):
            lock.unlink(missing_ok=True)

    def copy_from(self, other: "Archive") -> None:
        self._git("fetch", "--quiet", "--update-head-ok", str(other.path), "+refs/heads/*:refs/heads/*")

    def commit(self, branch: str, files: Files, message: str, *parents: str) -> str:
        script = [f"commit refs/heads/{branch}\nmark :1\ncommitter siftloop <> 0 +0000\n".encode()]
        script.append(_data(message.replace("\0", "").encode(errors="replace")))
        script += (
            f"{'merge' if place else 'from'} {parent}\n".encode() for place, parent in enumerate(parents)
        )
        script.append(b"deleteall\n")
        for name, file in files.items():
            mode = b"100755" if file.executable else b"100644"
            script += (b'M %s inline "%s"\n' % (mode, _quoted(name)), _data(file.data))
        script.append(b"\nget-mark :1\n")
        return self._git("fast-import", "--quiet", "--force", stdin=b"".join(script)).decode().strip()

    def files(self, commit: str) -> Files:
        return read_tree(self.path, list_tree(self.path, commit))

    async def read(self, commit: str) -> Files:
        """`files`, off the event loop and shared between callers, who must not change them."""
        return await asyncio.to_thread(self._recent_files, commit)

    def trees(self, commits: Sequence[str]) -> list[str]:
        """An id of each commit's content: equal files give equal ids."""
        wanted = "".join(f"{commit}^{{tree}}\n" for commit in commits).encode()
        return self._git("cat-file", "--batch-check=%(objectname)", stdin=wanted).decode().split()

    def merge(self, ours: str, theirs: str) -> tuple[Files, list[str]]:
        """The files with both sides' changes, and the names of those that conflict."""
        base = self.files(self.merge_base(ours, theirs))
        merged, other = self.files(ours), self.files(theirs)
        conflicts = []
        for name in sorted(other.keys() | base.keys()):
            old, own, new = base.get(name), merged.get(name), other.get(name)
            if new in (old, own):
                continue
            if own != old and not (old and own and new and (new := _merged(old, own, new))):
                conflicts.append(name)
            elif new:
                merged[name] = new
            else:
                del merged[name]
        # One side may have made a file where the other has a folder.
        folders = {str(folder) for name in merged for folder in PurePosixPath(name).parents}
        return merged, conflicts + sorted(folders & merged.keys())

    def merge_base(self, one: str, other: str) -> str:
        return self._git("merge-base", one, other).decode().strip()

    def diffs(self, pairs: Sequence[tuple[str, str]]) -> list[str]:
        """For reading: one for each (old, new) pair."""
        wanted = "".join(f"{new} {old}\n" for old, new in pairs).encode()
        output = self._git(
            *_REAL_NAMES, "diff-tree", *_NO_PROGRAMS, "--stdin", "--always", "-pM", stdin=wanted
        )
        return re.split(r"(?m)^[0-9a-f]{40}\n", output.decode(errors="replace"))[1:]

    def patch(self, old: str, new: str) -> bytes:
        """For `git apply`, binary files included."""
        return self._git("diff", *_NO_PROGRAMS, "--binary", old, new, "--")

    def _git(self, *args: str, stdin: bytes = b"") -> bytes:
        return git("--git-dir", self.path, *args, stdin=stdin)


def _merged(old: File, own: File, new: File) -> File | None:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("own", "old", "new")]
        for path, file in zip(paths, (own, old, new), strict=True):
            path.write_bytes(file.data)
        try:
            data = git("merge-file", "--stdout", "--quiet", *paths, cwd=Path(folder))
        except StorageError:
            return None
    return File(data, own.executable if new.executable == old.executable else new.executable)


def _data(data: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(data), data)


def _quoted(name: str) -> bytes:
    return b"".join(b"\\%03o" % byte for byte in os.fsencode(name))
