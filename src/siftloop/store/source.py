"""Which files of an agent's folder are its source. Only those are archived, shown to models or exported."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from pathspec import GitIgnoreSpec

from siftloop.core.config import AgentConfig
from siftloop.core.errors import InputError, StorageError
from siftloop.core.files import read_file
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
    for path in _walk(folder, folder, silent, _ignored(folder), left_out):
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
    if not files:
        raise InputError(
            f"agent.path: {folder} holds no source file. Point it at your agent's source folder."
        )
    named = ", ".join(left_out[:8]) + (f" and {len(left_out) - 8} more" if len(left_out) > 8 else "")
    warning = (
        f"Left out of the agent, as ignored by git, secret or a link: {named}. "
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


def _walk(
    root: Path, folder: Path, silent: Collection[Path], ignored: set[str], left_out: list[str]
) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        name = path.relative_to(root).as_posix()
        real = path.resolve()
        if (
            path in silent
            or real in silent
            or _LITTER.match_file(name)
            or (path / "journal.sqlite").is_file()
        ):
            continue
        if path.is_symlink():
            inside = real.is_file() and real.is_relative_to(root)
            target = real.relative_to(root) if inside else None
            names = [each.as_posix() for each in (target, *target.parents)] if target else []
            if not inside or any(n in ignored or not is_source(n) or root / n in silent for n in names):
                left_out.append(name)
                continue
        if name in ignored or not is_source(name):
            left_out.append(name)
        elif path.is_dir():
            yield from _walk(root, path, silent, ignored, left_out)
        elif path.is_file():
            yield path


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
