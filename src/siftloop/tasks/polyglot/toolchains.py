"""Finds each language's toolchain as a sandbox has it, and builds its kit once."""

import os
from pathlib import Path

from siftloop.core.cache import built_once, digest
from siftloop.core.errors import GradingError
from siftloop.core.sandbox import BoxSpec, Files, Mount, Sandbox
from siftloop.tasks.polyglot.languages.base import KIT, KitBuilder, Language, Toolchain
from siftloop.tasks.polyglot.languages.cpp import Cpp
from siftloop.tasks.polyglot.languages.go import Go
from siftloop.tasks.polyglot.languages.java import Java
from siftloop.tasks.polyglot.languages.javascript import JavaScript
from siftloop.tasks.polyglot.languages.python import Python
from siftloop.tasks.polyglot.languages.rust import Rust

LANGUAGES: dict[str, Language] = {
    "cpp": Cpp(),
    "go": Go(),
    "java": Java(),
    "javascript": JavaScript(),
    "python": Python(),
    "rust": Rust(),
}


async def set_up(name: str, framework: Files, sandbox: Sandbox) -> Toolchain:
    """Raises `GradingError`, with what to install, where the language cannot be graded."""
    language = LANGUAGES[name]
    folders = [] if sandbox.has_images else [f for f in language.host_folders() if f.exists()]
    mounts = tuple(Mount(folder, str(folder)) for folder in folders if not folder.is_relative_to("/usr"))
    env = dict(language.env)
    if bins := [str(f if f.name == "bin" else f / "bin") for f in folders if _has_bin(f)]:
        env["PATH"] = os.pathsep.join([*bins, "$PATH"])
    async with sandbox.open(BoxSpec(mounts=mounts, env=env)) as box:
        found = await box.exec(["sh", "-ec", language.probe], timeout_s=120)
        if box.path(KIT) != KIT:  # Nothing is isolated, so these would name a folder of the host.
            env = {variable: value for variable, value in env.items() if KIT not in value}
    if not found.ok:
        where = "in the image that sandbox.image names" if sandbox.has_images else "on this machine"
        raise GradingError(f"The {name} toolchain is missing. Install {language.install} {where}.")

    async def build(folder: Path) -> None:
        spec = BoxSpec(mounts=(*mounts, Mount(folder, KIT, "write")), env=env)
        async with sandbox.open(spec) as box:
            await box.put(KIT, framework)
            await language.build_kit(KitBuilder(box, folder, sandbox, spec))

    key = digest(
        sandbox.kind, found.stdout, found.stderr, language.recipe(), *(f.data for f in framework.values())
    )
    try:
        kit = await built_once(f"polyglot/kits/{name}-{key}", build)
    except GradingError as error:
        raise GradingError(f"What the {name} exercises share could not be built: {error}") from error
    return Toolchain(key, BoxSpec(mounts=(*mounts, *language.mounts(kit)), env=env))


def _has_bin(folder: Path) -> bool:
    return folder != Path("/usr/bin") and (folder.name == "bin" or (folder / "bin").is_dir())
