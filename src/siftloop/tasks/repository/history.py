"""Reading a user's repository, which is never changed."""

import os
from collections.abc import Collection
from pathlib import Path

from pathspec import GitIgnoreSpec

from siftloop.core.cache import built_once, digest
from siftloop.core.errors import InputError, StorageError
from siftloop.sandbox.process import in_thread
from siftloop.store.git import NOBODY, Tree, git, list_tree

_AUTHOR = NOBODY | dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "@0 +0000")


def patterns(text: str) -> GitIgnoreSpec:
    """From gitignore-style patterns with space between them."""
    return GitIgnoreSpec.from_lines(text.split())


class GitHistory:
    def __init__(self, git_folder: Path) -> None:
        self.git_folder = git_folder

    @classmethod
    def at(cls, path: Path) -> "GitHistory":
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
        """A commit's regular files."""
        return {name: entry for name, entry in list_tree(self.git_folder, commit).items() if entry.is_file}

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
        listing = "".join(f"{name}\0" for name in without).encode()
        there("update-index", "--force-remove", "-z", "--stdin", stdin=listing)
        start = there("commit-tree", "-m", "Start", there("write-tree").decode().strip())
        there("update-ref", "HEAD", start.decode().strip())
        there("repack", "-adq")  # Copies what the one commit reaches, and nothing else.
        borrowed.unlink()
        there("checkout-index", "--all", "--index")
