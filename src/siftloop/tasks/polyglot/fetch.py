"""Gets the public benchmark. Its exercises are Exercism's."""

import os
import shutil
from pathlib import Path

from siftloop.core.cache import cache_folder
from siftloop.core.errors import InputError, StorageError
from siftloop.core.lock import waited_lock
from siftloop.store.git import git

URL = "https://github.com/Aider-AI/polyglot-benchmark"
COMMIT = "7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f"
_FOR_REACHING = ("GIT_SSL_", "GIT_SSH", "GIT_CONFIG_", "GIT_PROXY_")


def fetch_polyglot(url: str = URL, commit: str = COMMIT) -> Path:
    """The cache's checkout of one commit, which is fetched unless it is there."""
    folder = cache_folder() / "polyglot" / "checkouts" / commit
    folder.parent.mkdir(parents=True, exist_ok=True)
    env = {name: value for name, value in os.environ.items() if name.startswith(_FOR_REACHING)}
    env["GIT_TERMINAL_PROMPT"] = "0"
    with waited_lock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                git("init", "--quiet", partial)
                git("fetch", "--quiet", "--depth=1", "--", url, commit, cwd=partial, as_user=True, env=env)
                git("checkout", "--quiet", "FETCH_HEAD", cwd=partial)
            except StorageError as error:
                cause = " ".join(str(error).removeprefix("git failed:").split())
                raise InputError(
                    f"git could not fetch commit {commit[:7]} of {url}: {cause} "
                    "Try again, or clone it yourself and give that folder's path."
                ) from error
            partial.rename(folder)
    return folder
