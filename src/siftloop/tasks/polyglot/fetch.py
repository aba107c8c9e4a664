"""Gets the public benchmark. Its exercises are Exercism's."""

import os
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from siftloop.core.cache import cache_folder
from siftloop.core.errors import InputError

URL = "https://github.com/Aider-AI/polyglot-benchmark"
COMMIT = "7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f"


def fetch_polyglot(url: str = URL, commit: str = COMMIT) -> Path:
    """The cache's checkout of one commit, which is fetched unless it is there."""
    folder = cache_folder() / "polyglot" / "checkouts" / commit
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                _git("init", "--quiet", str(partial))
                inside = (f"--git-dir={partial / '.git'}", f"--work-tree={partial}")
                _git(*inside, "fetch", "--quiet", "--depth=1", "--", url, commit)
                _git(*inside, "-c", "core.autocrlf=false", "checkout", "--quiet", "FETCH_HEAD")
            except (OSError, subprocess.CalledProcessError) as error:
                cause = " ".join(str(getattr(error, "stderr", error)).split())
                raise InputError(
                    f"git could not fetch commit {commit[:7]} of {url}: {cause} "
                    "Try again, or clone it yourself and give that folder's path."
                ) from error
            partial.rename(folder)
    return folder


def _git(*arguments: str) -> None:
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    env["GIT_TERMINAL_PROMPT"] = "0"
    subprocess.run(["git", *arguments], env=env, capture_output=True, text=True, check=True)
