"""Which files of an agent's folder are its source. Only those are archived, shown to models or exported."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pathspec import GitIgnoreSpec

from siftloop.core.config import AgentConfig
from siftloop.core.errors import InputError, StorageError
from siftloop.core.files import read_file
from siftloop.core.overlay import in_overlay, is_personal
from siftloop.core.phrases import listed
from siftloop.core.sandbox import Files
from siftloop.store.git import git

MOST_FILES = 10_000
MOST_BYTES = 50_000_000

_LITTER = GitIgnoreSpec.from_lines(
    [
        ".git",
        ".hg",
        "__pycache__",
        "*.pyc",
        ".*_cache",
        ".venv",
        "/venv",
        "node_modules",
        "*.egg-info",
        ".DS_Store",
    ]
)
_SECRETS = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env.*", "*.env", ".envrc", "!.env.example", "!.env.sample", "!.env.template"),
        *(".netrc", ".npmrc", ".pypirc", ".git-credentials", ".aws", ".ssh", "*.key", "*.p12", "*.pfx"),
        *(
            "id_rsa",
            "id_ecdsa",
            "id_ed25519",
            "credentials.json",
            "secrets.json",
            "secrets.toml",
            "secrets.y*ml",
        ),
    ]
)


def is_source(name: str) -> bool:
    return not (_LITTER.match_file(name.lower()) or _LITTER.match_file(name) or _SECRETS.match_file(name))


def read_source(agent: AgentConfig, hidden: Collection[Path] = ()) -> tuple[Files, list[str]]:
    """The agent's source, and a warning for what was left out that it might need.

    `hidden` is what the agent must never hold, such as tasks that lie in its folder.
    """
    folder = agent.path
    if not folder.is_dir():
        raise InputError(f"agent.path: {folder} is not a folder. Point it at your agent's source folder.")
    for name in agent.data:
        check_data(folder, name, hidden)
    silent = {*hidden, *(folder / name for name in agent.data)}
    left_out: list[str] = []
    files: Files = {}
    size = 0
    walk = _Walk(folder, silent, _ignored(folder), agent.overlaid if agent.cli else (), left_out)
    for path in _once_each(walk) if agent.cli else walk.files(folder):
        size += path.stat().st_size
        name = path.relative_to(folder).as_posix()
        if size > MOST_BYTES or len(files) >= MOST_FILES:
            raise InputError(
                f"{folder} holds more than {MOST_BYTES // 10**6} MB or {MOST_FILES:,} files of source "
                f"(reached at {name}). List large files and folders under agent.data, which is mounted "
                "and never archived."
            )
        try:
            files[name] = read_file(path)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Fix its permissions.") from error
    if agent.cli and not files:
        raise InputError(
            f"No file in {folder} matches agent.overlay ({', '.join(agent.overlaid)}), unless git ignores "
            "it. Write the first instructions, if only one line."
        )
    if not files:
        raise InputError(
            f"agent.path: {folder} holds no source file. Point it at your agent's source folder."
        )
    warning = (
        f"Left out of the agent, as ignored by git, secret or a link: {listed(left_out, 8)}. "
        "List a file that it needs under agent.data, and variables under agent.env."
    )
    return files, [warning] if left_out else []


def check_data(folder: Path, name: str, hidden: Collection[Path]) -> None:
    path = folder / name
    if Path(name).is_absolute() or ".." in Path(name).parts or not path.exists():
        raise InputError(f"agent.data: {name} is not in {folder}. Give a path relative to that folder.")
    if any(
        secret.is_relative_to(path.resolve()) or path.resolve().is_relative_to(secret) for secret in hidden
    ):
        raise InputError(f"agent.data: {name} would show the agent the tasks or the run. Move them apart.")


@dataclass(frozen=True, slots=True)
class _Walk:
    root: Path
    silent: Collection[Path]
    ignored: set[str]
    only: Sequence[str]
    """An overlay's patterns, where the source is that alone."""
    left_out: list[str]

    def files(self, folder: Path, prefix: str = "") -> Iterator[Path]:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            name = prefix + entry.name
            if self.only and not self._may_be_overlaid(entry, name):
                continue
            path = Path(entry)
            if path in self.silent or _LITTER.match_file(name) or _is_run(path):
                continue
            if entry.is_symlink() and path.resolve() in self.silent:
                continue
            is_linked = entry.is_symlink() or (self.only and entry.is_file() and path.resolve() != path)
            if name in self.ignored or not is_source(name) or (is_linked and not self._follows(path)):
                if _holds_only_runs(path):  # Each run ignores itself, so git calls their folder ignored.
                    continue
                if not self.only or in_overlay(f"{name}/x" if path.is_dir() else name, self.only):
                    self.left_out.append(name)
            elif path.is_dir():
                yield from self.files(path, f"{name}/")
            elif path.is_file():
                yield path

    def _may_be_overlaid(self, entry: os.DirEntry[str], name: str) -> bool:
        if not entry.is_dir():
            return in_overlay(name, self.only)
        # Another checkout, such as Claude Code's work trees, is no part of the instructions.
        is_checkout = os.path.lexists(f"{entry.path}/.git")
        is_wanted = in_overlay(f"{name}/x", self.only) or not entry.is_symlink()
        return is_wanted and not (is_checkout or is_personal(name))

    def _follows(self, link: Path) -> bool:
        """To a file of the source. In an overlay also to a folder, as tools share their skills that way."""
        real = link.resolve()
        above = (parent.resolve() for parent in link.parents)
        is_folder = bool(self.only) and real.is_dir() and not any(up.is_relative_to(real) for up in above)
        if not ((real.is_file() or is_folder) and real.is_relative_to(self.root)):
            return False
        target = real.relative_to(self.root)
        if is_folder and any(secret.is_relative_to(real) for secret in self.silent):
            return False
        names = [each.as_posix() for each in (target, *target.parents[:-1])]
        return not any(n in self.ignored or not is_source(n) or self.root / n in self.silent for n in names)


def _is_run(path: Path) -> bool:
    return (path / "journal.sqlite").is_file()


def _holds_only_runs(path: Path) -> bool:
    with suppress(OSError):
        return any(path.iterdir()) and all(map(_is_run, path.iterdir()))
    return False


def _once_each(walk: _Walk) -> Iterable[Path]:
    """A file with two names, as when CLAUDE.md links to AGENTS.md, keeps that of the earlier pattern."""

    def rank(path: Path) -> int:
        name = path.relative_to(walk.root).as_posix()
        return next(place for place, pattern in enumerate(walk.only) if in_overlay(name, [pattern]))

    return {path.resolve(): path for path in sorted(walk.files(walk.root), key=rank, reverse=True)}.values()


def _ignored(folder: Path) -> set[str]:
    """What git ignores, by the rules of the enclosing repository if the folder is part of one."""
    ask = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    names = {"."}
    with suppress(StorageError):
        names = _names(git("-c", "safe.directory=*", "-c", "core.fsmonitor=", *ask, cwd=folder, as_user=True))
    if "." in names:
        with tempfile.TemporaryDirectory() as empty:
            git("init", "--quiet", "--bare", "--template=", empty)
            names = _names(git("--git-dir", empty, "--work-tree", folder, *ask, cwd=folder))
    return names


def _names(listing: bytes) -> set[str]:
    return {os.fsdecode(name).rstrip("/") for name in listing.split(b"\0") if name}
