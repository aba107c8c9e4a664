"""Compiling a candidate's Python once. What a trial writes is thrown away, so each would do it anew."""

import os
import posixpath
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from siftloop.core.cache import digest
from siftloop.core.files import size_of
from siftloop.core.sandbox import WORKSPACE, Files, Mount
from siftloop.environments.installer import InstallSite
from siftloop.environments.python import PLACE
from siftloop.sandbox import files as disk
from siftloop.sandbox.process import in_thread

FEWEST_BYTES, MOST_BYTES = 50_000, 5_000_000
"""Less compiles faster than a box starts. Of more, an agent is unlikely to import much."""
_TESTS = ("test", "tests")
_CACHED = re.compile(r"(.*)__pycache__/([^/]+)\.([\w-]+\.pyc)")


async def add_bytecode(site: InstallSite, packages: Mount, source: Files, folder: Path, pool: Path) -> None:
    """Write it to `folder`, which is still empty. What a sibling has compiled is linked from `pool`."""
    modules = {n: file for n, file in source.items() if n.endswith(".py") and n.split("/")[0] not in _TESTS}
    if not FEWEST_BYTES <= size_of(modules) <= MOST_BYTES:
        return
    keys = {
        name: digest(str(packages.source), os.fsencode(name), file.data) for name, file in modules.items()
    }
    missing = {name: modules[name] for name in await in_thread(_link_known, keys, folder, pool)}
    if size_of(missing) >= FEWEST_BYTES:
        await in_thread(_keep, await _compile(site, packages, missing), keys, folder, pool)


async def _compile(site: InstallSite, packages: Mount, modules: Files) -> Files:
    """None of their code runs, and a file that does not compile is passed over."""
    async with site.sandbox.open(replace(site.base, mounts=(packages,))) as box:
        await box.put(WORKSPACE, modules)
        python = f"{box.path(PLACE)}/venv/bin/python"
        # By hash, since a copy into a box need not keep a file's time.
        command = [python, "-IS", "-m", "compileall", "-qq", "--invalidation-mode=checked-hash"]
        await box.exec([*command, box.path(WORKSPACE)], timeout_s=120)
        return await box.get(WORKSPACE, lambda name: name not in modules)


def _link_known(keys: dict[str, str], folder: Path, pool: Path) -> list[str]:
    """Gives the modules that are left. In the pool, a key stands in place of the module's name."""
    pool.mkdir(parents=True, exist_ok=True)
    endings, left = dict(path.name.partition(".")[::2] for path in pool.glob("*.pyc")), set(keys)
    for name, key in keys.items():
        if key in endings:
            parent, module = posixpath.split(name.removesuffix(".py"))
            (place := folder.joinpath(*disk.split(parent), "__pycache__")).mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # The pool may just have lost it.
                os.link(f"{pool}/{key}.{endings[key]}", f"{place}/{module}.{endings[key]}")
                left.remove(name)
    return sorted(left)


def _keep(compiled: Files, keys: dict[str, str], folder: Path, pool: Path) -> None:
    folder.mkdir(exist_ok=True)
    for path, file in compiled.items():
        if (found := _CACHED.fullmatch(path)) and (key := keys.get(f"{found[1]}{found[2]}.py")):
            disk.write(str(folder), [], disk.entries({path: file}))
            with suppress(OSError):
                os.link(folder / path, pool / f"{key}.{found[3]}")
