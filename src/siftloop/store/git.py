"""Running the git command."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from siftloop.core.errors import InputError, StorageError

_PRIVATE = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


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
