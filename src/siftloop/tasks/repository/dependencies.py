"""What a repository's tests need, installed once for each distinct list of needs.

The installer sees the files that list dependencies and none of the source, so what it leaves can be shared
by many commits without showing one of them another's code.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from siftloop.core.cache import built_once, digest
from siftloop.core.errors import GradingError
from siftloop.core.sandbox import WORKSPACE, Box, BoxSpec, Files, Mount, Sandbox
from siftloop.environments import python
from siftloop.environments.installer import SetupError, open_installer
from siftloop.environments.requirements import needs_of_tests
from siftloop.tasks.repository.history import patterns

PLACE = "/deps"
SCRIPTS = ".project-scripts"
"""In the workspace: the commands that the project's own build makes."""
MANIFESTS = patterns(
    """*requirements*.txt **/requirements/*.txt constraints*.txt pyproject.toml setup.cfg *.lock Pipfile
    package.json package-lock.json pnpm-*.yaml go.mod go.sum Cargo.toml Gemfile pom.xml composer.json"""
)
_PYTHON_COMMAND = re.compile(r"\b(python[\d.]*|py\.?test|coverage|nose2|trial)\b")
# After the installed packages, so that nothing in the workspace can stand in for the test runner.
_WORKSPACE_ON_PATH = (
    "import os, sys; _w = os.environ.get('SIFTLOOP_WORKSPACE'); _w and sys.path.extend([_w + '/src', _w])"
)
_CACHES = {"GOMODCACHE": "go", "CARGO_HOME": "cargo", "BUNDLE_PATH": "gems"}


@dataclass(frozen=True, slots=True)
class Dependencies:
    folder: Path | None = None

    def spec(self) -> BoxSpec:
        if self.folder is None:
            return BoxSpec()
        env = _environment(PLACE, WORKSPACE)
        return BoxSpec(mounts=(Mount(self.folder, PLACE, "scratch"),), env=env)

    def environment(self, box: Box) -> dict[str, str]:
        if self.folder is None:
            return {}
        return _environment(box.path(PLACE), box.path(box.workdir))

    def names(self, pattern: str) -> set[str]:
        return {path.name for path in self.folder.glob(pattern)} if self.folder else set()

    async def link(self, box: Box) -> None:
        """Show what the installer left beside the lists, such as `node_modules`, in the workspace."""
        if made := sorted(self.names("work/*")):
            script = 'for name; do [ -e "$name" ] || ln -s "$0/$name" "./$name"; done'
            await box.exec(["sh", "-c", script, box.path(f"{PLACE}/work"), *made], timeout_s=60)


def _environment(place: str, workspace: str) -> dict[str, str]:
    caches = {name: f"{place}/{folder}" for name, folder in _CACHES.items()}
    return {
        **caches,
        "SIFTLOOP_DEPS": place,
        "SIFTLOOP_WORKSPACE": workspace,
        "PATH": f"{place}/venv/bin:{place}/work/node_modules/.bin:$PATH:{workspace}/{SCRIPTS}",
    }


async def install(
    manifests: Files, test_command: str, setup: Sequence[str] | None, sandbox: Sandbox, toolchain: str
) -> Dependencies:
    """`toolchain` tells sandboxes with different toolchains apart."""
    try:
        own_name, wanted, lists = needs_of_tests(manifests, test_command)
    except SetupError as error:
        raise GradingError(str(error)) from error
    has_python = bool(wanted or own_name or _PYTHON_COMMAND.search(" ".join([test_command, *(setup or ())])))
    if not (has_python or setup):
        return Dependencies()
    files, steps = manifests if setup else lists, []
    if setup or wanted:
        steps.append(list(setup or python.pip("install", wanted)))
        if own_name:  # Another package may bring in a later release of the project, with the fixes.
            steps.append(python.pip("uninstall", ["--yes", "--", own_name]))
        steps.append(["rm", "-f", "--", *files])
    with_pip = bool(steps or sandbox.config.allow_hosts)  # The agent may then install while it works.

    async def build(folder: Path) -> None:
        async with open_installer(sandbox, BoxSpec((Mount(folder, PLACE, "write"),)), files) as installer:
            box = installer.box
            if has_python:
                await python.make_venv(installer, PLACE, _WORKSPACE_ON_PATH, sandbox.has_images, with_pip)
            await box.put(f"{PLACE}/work", files)
            for step in steps:
                argv = ["sh", "-c", 'mkdir -p "$0" && cd "$0" && "$@"', box.path(f"{PLACE}/work"), *step]
                try:
                    await installer.run(argv, _environment(box.path(PLACE), ""))
                except SetupError as error:
                    raise GradingError(
                        f"{error} Give a command that installs them as tasks.setup."
                    ) from error

    asked = json.dumps([python.RECIPE, has_python, with_pip, steps, list(files)])
    key = digest(toolchain, asked, *(file.data for file in files.values()))
    return Dependencies(await built_once(f"repository/dependencies/{key}", build))
