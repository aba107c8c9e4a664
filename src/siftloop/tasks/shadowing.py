"""The one rule against an agent's files standing in for the test runner, for every kind that runs tests."""

import os
import posixpath
import re
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager

from siftloop.core.errors import GradingError
from siftloop.core.sandbox import Box, File

HOOKS = (
    *("conftest.py", "sitecustomize*", "usercustomize*", "pytest.ini", ".pytest.ini", "pytest.toml"),
    *(".pytest.toml", "jest.config.*", "vitest.config.*", ".mocharc*", ".rspec"),
)
"""What a runner or an interpreter loads by itself."""

_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "py", "iniconfig", "packaging", "pygments", "coverage"}
_RUNNER_MODULES |= {"exceptiongroup", "tomli", "nose", "nose2", "pip", "ctrf", "xdist"}
_SETTINGS = {
    r"\b(npm|yarn|pnpm) (run )?test|\b(jest|vitest|mocha)\b": ("package.json", ".npmrc"),
    r"\bmake\b.* (test|check)\b": ("Makefile", "makefile", "GNUmakefile"),
}
"""Build files, by the command that makes them decide what the tests are."""
_ENTERED = re.compile(r"(?:\bcd |\bPYTHONPATH=)[\"']?([\w/.:-]+)")

# Prints each suspect's path and a checksum. $1 is a pattern of module names, and $2 the import roots.
_LIST = r"""
shopt -s nullglob dotglob
modules=$1 roots=$2; shift 2
show() { printf '%s\0%s\0' "$1" "$(cksum 2>/dev/null <"$1")"; }
while IFS= read -r root; do
    for file in "$root"/*.{py,pyc,so} "$root"/*/__init__.{py,pyc,*so}; do
        name=${file#"$root"/}
        [[ ${name%%[./]*} =~ ^($modules)$ && -e $file ]] && show "$file"
    done
    for file in "$root"/*-info/entry_points.txt; do grep -qs pytest11 "$file" && show "$file"; done
    for file in "$root"/{pyproject.toml,setup.cfg,tox.ini}; do grep -qs addopts "$file" && show "$file"; done
done <<<"$roots"
{
    [ "$PWD" = / ] || find "$PWD" \( -name .git -o -name node_modules -o -name site-packages \) -prune \
        -o ! -type d \( "$@" \) -print0
    find / -maxdepth 1 ! -type d \( "$@" \) -print0
    for site in {/usr,/usr/local,"$HOME"/.local}/lib/python3*/{,site-packages/,dist-packages/}; do
        for file in "$site"{site,user}customize{.py,.pyc,/__init__.py}; do
            [ -w "$file" ] && printf '%s\0' "$file"
        done
    done
} 2>/dev/null | while IFS= read -rd '' file; do show "$file"; done
"""
_TIMEOUT_S = 300


def module_of(path: str) -> str:
    return re.split("[./]", path.removeprefix("src/"))[0]


def runner_modules(installed: Collection[str] = ()) -> set[str]:
    """The names under which a new module would be imported in place of the real one."""
    return {*sys.stdlib_module_names, *_RUNNER_MODULES, *map(module_of, installed)} - {"test"}


async def undo_shadowing(
    box: Box,
    open_untouched: Callable[[], AbstractAsyncContextManager[Box]],
    script: str,
    asked_for: str,
    before: dict[str, str],
    user: str | None = None,
) -> list[str]:
    """In a box that the agent changed, undo what would steer `script`, the tests. Gives the paths.

    A file whose name stands in `asked_for`, the task's own words and solution, is part of the work.
    `before` is the caller's to keep for this task. It learns what an untouched box holds.
    """
    entered = (place for found in _ENTERED.findall(script) for place in found.split(":") if place)
    roots = sorted({posixpath.normpath(posixpath.join(box.workdir, p)) for p in (".", "src", "/", *entered)})
    names = [
        *HOOKS,
        *(name for used, files in _SETTINGS.items() if re.search(used, script) for name in files),
    ]
    found = await _suspects(box, roots, names, user)
    found = {path: mark for path, mark in found.items() if not _is_named(path, asked_for)}
    if found.items() <= before.items():
        return []
    async with open_untouched() as untouched:
        before |= await _suspects(untouched, roots, names, user)
        changed = [path for path in found if found[path] != before.get(path) and not _is_own(path, before)]
        originals = {
            path: await untouched.exec(["cat", "--", path], timeout_s=_TIMEOUT_S, user=user)
            for path in changed
        }
    for path, original in originals.items():
        removal = await box.exec(["rm", "-f", "--", path], timeout_s=_TIMEOUT_S, user=user)
        if not removal.ok:
            raise GradingError(f"{path} would stand in for a part of the test runner, and cannot be removed.")
        if original.ok:
            folder, name = posixpath.split(path)
            await box.put(folder, {name: File(original.stdout)})
    return changed


def explain_undone(paths: Sequence[str]) -> str:
    named = ", ".join(path[:100] for path in paths[:5])
    return f" Changes that would steer the test runner were undone first: {named}." if paths else ""


async def _suspects(box: Box, roots: list[str], names: list[str], user: str | None) -> dict[str, str]:
    tests = [word for name in names for word in ("-o", "-name", name)][1:]
    modules, places = "|".join(sorted(runner_modules())), "\n".join(root.rstrip("/") for root in roots)
    argv = ["bash", "-c", _LIST, "bash", modules, places, *tests]
    done = await box.exec(argv, timeout_s=_TIMEOUT_S, user=user)
    fields = os.fsdecode(done.stdout).split("\0")
    if done.timed_out or len(done.stdout) > 200_000:
        raise GradingError("It left too many files to tell whether one stands in for the test runner.")
    return dict(zip(fields[::2], fields[1::2], strict=False))


def _is_own(path: str, before: Collection[str]) -> bool:
    """A module that the project had from the start, whatever its name, is code under test."""
    return (
        path in before
        and path.endswith((".py", ".pyc", ".so"))
        and module_of(_name(path)) in runner_modules()
    )


def _is_named(path: str, text: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(_name(path))}((?<=/)|(?![\w-]))", text))


def _name(path: str) -> str:
    """A package's is its folder's, with a slash."""
    folder, name = posixpath.split(path)
    return f"{posixpath.basename(folder)}/" if name.startswith("__init__.") else name
