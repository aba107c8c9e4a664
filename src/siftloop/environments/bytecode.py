"""Compiling a candidate's Python once. What a trial writes is thrown away, so each would do it anew."""

from dataclasses import replace
from pathlib import Path

from siftloop.core.sandbox import AGENT, Files, Mount
from siftloop.environments.installer import InstallSite
from siftloop.environments.python import PLACE

FEWEST_BYTES, MOST_BYTES = 50_000, 5_000_000
"""Less compiles faster than a box starts. Of more, an agent is unlikely to import much."""
_TESTS = ("test", "tests")


async def compile_sources(site: InstallSite, packages: Mount, source: Files, folder: Path) -> None:
    """`folder` holds `source`. None of its code runs, and a file that does not compile is passed over."""
    modules = [name for name in source if name.endswith(".py") and name.split("/")[0] not in _TESTS]
    if not FEWEST_BYTES <= sum(len(source[name].data) for name in modules) <= MOST_BYTES:
        return
    async with site.sandbox.open(replace(site.base, mounts=(packages, Mount(folder, AGENT, "write")))) as box:
        python = f"{box.path(PLACE)}/venv/bin/python"
        # By hash, since a copy into a box need not keep a file's time.
        command = [python, "-I", "-m", "compileall", "-qq", "--invalidation-mode=checked-hash", "-i", "-"]
        listing = "".join(f"{box.path(AGENT)}/{name}\n" for name in modules)
        await box.exec(command, stdin=listing.encode(errors="replace"), timeout_s=120)
