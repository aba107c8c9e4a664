"""Reading a user's repository, which is never changed."""

import io
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from pathspec import GitIgnoreSpec

from siftloop.core.cache import built_once, digest
from siftloop.core.errors import InputError, StorageError
from siftloop.core.sandbox import File, Files
from siftloop.sandbox.process import in_thread
from siftloop.store.git import git

_AUTHOR = {
    f"GIT_{role}_{fact}": value
    for role in ("AUTHOR", "COMMITTER")
    for fact, value in (("NAME", "siftloop"), ("EMAIL", "siftloop@localhost"), ("DATE", "@0 +0000"))
}


class Blob(NamedTuple):
    id: str
    executable: bool


Tree = dict[str, Blob]
"""A commit's regular files by path."""


def patterns(text: str) -> GitIgnoreSpec:
    """From gitignore-style patterns with space between them."""
    return GitIgnoreSpec.from_lines(text.split())


class History:
    def __init__(self, git_folder: Path) -> None:
        self.git_folder = git_folder

    @classmethod
    def at(cls, path: Path) -> "History":
        """The repository whose top folder this is."""
        try:
            facts = git("-C", path, "rev-parse", "--git-common-dir", "--show-prefix", as_user=True)
        except (StorageError, ValueError) as error:
            raise InputError(
                f"{path} is not a git repository ({error}). Name a clone on this machine."
            ) from None
        git_folder, below = os.fsdecode(facts).split("\n")[:2]
        if below:
            raise InputError(f"{path} is a folder inside a git repository. Name the repository's top folder.")
        return cls((path / git_folder).resolve())

    def git(self, *args: str, stdin: bytes = b"") -> bytes:
        try:
            return git("--git-dir", self.git_folder, *args, stdin=stdin)
        except StorageError as error:
            raise InputError(f"Cannot read {self.git_folder} ({error}). Use a full, sound clone.") from None

    def find(self, names: Collection[str], kind: str) -> dict[str, str]:
        """The full id for each name, such as `COMMIT:PATH`, that is an object of this kind."""
        asked = [name for name in names if name.isprintable()]
        answers = self.git("cat-file", "--batch-check", stdin="".join(f"{name}\n" for name in asked).encode())
        found = (line.split() for line in answers.decode(errors="replace").split("\n"))
        return {name: facts[0] for name, facts in zip(asked, found, strict=False) if facts[1:-1] == [kind]}

    def eras(self, commits: Collection[str]) -> dict[str, tuple[str, int]]:
        """Each commit's root and its distance from there, which exceeds that of all its ancestors."""
        asked = "".join(f"{commit}\n" for commit in commits).encode()
        log = self.git("rev-list", "--topo-order", "--reverse", "--parents", "--stdin", stdin=asked)
        eras: dict[str, tuple[str, int]] = {}
        for commit, *parents in map(str.split, log.decode().splitlines()):
            earlier = [eras[parent] for parent in parents] or [(commit, 0)]
            eras[commit] = earlier[0][0], 1 + max(depth for _, depth in earlier)
        return eras

    def tree(self, commit: str) -> Tree:
        tree = {}
        for entry in self.git("ls-tree", "-rz", commit).split(b"\0")[:-1]:
            facts, name = entry.split(b"\t", 1)
            mode, _, blob = facts.decode().split()
            if mode.startswith("100"):
                tree[os.fsdecode(name)] = Blob(blob, mode == "100755")
        return tree

    def read(self, blobs: Mapping[str, Blob]) -> Files:
        wanted = "".join(f"{blob.id}\n" for blob in blobs.values()).encode()
        stream, files = io.BytesIO(self.git("cat-file", "--batch", stdin=wanted)), {}
        for name, blob in blobs.items():
            size = stream.readline().split()[-1]
            if not size.isdigit():
                raise StorageError(f"{self.git_folder} lacks the content of {name}. Use a full clone.")
            files[name] = File(stream.read(int(size) + 1)[:-1], blob.executable)
        return files

    async def checkout(self, commit: str, without: Collection[str]) -> Path:
        """A cached folder with this commit's files, as a new repository that knows no other commit."""

        async def build(folder: Path) -> None:
            await in_thread(self._checkout, commit, without, folder)

        return await built_once(f"repository/checkouts/{digest(commit, *sorted(without))}", build)

    def _checkout(self, commit: str, without: Collection[str], folder: Path) -> None:
        def there(*args: str, stdin: bytes = b"") -> bytes:
            return git("-c", "core.logAllRefUpdates=false", *args, stdin=stdin, cwd=folder, env=_AUTHOR)

        hashing = "sha256" if len(commit) == 64 else "sha1"
        there("init", "--quiet", "--template=", "--initial-branch=main", f"--object-format={hashing}")
        borrowed = folder / ".git/objects/info/alternates"
        borrowed.write_bytes(os.fsencode(self.git_folder / "objects"))
        there("read-tree", commit)
        there(
            "update-index",
            "--force-remove",
            "-z",
            "--stdin",
            stdin="".join(f"{n}\0" for n in without).encode(),
        )
        start = there("commit-tree", "-m", "Start", there("write-tree").decode().strip())
        there("update-ref", "HEAD", start.decode().strip())
        there("repack", "-adq")  # Copies what the one commit reaches, and nothing else.
        borrowed.unlink()
        there("checkout-index", "--all", "--index")
