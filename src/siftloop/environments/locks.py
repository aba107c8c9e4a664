"""Lock files, as lists of exact packages that pip installs without resolving anything."""

import json
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from siftloop.core.errors import InputError
from siftloop.core.sandbox import File, Files
from siftloop.environments.installer import SetupError
from siftloop.environments.lock_formats import READERS, Pin, uv_pins, uv_projects

_BAD_LOCK = (ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True, slots=True)
class LockedPackages:
    pins: list[Pin]
    lists: Files
    """Requirements files for all that is not local."""

    def local(self) -> list[list[str]]:
        paths = sorted({f"./{pin.path}" for pin in self.pins if pin.path not in ("", ".")})
        return [
            [path] if path.endswith((".whl", ".tar.gz", ".zip")) else ["--editable", path] for path in paths
        ]

    def covers(self, requirement: str) -> bool:
        """False for a dependency that was added or changed after locking."""
        wanted = Requirement(requirement)
        return any(
            canonicalize_name(pin.name) == canonicalize_name(wanted.name)
            and (not pin.version or wanted.specifier.contains(pin.version, prereleases=True))
            for pin in self.pins
        )


def read_lock(source: Files, project: dict[str, Any]) -> LockedPackages | None:
    """What the project needs to run, without its extras and groups. `project` is its pyproject.toml."""
    first = ["poetry.lock"] if "dependencies" in project.get("tool", {}).get("poetry", {}) else []
    if not (name := next((name for name in (*first, *READERS) if name in source), None)):
        return None
    try:
        return _parsed(name, source[name].data, json.dumps(project.get("tool", {}), default=str))
    except _BAD_LOCK as error:
        raise SetupError(f"Its {name} cannot be used: {_cause(error)}. Lock the project again.") from error


@lru_cache(maxsize=4)  # Most children keep their parent's, and a large one takes a while to parse.
def _parsed(name: str, data: bytes, tools: str) -> LockedPackages:
    pins = READERS[name](tomllib.loads(data.decode("utf-8-sig")), json.loads(tools))
    # The public index is reached through the user's own settings, which may name a mirror of it.
    own = [
        pin if pin.index.rstrip("/") in tools or "+" in pin.version else replace(pin, index="")
        for pin in pins
    ]
    return LockedPackages(own, _requirements_files(own))


def _requirements_files(pins: list[Pin]) -> Files:
    """pip takes hashes for all of a file's packages or for none."""
    files = {}
    for name, has_hashes in ((".locked.txt", True), (".locked-unhashed.txt", False)):
        if listed := [pin for pin in pins if not pin.path and bool(pin.hashes) == has_hashes]:
            indexes = sorted({f"--extra-index-url {pin.index}" for pin in listed if pin.index})
            files[name] = File("\n".join([*indexes, *sorted(pin.line() for pin in listed)]).encode())
    return files


def about_unread_lock(source: Files, folder: Path) -> list[str]:
    """A warning where the project is locked, but by a file that is left out of the agent."""
    if "pyproject.toml" not in source or source.keys() & READERS:
        return []
    if name := next((name for name in READERS if (folder / name).is_file()), None):
        return [f"{name} is ignored by Git, so the agent's dependencies are not the locked ones. Commit it."]
    return []


def workspace_pins(folder: Path) -> list[str]:
    """What a uv workspace above `folder` has locked for it. Only uv locks several projects at once."""
    if not (folder / "pyproject.toml").is_file() or any((folder / name).is_file() for name in READERS):
        return []
    top = next((up for up in (folder, *folder.parents) if _is_top(up)), folder)
    if not (file := top / "uv.lock").is_file():
        return []
    try:
        lock = tomllib.loads(file.read_text("utf-8-sig"))
        packages = lock.get("package", [])
        member = uv_projects(packages, folder.relative_to(top).as_posix())
        pins = [pin for pin in uv_pins(packages, member) if pin.name != packages[member[0]]["name"]]
        lines = sorted(replace(pin, hashes=()).line() for pin in pins if not pin.path)
    except (OSError, *_BAD_LOCK) as error:
        raise InputError(f"{file} cannot be used: {_cause(error)}. Lock the workspace again.") from error
    if local := [pin.name for pin in pins if pin.path]:  # An index may have anything under such a name.
        raise InputError(
            f"The agent needs {local[0]} from the uv workspace at {top}. Set agent.path to that folder, and "
            "agent.editable to the agent's part. If your index has the package, set agent.pins = [] instead."
        )
    return lines


def still_held(pins: Sequence[str], requirements: Sequence[str]) -> list[str]:
    """`pins`, less those of packages for which `requirements` have since asked another version."""
    locked = [(line, _as_pin(Requirement(line))) for line in pins]
    lock = LockedPackages([pin for _, pin in locked], {})
    changed = {canonicalize_name(Requirement(each).name) for each in requirements if not lock.covers(each)}
    return [line for line, pin in locked if canonicalize_name(pin.name) not in changed]


def _as_pin(pin: Requirement) -> Pin:
    return Pin(pin.name, next((each.version for each in pin.specifier if each.operator == "=="), ""))


def _is_top(folder: Path) -> bool:
    return (folder / "uv.lock").is_file() or (folder / ".git").exists()


def _cause(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
