"""Gets the public benchmark. Its exercises are Exercism's."""

import os
from pathlib import Path

from siftloop.core.cache import built_once_blocking
from siftloop.core.errors import InputError, StorageError
from siftloop.store.git import git

URL = "https://github.com/Aider-AI/polyglot-benchmark"
COMMIT = "7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f"
_FOR_REACHING = ("GIT_SSL_", "GIT_SSH", "GIT_CONFIG_", "GIT_PROXY_")


def fetch_polyglot(url: str = URL, commit: str = COMMIT) -> Path:
    """The cache's checkout of one commit, which is fetched unless it is there."""
    env = {name: value for name, value in os.environ.items() if name.startswith(_FOR_REACHING)}
    env["GIT_TERMINAL_PROMPT"] = "0"

    def fetch(folder: Path) -> None:
        try:
            git("init", "--quiet", folder)
            git("fetch", "--quiet", "--depth=1", "--", url, commit, cwd=folder, as_user=True, env=env)
            git("checkout", "--quiet", "FETCH_HEAD", cwd=folder)
        except StorageError as error:
            cause = " ".join(str(error).removeprefix("git failed:").split())
            raise InputError(
                f"git could not fetch commit {commit[:7]} of {url}: {cause} "
                "Try again, or clone it yourself and give that folder's path."
            ) from error

    # Not polyglot/checkouts: configurations still name the unmarked folders that 0.1.0 left there.
    return built_once_blocking(f"polyglot/commits/{commit}", fetch)
