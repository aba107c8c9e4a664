"""Reading which Python packages a project's files ask for."""

import configparser
import posixpath
import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from siftloop.core.config import AgentConfig
from siftloop.core.sandbox import File, Files
from siftloop.environments.installer import SetupError
from siftloop.environments.locks import read_lock, still_held

REQUIREMENTS, PROJECT = "requirements.txt", "pyproject.toml"
_PINS = ".pins.txt"

_INCLUDED = re.compile(r"^\s*(?:-[rc]\s*|--(?:requirement|constraint)[ =]\s*)([^\s:]+)(?!\S)", re.MULTILINE)
_LOCAL = re.compile(
    r"""^\s*(-e|--editable|-f|--find-links)?[ =]*["']?(\.|[\w.-]+/|[^\s:]+\.(whl|tar\.gz|zip)\b)"""
    r"|^[^#\n]*\bfile:|^\s*(-f|--find-links)[ =]*[^\s:]+(?!\S)",
    re.MULTILINE,
)
_TEST_GROUPS = ("test", "tests", "testing")
_NOT_FOR_TESTS = re.compile(
    r"(black|build|flake8|furo|hatch|ipython|isort|jupyter|mkdocs|mypy|nox|pre.commit|pylint|ruff|sphinx|tox|twine)\b",
    re.IGNORECASE,
)
_ITSELF = re.compile(rb"^\s*(-e\s*|--editable[ =])?\.(/?\[.*\]|/)?\s*$", re.MULTILINE)


@dataclass(slots=True)
class Needs:
    arguments: list[list[str]] = field(default_factory=list)
    """For `pip install`, once each, with only `files` at hand."""
    files: Files = field(default_factory=dict)
    with_source: list[list[str]] = field(default_factory=list)
    """The same, for those that need the whole folder, such as a package that lies in it."""
    project: dict[str, Any] = field(default_factory=dict)
    """The agent's own name, version and scripts."""

    def __bool__(self) -> bool:
        return bool(self.arguments or self.with_source or self.project.get("scripts"))


def may_install(agent: AgentConfig, source: Files) -> bool:
    return bool(agent.setup or {REQUIREMENTS, PROJECT} & source.keys())


def needs_of(source: Files, pins: Sequence[str] = ()) -> Needs:
    """`pins` choose the versions of what a pyproject.toml with no lock asks for."""
    needs = Needs()
    lists, waiting = dict[str, str](), [REQUIREMENTS]
    for name in waiting:
        if name in source and name not in lists:
            lists[name] = text = source[name].data.decode("utf-8-sig", errors="replace")
            folder = posixpath.dirname(name)
            waiting += (posixpath.normpath(posixpath.join(folder, path)) for path in _INCLUDED.findall(text))
    if any(map(_LOCAL.search, lists.values())):
        needs.with_source.append(["--requirement", REQUIREMENTS])
    elif re.search(r"^\s*[^#\s]", lists.get(REQUIREMENTS, ""), re.MULTILINE):
        needs.arguments.append(["--requirement", REQUIREMENTS])
        needs.files = {name: source[name] for name in lists}
    try:
        _add_project(needs, tomllib.loads(_text(source, PROJECT)), source, pins)
    except (ValueError, TypeError, AttributeError) as error:
        raise SetupError(f"Its {PROJECT} cannot be read: {error}.") from error
    return needs


def _text(files: Files, name: str) -> str:
    return files.get(name, File(b"")).data.decode("utf-8-sig")


def _add_project(needs: Needs, toml: dict[str, Any], source: Files, pins: Sequence[str]) -> None:
    project = toml.get("project", {})
    wanted = [entry.strip() for entry in [] + project.get("dependencies", [])]  # noqa: RUF005 (refuses a string)
    poetry = toml.get("tool", {}).get("poetry", {})
    if lock := read_lock(source, toml):
        needs.files |= lock.lists
        needs.arguments += (["--no-deps", "--requirement", name] for name in lock.lists)
        needs.with_source += (["--no-deps", *each] for each in lock.local())
        wanted, project = [entry for entry in wanted if not lock.covers(entry)], poetry | project
        if any(package.get("from", "src") != "src" for package in poetry.get("packages", ())):
            needs.with_source.append(["--no-deps", "--editable", "."])
            project = {}
    elif (
        ("dependencies" in poetry and not wanted)
        or "dependencies" in project.get("dynamic", ())
        or "file:" in " ".join(wanted)
    ):
        needs.with_source.append(["--editable", "."])
        return
    if wanted:
        if held := [] if lock else still_held(pins, wanted):
            needs.files[_PINS] = File("\n".join(held).encode())
        needs.arguments.append([*["--constraint", _PINS] * bool(held), "--", *sorted(wanted)])
    scripts = {name: target.strip() for name, target in project.get("scripts", {}).items()}
    for name, target in scripts.items():
        if not (re.fullmatch(r"\w[\w.-]*", name) and re.fullmatch(r"[\w.]+:[\w.]+", target)):
            raise ValueError(f"the script {name!r} must be written as name = 'module:function'")
    if name := re.sub(r"\W+", "_", project.get("name", "")):
        needs.project = {"name": name, "version": str(project.get("version", "0")), "scripts": scripts}


def needs_of_tests(manifests: Files, test_command: str) -> tuple[str | None, list[str], Files]:
    """The project's own name, arguments for pip, and the files that those read."""
    own_name, wanted = _declared(manifests)
    lists = {
        name: File(_ITSELF.sub(b"", file.data)) for name, file in manifests.items() if name.endswith(".txt")
    }
    for kinds in (("",), _TEST_GROUPS if any("test" in name for name in lists) else ("dev",)):
        for kind in kinds:
            spellings = [f"requirements{mark}{kind}.txt" for mark in ("", "-", "_", "/")]
            spellings += [f"{kind}{mark}requirements.txt" for mark in ("-", "_", "/")]
            wanted += (f"--requirement={name}" for name in spellings if name in lists)
    if re.search(r"\bpy\.?test\b", test_command):
        wanted.append("pytest")
    return own_name, sorted(set(wanted)), lists if any(word.startswith("--") for word in wanted) else {}


def _declared(manifests: Files) -> tuple[str | None, list[str]]:
    try:
        toml = tomllib.loads(_text(manifests, PROJECT))
        (legacy := configparser.ConfigParser(interpolation=None)).read_string(_text(manifests, "setup.cfg"))
        project = toml.get("project", {})
        own_name = project.get("name") or legacy.get("metadata", "name", fallback=None)
        groups = groups_of(toml)
        if legacy.has_section("options.extras_require"):
            groups |= {name: value.splitlines() for name, value in legacy["options.extras_require"].items()}
        wanted = [
            *project.get("dependencies", ()),
            *legacy.get("options", "install_requires", fallback="").splitlines(),
        ]
        chosen = [name for name in _TEST_GROUPS if name in groups] or ["dev"]
        for name, entry in group_entries(groups, chosen, own_name):
            if name != "dev" or not _NOT_FOR_TESTS.match(entry):
                wanted.append(entry)
        return own_name, [entry for entry in wanted if re.match(r"\w", entry)]
    except (ValueError, LookupError, TypeError, AttributeError, configparser.Error) as error:
        raise SetupError(f"Its pyproject.toml or setup.cfg cannot be read: {error}.") from error


def groups_of(toml: dict[str, Any]) -> dict[str, Any]:
    """A pyproject.toml's extras and dependency groups, by name."""
    return {**toml.get("project", {}).get("optional-dependencies", {}), **toml.get("dependency-groups", {})}


def group_entries(
    groups: dict[str, Any], chosen: Sequence[str], own_name: str | None
) -> Iterator[tuple[str, str]]:
    """Each requirement with its group's name, from the chosen groups and all that they include."""
    unread, waiting = dict(groups), list(chosen)
    for name in waiting:
        for entry in unread.pop(name, ()):
            if isinstance(entry, dict):
                waiting.append(entry["include-group"])
            elif extras := re.match(rf"{re.escape(own_name or '')}\[(.*?)\]", entry):
                waiting += extras[1].replace(" ", "").split(",")
            else:
                yield name, entry
