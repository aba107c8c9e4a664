"""What a repository's tests need, installed once for each distinct list of needs.

The installer sees the files that list dependencies and none of the source, so what it leaves can be shared
by many commits without showing one of them another's code.
"""

import configparser
import json
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from siftloop.core.cache import built_once, digest
from siftloop.core.errors import GradingError
from siftloop.core.sandbox import WORKSPACE, Box, BoxSpec, File, Files, Mount, Sandbox
from siftloop.environments.installer import SetupError, allowed_hosts, open_installer
from siftloop.tasks.repository.history import patterns

PLACE = "/deps"
MANIFESTS = patterns(
    """*requirements*.txt **/requirements/*.txt constraints*.txt pyproject.toml setup.cfg *.lock Pipfile
    package.json package-lock.json pnpm-*.yaml go.mod go.sum Cargo.toml Gemfile pom.xml composer.json"""
)
_TEST_GROUPS = ("test", "tests", "testing")
_NOT_FOR_TESTS = re.compile(
    r"(black|build|flake8|furo|hatch|ipython|isort|jupyter|mkdocs|mypy|nox|pre.commit|pylint|ruff|sphinx|tox|twine)\b",
    re.IGNORECASE,
)
_PYTHON_COMMAND = re.compile(r"\b(python[\d.]*|py\.?test|coverage|nose2|trial)\b")
_ITSELF = re.compile(rb"^\s*(-e\s*|--editable[ =])?\.(/?\[.*\]|/)?\s*$", re.MULTILINE)
# After the installed packages, so that nothing in the workspace can stand in for the test runner.
_WORKSPACE_ON_PATH = (
    "import os, sys; _w = os.environ.get('SIFTLOOP_WORKSPACE'); _w and sys.path.extend([_w + '/src', _w])"
)
_MAKE_VENV = """python3 -m venv "$@" "$SIFTLOOP_DEPS/venv" &&
for site in "$SIFTLOOP_DEPS"/venv/lib/*/site-packages; do echo "$LINE" > "$site/zz_workspace.pth"; done"""
_CACHES = {"GOMODCACHE": "go", "CARGO_HOME": "cargo", "BUNDLE_PATH": "gems"}


@dataclass(frozen=True, slots=True)
class Dependencies:
    folder: Path | None = None

    def spec(self) -> BoxSpec:
        if self.folder is None:
            return BoxSpec()
        env = {**_environment(PLACE), "SIFTLOOP_WORKSPACE": WORKSPACE}
        return BoxSpec(mounts=(Mount(self.folder, PLACE, "scratch"),), env=env)

    def environment(self, box: Box) -> dict[str, str]:
        if self.folder is None:
            return {}
        return {**_environment(box.path(PLACE)), "SIFTLOOP_WORKSPACE": box.path(box.workdir)}

    def names(self, pattern: str) -> set[str]:
        return {path.name for path in self.folder.glob(pattern)} if self.folder else set()

    async def link(self, box: Box) -> None:
        """Show what the installer left beside the lists, such as `node_modules`, in the workspace."""
        if made := sorted(self.names("work/*")):
            script = 'for name; do [ -e "$name" ] || ln -s "$0/$name" "./$name"; done'
            await box.exec(["sh", "-c", script, box.path(f"{PLACE}/work"), *made], timeout_s=60)


def _environment(place: str) -> dict[str, str]:
    caches = {name: f"{place}/{folder}" for name, folder in _CACHES.items()}
    return {
        **caches,
        "SIFTLOOP_DEPS": place,
        "PATH": f"{place}/venv/bin:{place}/work/node_modules/.bin:$PATH",
    }


async def install(
    manifests: Files, test_command: str, setup: Sequence[str] | None, sandbox: Sandbox, machine: str
) -> Dependencies:
    """`machine` tells sandboxes with different toolchains apart."""
    own_name, wanted, lists = _python_needs(manifests, test_command)
    python = bool(wanted or own_name or _PYTHON_COMMAND.search(" ".join([test_command, *(setup or ())])))
    if not (python or setup):
        return Dependencies()
    files = manifests if setup else lists
    steps = []
    if python:
        # With a host allowed, the agent may install packages while it works.
        options = [] if setup or wanted or allowed_hosts(sandbox) else ["--without-pip"]
        if sandbox.has_images:  # A team's image may hold what its tests need.
            options.append("--system-site-packages")
        steps.append(["env", f"LINE={_WORKSPACE_ON_PATH}", "sh", "-c", _MAKE_VENV, "sh", *options])
    if setup or wanted:
        steps.append(list(setup or ["python", "-m", "pip", "install", "--quiet", "--no-input", *wanted]))
        if own_name:  # Another package may bring in a later release of the project, with the fixes.
            steps.append(["python", "-m", "pip", "uninstall", "--quiet", "--yes", "--", own_name])
        steps.append(["rm", "-f", "--", *files])

    async def build(folder: Path) -> None:
        spec = BoxSpec(mounts=(Mount(folder, PLACE, "write"),))
        async with open_installer(sandbox, spec, files) as installer:
            box = installer.box
            await box.put(f"{PLACE}/work", files)
            for step in steps:
                argv = ["sh", "-c", 'mkdir -p "$0" && cd "$0" && "$@"', box.path(f"{PLACE}/work"), *step]
                try:
                    await installer.run(argv, _environment(box.path(PLACE)))
                except SetupError as error:
                    raise GradingError(
                        f"{error} Give a command that installs them as tasks.setup."
                    ) from error

    key = digest(machine, json.dumps([steps, list(files)]), *(file.data for file in files.values()))
    return Dependencies(await built_once(f"repository/dependencies/{key}", build))


def _python_needs(manifests: Files, test_command: str) -> tuple[str | None, list[str], Files]:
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
    def text(name: str) -> str:
        return manifests.get(name, File(b"")).data.decode("utf-8-sig")

    try:
        toml = tomllib.loads(text("pyproject.toml"))
        (legacy := configparser.ConfigParser(interpolation=None)).read_string(text("setup.cfg"))
        project = toml.get("project", {})
        own_name = project.get("name") or legacy.get("metadata", "name", fallback=None)
        groups: dict[str, Any] = project.get("optional-dependencies", {}) | toml.get("dependency-groups", {})
        if legacy.has_section("options.extras_require"):
            groups |= {name: value.splitlines() for name, value in legacy["options.extras_require"].items()}
        wanted = [
            *project.get("dependencies", ()),
            *legacy.get("options", "install_requires", fallback="").splitlines(),
        ]
        chosen = [name for name in _TEST_GROUPS if name in groups] or ["dev"]
        for name in chosen:  # It grows, where one group names another.
            for entry in groups.pop(name, ()):
                if isinstance(entry, dict):
                    chosen.append(entry["include-group"])
                elif extras := re.match(rf"{re.escape(own_name or '')}\[(.*?)\]", entry):
                    chosen += extras[1].replace(" ", "").split(",")
                elif name != "dev" or not _NOT_FOR_TESTS.match(entry):
                    wanted.append(entry)
        return own_name, [entry for entry in wanted if re.match(r"\w", entry)]
    except (ValueError, LookupError, TypeError, AttributeError, configparser.Error) as error:
        raise GradingError(f"Its pyproject.toml or setup.cfg cannot be read: {error}.") from error
