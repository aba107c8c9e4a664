"""Lock files, as lists of exact packages that pip installs without resolving anything."""

import json
import re
import tomllib
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from siftloop.core.sandbox import File, Files
from siftloop.environments.installer import SetupError

_Toml = dict[str, Any]
_Edges = Iterable[tuple[Any, str]]
"""What a package needs, each with the marker under which it does."""
_MOST_STEPS = 200_000


@dataclass(frozen=True, slots=True)
class Pin:
    name: str
    version: str = ""
    marker: str = ""
    hashes: tuple[str, ...] = ()
    url: str = ""
    """Where it comes from, if not from an index."""
    path: str = ""
    """The same, inside the project."""
    index: str = ""
    """One that the project itself names."""

    def line(self) -> str:
        text = f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"
        hashes = (f"--hash={each}" for each in self.hashes)
        return " ".join([str(Requirement(f"{text} ; {self.marker}" if self.marker else text)), *hashes])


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


def read_lock(source: Files, project: _Toml) -> LockedPackages | None:
    """What the project needs to run, without its extras and groups. `project` is its pyproject.toml."""
    first = ["poetry.lock"] if "dependencies" in project.get("tool", {}).get("poetry", {}) else []
    if not (name := next((name for name in (*first, *_READERS) if name in source), None)):
        return None
    try:
        return _parsed(name, source[name].data, json.dumps(project.get("tool", {}), default=str))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise SetupError(f"Its {name} cannot be used: {cause}. Lock the project again.") from error


@lru_cache(maxsize=4)  # Most children keep their parent's, and a large one takes a while to parse.
def _parsed(name: str, data: bytes, tools: str) -> LockedPackages:
    pins = _READERS[name](tomllib.loads(data.decode("utf-8-sig")), json.loads(tools))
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
    """A warning where the project is locked, but by a file that is not among the agent's own."""
    if "pyproject.toml" not in source or source.keys() & _READERS:
        return []
    if name := next((name for name in _READERS if (folder / name).is_file()), None):
        return [f"{name} is ignored by Git, so the agent's dependencies are not the locked ones. Commit it."]
    for place in (folder, *folder.parents):
        if (lock := place / "uv.lock").is_file():  # Only uv locks several projects at once.
            return [
                f"{lock} lies above the agent's folder, so its dependencies are not the locked ones. "
                "In the agent's folder, run `uv export --no-dev --no-emit-project -o pylock.toml`."
            ]
        if (place / ".git").exists():
            break
    return []


def _reached(start: Hashable, edges: Callable[[Any], _Edges]) -> dict[int, str]:
    """The marker under which each package is needed. A node is a package's number and an extra of it."""
    ways: dict[Any, set[frozenset[str]]] = {}
    waiting: list[tuple[Any, frozenset[str]]] = [(start, frozenset())]
    for node, conditions in waiting:
        if len(waiting) > _MOST_STEPS:
            raise ValueError("its markers are too tangled")
        if not any(known <= conditions for known in ways.setdefault(node, set())):
            ways[node] = {known for known in ways[node] if not conditions < known} | {conditions}
            waiting += ((other, conditions | ({marker} - {""})) for other, marker in edges(node))
    return {
        node[0]: " or ".join(sorted(" and ".join(f"({each})" for each in sorted(way)) for way in found))
        for node, found in ways.items()
        if node != start and not node[1]
    }


def _git(url: str, commit: str, folder: str | None) -> str:
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", url)
    return f"git+{url}@{commit}" + (f"#subdirectory={folder}" if folder else "")


def _uv(lock: _Toml, tools: _Toml) -> Iterator[Pin]:
    packages = lock["package"]
    numbers: dict[str, list[int]] = {}
    for number, package in enumerate(packages):
        numbers.setdefault(package["name"], []).append(number)

    def edges(node: tuple[int, str]) -> _Edges:
        package, extra = packages[node[0]], node[1]
        for edge in (
            package.get("optional-dependencies", {}).get(extra, ())
            if extra
            else package.get("dependencies", ())
        ):
            for number in numbers[edge["name"]]:
                if all(
                    packages[number].get(key) == edge[key] for key in ("version", "source") if key in edge
                ):
                    yield from (
                        ((number, each), edge.get("marker", "")) for each in ("", *edge.get("extra", ()))
                    )

    roots = [n for n, each in enumerate(packages) if "." in map(each["source"].get, ("editable", "virtual"))]
    if not roots:
        raise ValueError("it does not list the project in its own folder")
    for number, marker in _reached((roots[0], ""), edges).items():
        package, source = packages[number], packages[number]["source"]
        files = [*package.get("wheels", ()), package.get("sdist", {})]
        hashes, url = tuple(file["hash"] for file in files if "hash" in file), source.get("url", "")
        if "git" in source:
            parts = urlsplit(source["git"])
            folder = parse_qs(parts.query).get("subdirectory", [""])[0]
            url = _git(parts._replace(query="", fragment="").geturl(), parts.fragment, folder)
        path = (
            source.get("editable")
            or source.get("directory")
            or source.get("path")
            or "." * ("virtual" in source)
        )
        yield Pin(
            package["name"], package.get("version", ""), marker, hashes, url, path, source.get("registry", "")
        )


def _poetry(lock: _Toml, tools: _Toml) -> Iterator[Pin]:
    packages = lock["package"]
    if all("groups" in package for package in packages):
        markers = {
            number: marker.get("main", "")
            if isinstance(marker := package.get("markers", ""), dict)
            else marker
            for number, package in enumerate(packages)
            if "main" in package["groups"]
        }
    else:
        markers = _poetry_1(packages, tools)
    for number, marker in markers.items():
        package, source = packages[number], packages[number].get("source", {})
        kind, place = source.get("type"), source.get("url", "")
        url = _git(place, source["resolved_reference"], source.get("subdirectory")) if kind == "git" else ""
        hashes = tuple(file["hash"] for file in package.get("files", ()) if file["hash"].startswith("sha"))
        path, index = place * (kind in ("directory", "file")), place * (kind == "legacy")
        yield Pin(
            package["name"], package["version"], marker, hashes, url or place * (kind == "url"), path, index
        )


def _poetry_1(packages: list[_Toml], tools: _Toml) -> dict[int, str]:
    """Before Poetry 2, a lock does not say which packages are for development, nor for which systems."""
    numbers = {canonicalize_name(package["name"]): number for number, package in enumerate(packages)}
    if len(numbers) < len(packages):
        raise ValueError("it holds two versions of one package, which only Poetry 2 tells apart")

    def edges(node: tuple[int, str]) -> _Edges:
        package = packages[node[0]] if node[0] >= 0 else tools["poetry"]
        extras = {canonicalize_name(name): needs for name, needs in package.get("extras", {}).items()}
        chosen = {
            canonicalize_name(re.split(r"[^\w.-]", each)[0])
            for each in extras.get(canonicalize_name(node[1]), ())
        }
        for written, rules in package.get("dependencies", {}).items():
            name = canonicalize_name(written)
            for rule in rules if isinstance(rules, list) else [rules]:
                rule = rule if isinstance(rule, dict) else {}
                if name in numbers and (name in chosen if node[1] else not rule.get("optional")):
                    marker = rule.get("markers") or (
                        f"sys_platform == '{rule['platform']}'" if "platform" in rule else ""
                    )
                    # The extra that such a marker asks for is the one being followed.
                    marker = (
                        re.sub(r"""extra == ["'][^"']*["']""", "os_name != ''", marker) if node[1] else marker
                    )
                    yield from (((numbers[name], each), marker) for each in ("", *rule.get("extras", ())))

    return _reached((-1, ""), edges)


def _pylock(lock: _Toml, tools: _Toml) -> Iterator[Pin]:
    def decide(found: re.Match[str]) -> str:
        """pip's markers know neither `extras` nor `dependency_groups`."""
        given = {"extras": frozenset[str](), "dependency_groups": frozenset(lock.get("default-groups", ()))}
        return "os_name != ''" if Marker(found[0]).evaluate(given, context="lock_file") else "os_name == ''"

    for package in lock["packages"]:
        marker = re.sub(
            r"""["'][\w.-]+["'] (not )?in (extras|dependency_groups)""", decide, package.get("marker", "")
        )
        direct = package.get("archive") or package.get("directory") or {}
        files = [*package.get("wheels", ()), package.get("sdist", {}), direct]
        hashes = tuple(f"sha256:{each}" for file in files if (each := file.get("hashes", {}).get("sha256")))
        url = (
            _git(vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
            if (vcs := package.get("vcs"))
            else direct.get("url", "")
        )
        path = "" if url else direct.get("path", "")
        yield Pin(
            package["name"], package.get("version", ""), marker, hashes, url, path, package.get("index", "")
        )


_READERS = {"uv.lock": _uv, "poetry.lock": _poetry, "pylock.toml": _pylock}
