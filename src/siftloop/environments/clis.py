"""Showing a box the coding agent that is installed on this machine, and nothing that lies around it."""

import shutil
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from siftloop.core.clis import Cli
from siftloop.core.config import SandboxConfig
from siftloop.core.sandbox import Mount
from siftloop.sandbox.toolchain import bin_folders

PLACE = "/agent-cli"


class Installation(NamedTuple):
    command: tuple[str, ...]
    """Its words that are paths are places in the box."""
    mounts: tuple[Mount, ...] = ()


def find_installation(cli: Cli, sandbox: SandboxConfig | None) -> Installation:
    """The one in `sandbox.read_only`, or else the one on the PATH. Failing both, the image must have it."""
    shown = bin_folders(sandbox.read_only if sandbox else ())
    if sys.platform != "linux" or any(Path(folder, cli.program).exists() for folder in shown):
        return Installation((cli.program,))
    found = shutil.which(cli.program)
    return _installed_at(Path(found), shutil.which("node")) if found else Installation((cli.program,))


@cache
def _installed_at(link: Path, node: str | None) -> Installation:
    """Cached, so that a tool that updates itself overnight does not change in the middle of a run."""
    program = link.resolve()
    top = _package_of(program)
    inside = Path(PLACE, *top.parts[top.parts.index("node_modules") :] if top != program else [top.name])
    command, mounts = (str(inside / program.relative_to(top)),), (Mount(top, str(inside)),)
    with program.open("rb") as file:
        first_line = file.readline(200)
    if not (first_line.startswith(b"#!") and b"node" in first_line):
        return Installation(command, mounts)
    if not node or (real := Path(node).resolve()).parent == Path("/usr/bin"):  # It needs all of /usr.
        return Installation(("node", *command), mounts)
    own = [Mount(real, f"{PLACE}/node/bin/node")]
    if any((libraries := real.parent.with_name("lib")).glob("libnode.so*")):  # As conda builds it.
        own.append(Mount(libraries, f"{PLACE}/node/lib"))
    return Installation((own[0].target, *command), (*mounts, *own))


def _package_of(program: Path) -> Path:
    """A package that holds its own dependencies, all of `node_modules`, or a program that is one file."""
    stores = [folder for folder in program.parents if folder.name == "node_modules"]
    if not stores:
        return program
    packages = (folder for folder in program.parents if stores[-1] in folder.parents)
    whole = (p for p in packages if (p / "package.json").is_file() and (p / "node_modules/").is_dir())
    return next(whole, stores[-1]) if len(stores) == 1 else stores[-1]
