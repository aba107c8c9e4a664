"""The packages that a lock file of uv, Poetry or pip names."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qs, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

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
    members = lock.get("manifest", {}).get("members", ())
    # A workspace that is no project itself stands for all its members.
    roots = uv_projects(packages, ".") or [n for n, each in enumerate(packages) if each["name"] in members]
    if not roots:
        raise ValueError("it does not list the project in its own folder")
    return uv_pins(packages, roots)


def uv_projects(packages: list[_Toml], place: str) -> list[int]:
    return [n for n, each in enumerate(packages) if place in map(each["source"].get, ("editable", "virtual"))]


def uv_pins(packages: list[_Toml], roots: list[int]) -> Iterator[Pin]:
    """Those projects, and all that they need."""
    numbers: dict[str, list[int]] = {}
    for number, package in enumerate(packages):
        numbers.setdefault(package["name"], []).append(number)

    def edges(node: tuple[int, str]) -> _Edges:
        if node[0] < 0:
            yield from (((root, ""), "") for root in roots)
            return
        package, extra = packages[node[0]], node[1]
        needs = package.get("optional-dependencies", {}).get(extra) if extra else package.get("dependencies")
        for edge in needs or ():
            named, extras = (
                [key for key in ("version", "source") if key in edge],
                ("", *edge.get("extra", ())),
            )
            for number in numbers[edge["name"]]:
                if all(packages[number].get(key) == edge[key] for key in named):
                    yield from (((number, each), edge.get("marker", "")) for each in extras)

    for number, marker in _reached((-1, ""), edges).items():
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


READERS = {"uv.lock": _uv, "poetry.lock": _poetry, "pylock.toml": _pylock}
