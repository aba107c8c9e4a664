"""The user's own git repository. Its work tree, its index and its branches stay as they are."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from siftloop.core.errors import InputError, StorageError
from siftloop.core.files import write_files
from siftloop.core.sandbox import Files
from siftloop.store.git import NOBODY, Tree, git, list_tree

MOST_BASES_TRIED = 50
_PLAIN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=")


class Version(NamedTuple):
    files: Files
    message: str
    parents: tuple[int, ...] = ()
    """The places of earlier versions. Only the first version has none."""


class UserRepository:
    """The repository that holds `folder`, seen from that folder."""

    def __init__(self, folder: Path) -> None:
        self.root = folder
        if not folder.is_dir() or not (top := self._ask("rev-parse", "--show-toplevel")):
            raise InputError(f"{folder} is not in a git repository that you own.")
        self.root = Path(top).resolve()
        self.place = PurePosixPath(folder.resolve().relative_to(self.root))
        self._git_folder = self._git("rev-parse", "--absolute-git-dir")

    def find(self, revision: str) -> str | None:
        return self._ask("rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")

    def is_in_history(self, revision: str) -> bool:
        return self._ask("merge-base", "--is-ancestor", str(self.find(revision)), "HEAD") is not None

    def read(self, revision: str, file: Path) -> bytes | None:
        """A file of the work tree, as it was at `revision`."""
        if not file.resolve().is_relative_to(self.root):
            return None
        blob = f"{self.find(revision)}:{file.resolve().relative_to(self.root).as_posix()}"
        is_file = self._ask("cat-file", "-t", blob) == "blob"
        return git("cat-file", "blob", blob, cwd=self.root, as_user=True) if is_file else None

    def check_out(self, revision: str, target: Path) -> None:
        """Write the folder as it was at `revision` to the new folder `target`."""
        inside = "/".join(self.place.parts)
        tree = f"{self.find(revision)}:{inside}"
        if self._ask("cat-file", "-t", tree) != "tree":
            raise InputError(f"{revision} has no folder {self.place}. Name a revision that holds the agent.")
        # With an index of its own, a tracked file counts as source there even if a pattern ignores it.
        git("init", "--quiet", "--template=", target)
        self._in(target, "read-tree", tree)
        self._in(target, "checkout-index", "--all")

    def write_branch(self, name: str, versions: Sequence[Version], date: str) -> tuple[str | None, int]:
        """Commit each version's changes, with its message. Gives the base and the number of commits.

        The first version is how the folder stood on `date`, and the last is the branch's tip. Files that no
        version holds are left alone.
        """
        self._require_new_branch(name)
        versions = self._behind_links(versions)
        identity = {} if self._ask("-c", "user.useConfigOnly=true", "var", "GIT_COMMITTER_IDENT") else NOBODY
        with tempfile.TemporaryDirectory(prefix="siftloop-") as scratch:
            start = Path(scratch, "0")
            base = self._base(start, versions[0].files, date)
            trees, commits = [self._lay_over(start, base, versions[0].files)], 0
            tips: list[str | None] = []
            for number, (files, message, parents) in enumerate(versions):
                if parents:
                    old = versions[parents[0]].files
                    trees.append(self._change(Path(scratch, str(number)), trees[parents[0]], old, files))
                elif trees[0] == self._tree(base):
                    tips.append(base)
                    continue
                earlier = [tips[place] for place in parents] or [base]
                flags = [word for tip in earlier if tip for word in ("-p", tip)]
                text = message.encode(errors="replace")
                tips.append(self._git("commit-tree", *flags, trees[-1], stdin=text, env=identity))
                commits += 1
        self._git("branch", "--no-track", "--", name, str(tips[-1]))
        return base, commits

    def _behind_links(self, versions: Sequence[Version]) -> list[Version]:
        """A file held only through a link, as CLAUDE.md may lead to AGENTS.md, gets its real name."""
        folder, names = self.root / self.place, {name for version in versions for name in version.files}
        places = ((name, (folder / name).resolve()) for name in names)
        real = {name: path.relative_to(folder).as_posix() for name, path in places if folder in path.parents}
        renamed = {name: target for name, target in real.items() if target not in names}
        return [
            version._replace(files={renamed.get(name, name): file for name, file in version.files.items()})
            for version in versions
        ]

    def _require_new_branch(self, name: str) -> None:
        if self._ask("check-ref-format", "--branch", name) != name:
            raise InputError(f"'{name}' cannot name a branch. Choose a name such as better-agent.")
        if self.find(f"refs/heads/{name}") or self._ask("branch", "--show-current") == name:
            raise InputError(f"{self.root} already has a branch '{name}'. Name a new one.")

    def _base(self, work: Path, start: Files, date: str) -> str | None:
        """Where the search began. On a later commit, a merge of the branch would undo the user's work."""
        if not (head := self.find("HEAD")):
            return None
        place = f":(literal){self.place}"
        changes = self._git("rev-list", f"-n{MOST_BASES_TRIED}", "--first-parent", head, "--", place).split()
        for commit in (head, *changes):
            if self._lay_over(work, commit, start) == self._tree(commit):
                return commit
        return self._git("rev-list", "-n1", "--first-parent", f"--before={date}", head, "--") or head

    def _lay_over(self, work: Path, commit: str | None, files: Files) -> str:
        """The archive holds links and submodules as plain files, which must not replace them."""
        kept = {name for name, entry in self._entries(commit).items() if not entry.is_file}
        paths = {name: self.place / name for name in files}
        plain = [name for name, path in paths.items() if kept.isdisjoint(map(str, (path, *path.parents)))]
        return self._write_tree(work, commit, {name: files[name] for name in plain}, ())

    def _change(self, work: Path, tree: str, old: Files, new: Files) -> str:
        tracked = self._entries(tree)
        if taken := [name for name in new if name not in old and str(self.place / name) in tracked]:
            raise InputError(
                f"The search made a new {taken[0]}, but the repository has one that was no part of the "
                "agent. Export to a folder instead."
            )
        changed = {name: file for name, file in new.items() if file != old.get(name)}
        return self._write_tree(work, tree, changed, old.keys() - new.keys())

    def _write_tree(self, work: Path, base: str | None, files: Files, removed: Iterable[str]) -> str:
        (work / ".git").mkdir(parents=True, exist_ok=True)
        write_files(files, work / self.place)
        self._in(work, "read-tree", base or "--empty")
        for flag, names in (("--force-remove", removed), ("--add", files)):
            listing = b"".join(os.fsencode(self.place / name) + b"\0" for name in names)
            self._in(work, "update-index", flag, "-z", "--stdin", stdin=listing)
        return self._in(work, "write-tree")

    def _tree(self, commit: str | None) -> str | None:
        return commit and self._git("rev-parse", f"{commit}^{{tree}}")

    def _entries(self, tree: str | None) -> Tree:
        place = "/".join(self.place.parts)
        return list_tree(self._git_folder, tree, f":(top,literal){place}") if tree else {}

    def _in(self, work: Path, *args: str, stdin: bytes = b"") -> str:
        """With a throwaway work tree and index, and the user's own line-end rules and filters."""
        env = {
            "GIT_DIR": self._git_folder,
            "GIT_WORK_TREE": str(work),
            "GIT_INDEX_FILE": f"{work}/.git/index",
        }
        return self._git(*_PLAIN_INDEX, *args, stdin=stdin, env=env, cwd=work)

    def _git(
        self, *args: str, stdin: bytes = b"", env: dict[str, str] | None = None, cwd: Path | None = None
    ) -> str:
        try:
            output = git(*args, stdin=stdin, cwd=cwd or self.root, as_user=True, env=env)
        except StorageError as error:
            raise InputError(f"In {self.root}, {error}") from error
        return os.fsdecode(output).removesuffix("\n")

    def _ask(self, *args: str) -> str | None:
        with suppress(InputError):
            return self._git(*args)
        return None
