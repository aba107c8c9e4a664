"""What a Python project's own build generates, such as the version file that hatch-vcs writes.

It is built from the commit that the agent starts at, so nothing of the fix can be in it.
"""

import re
from contextlib import suppress
from pathlib import Path

from siftloop.core.cache import built_once, digest
from siftloop.core.errors import GradingError, InputError
from siftloop.core.files import read_file, write_files
from siftloop.core.sandbox import OUT, Files, Sandbox
from siftloop.environments.installer import SetupError, open_installer
from siftloop.sandbox.process import in_thread
from siftloop.store.git import Tree
from siftloop.tasks.repository.dependencies import SCRIPTS, Dependencies
from siftloop.tasks.repository.history import GitHistory, patterns

_BUILD = """python -m pip --version >/dev/null 2>&1 || python -m ensurepip >/dev/null
exec python -m pip install --quiet --no-input --no-deps --no-compile --target "$0" --editable ."""
_NOT_GENERATED = patterns(".git __pycache__/ /build/ /target/ *.egg-info/ .eggs/")
# The checkout has no tags, from which these tools would take the version.
_VERSION_VARIABLES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)


def can_build(tree: Tree, dependencies: Dependencies) -> bool:
    return bool(tree.keys() & {"pyproject.toml", "setup.py"} and dependencies.names("venv"))


async def generated_files(
    history: GitHistory, commit: str, checkout: Path, dependencies: Dependencies, sandbox: Sandbox
) -> Files:
    """The build's new files in the checkout, with the project's metadata and its commands."""

    async def build(folder: Path) -> None:
        version = await in_thread(_version, history, commit)
        async with open_installer(sandbox, dependencies.spec(), {}, "the project itself") as installer:
            box = installer.box
            await box.put(box.workdir, checkout)
            env = dependencies.environment(box) | dict.fromkeys(_VERSION_VARIABLES, version)
            try:
                await installer.run(["sh", "-c", _BUILD, box.path(OUT)], env)
            except SetupError as error:
                raise GradingError(f"The project cannot be built. {error}") from error
            made = await box.get(
                box.workdir, lambda name: not (_NOT_GENERATED.match_file(name) or (checkout / name).exists())
            )
            for name, file in (await box.get(OUT)).items():
                if re.match(r"bin/|[^/]+\.dist-info/(METADATA|entry_points\.txt)$", name):
                    made[re.sub("^bin/", f"{SCRIPTS}/", name)] = file
        write_files(made, folder)

    folder = await built_once(f"repository/builds/{digest(str(checkout), str(dependencies.folder))}", build)
    return {
        path.relative_to(folder).as_posix(): read_file(path) for path in folder.rglob("*") if path.is_file()
    }


def _version(history: GitHistory, commit: str) -> str:
    with suppress(InputError):
        tag = history.git("describe", "--tags", "--abbrev=0", commit).decode(errors="replace")
        if number := re.search(r"\d+(\.\d+)+", tag):
            return number[0]
    return "0.0.0"
