"""Laying a candidate's files over a workspace, and taking them off again before it is graded."""

import os
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import PurePosixPath

from siftloop.core.errors import SandboxError
from siftloop.core.overlay import in_overlay, overlay_files
from siftloop.core.sandbox import Box, Files
from siftloop.sandbox.process import complaint

_ASIDE = "/tmp/.siftloop-overlay"
_TIMEOUT_S = 120

# Both scripts get the folder to move things to, and then paths. Those of folders end in a slash, and come
# before what is inside them. Git is told to overlook the swap, or the agent would find a dirty checkout.
_MOVE_ASIDE = """\
aside=$1; shift
mkdir -p "$aside" && : >"$aside/moved" || exit
for name; do
    path=./${name%/}
    if [ -L "$path" ] || [ -f "$path" ] || { [ -e "$path" ] && [ "$path" = "./$name" ]; }; then
        mkdir -p "$aside/files/${path%/*}" && mv "$path" "$aside/files/$path" || exit
        printf '%s\\0' "$path" >>"$aside/moved"
    elif [ -d "$path" ]; then
        continue
    fi
    printf '%s\\0' "$name"
done
if [ -d .git ] && xargs -0r git --literal-pathspecs ls-files -z -- <"$aside/moved" >"$aside/tracked"; then
    git update-index --skip-worktree -z --stdin <"$aside/tracked"
    mkdir -p .git/info; touch .git/info/exclude; cp .git/info/exclude "$aside/exclude"
    { echo; printf '/%s\\n' "$@" | grep -v '/$'; } >>.git/info/exclude
fi
true
"""
_PUT_BACK = """\
aside=$1; shift
for name; do
    path=./${name%/} old=$aside/files/${name%/}
    if [ -L "$old" ] || [ -f "$old" ] || [ "$path" = "./$name" ]; then
        rm -rf "$path"
        if [ -L "$old" ] || [ -e "$old" ]; then mkdir -p "${path%/*}" && mv "$old" "$path"; fi
    else
        rmdir "$path"
    fi
done
if [ -f "$aside/exclude" ]; then
    mv "$aside/exclude" .git/info/exclude
    git update-index --no-skip-worktree -z --stdin <"$aside/tracked"
fi
rm -rf "$aside"
"""


@asynccontextmanager
async def laid_over(box: Box, candidate: Files, patterns: Sequence[str]) -> AsyncIterator[None]:
    """Meanwhile the workspace's own files that match are away, so that a deleted file is gone too."""
    if not patterns:
        yield
        return
    files = overlay_files(candidate, patterns)
    folders = {f"{parent}/" for name in files for parent in PurePosixPath(name).parents[:-1]}
    paths = sorted({*folders, *files, *await _matching(box, patterns)})
    swapped = await _run(box, _MOVE_ASIDE, paths)
    await box.put(box.workdir, files)
    yield
    # The agent may have made this fail. What stays is then graded like anything else that it wrote.
    await box.exec(_command(box, _PUT_BACK, swapped[::-1]), timeout_s=_TIMEOUT_S)


async def _matching(box: Box, patterns: Sequence[str]) -> list[str]:
    """`find` lists a few files too many, and no more, however large the workspace is."""
    globs = (re.sub(r"/?\*\*/?", "*", f"*{each.strip('/')}*") for each in patterns if each[:1] != "!")
    tests = [word for glob in globs for word in ("-o", "-path", glob)][1:]
    skipped = ["(", "-name", ".git", "-o", "-name", "node_modules", "-o", "-name", ".venv", ")", "-prune"]
    command = ["find", ".", "-xdev", *skipped, "-o", "-type", "f", "(", *tests, ")", "-print0"]
    found = _names((await box.exec(command, timeout_s=_TIMEOUT_S)).stdout)
    return [name for name in (path.removeprefix("./") for path in found) if in_overlay(name, patterns)]


async def _run(box: Box, script: str, paths: Sequence[str]) -> list[str]:
    done = await box.exec(_command(box, script, paths), timeout_s=_TIMEOUT_S)
    if not done.ok:
        raise SandboxError(f"agent.overlay cannot be laid over the workspace: {complaint(done)}")
    return _names(done.stdout)


def _command(box: Box, script: str, paths: Sequence[str]) -> list[str]:
    return ["sh", "-c", script, "sh", box.path(_ASIDE), *paths]


def _names(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]
