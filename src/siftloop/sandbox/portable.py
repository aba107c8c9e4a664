"""A Python that runs in any Linux image, for the first process and for agents in images that lack one.

As a script, this copies the interpreter that runs it, with its loader and libraries, into a folder.
"""

import compileall
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PLACE = "/.siftloop"
PORTABLE_BIN = f"{PLACE}/bin"
"""Last on every container's PATH. Put it first to prefer this Python to the image's own."""
COMMAND = (f"{PLACE}/libs/loader", "--library-path", f"{PLACE}/libs", f"{PLACE}/libexec/python")

_LEFT_OUT = (
    "site-packages",
    "dist-packages",
    "test",
    "idlelib",
    "config-3*",
    "*.opt-?.pyc",
    "_tkinter*",
    "sitecustomize.*",
)
_FOR_WHEELS = (
    "libstdc++.so.6",
    "libgcc_s.so.1",
    "libz.so.1",
    "libdl.so.2",
    "libm.so.6",
    "librt.so.1",
    "libpthread.so.0",
    "libutil.so.1",
)


def _libraries(programs: list[Path]) -> dict[str, Path]:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    found = {
        Path(name).name: Path(path) for name, path in re.findall(r"^\s+(\S+) => (/.*) \(0x", listing, re.M)
    }
    found["loader"] = Path(re.findall(r"^\s+(/\S*/ld[-.6]\S+)", listing, re.M)[0])
    beside_libc = found.get("libc.so.6", found["loader"]).parent
    return {name: beside_libc / name for name in _FOR_WHEELS if (beside_libc / name).exists()} | found


def _take_wheels(folder: Path, stdlib: Path) -> None:
    """Debian and Fedora keep the pip that `venv` installs outside the standard library."""
    wheels = sysconfig.get_config_var("WHEEL_PKG_DIR")
    if wheels and Path(wheels).is_dir():
        shutil.copytree(wheels, folder / "wheels")
        for settings in stdlib.rglob("_sysconfigdata*.py"):
            with settings.open("a", encoding="utf-8") as file:
                file.write(f"\nbuild_time_vars['WHEEL_PKG_DIR'] = '{PLACE}/wheels'\n")


def bundle(folder: Path) -> None:
    os.umask(0o022)
    python, original = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    stdlib = folder / sys.platlibdir / original.name
    shutil.copytree(
        original, stdlib, ignore=shutil.ignore_patterns(*_LEFT_OUT), ignore_dangling_symlinks=True
    )
    (stdlib / "lib-dynload").mkdir(exist_ok=True)
    (stdlib / "sitecustomize.py").write_text(
        f"import sys\nif sys.prefix == sys.base_prefix: sys.executable = '{PORTABLE_BIN}/python3'\n"
    )
    _take_wheels(folder, stdlib)
    for part in ("bin", "libs", "libexec"):
        (folder / part).mkdir()
    shutil.copy(python, folder / "libexec/python")
    modules = [original / "lib-dynload" / module.name for module in stdlib.glob("lib-dynload/*.so")]
    for name, library in _libraries([python, *modules]).items():
        shutil.copy(library, folder / "libs" / name)
    for name in ("python3", "python"):
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {" ".join(COMMAND)} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    compileall.compile_dir(folder, quiet=2)
    owner = folder.stat()
    for path in (folder, *folder.rglob("*")):  # Any user of any image must be able to run it.
        path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
        if path.stat().st_uid != owner.st_uid:
            os.chown(path, owner.st_uid, owner.st_gid)


if __name__ == "__main__":
    bundle(Path(sys.argv[1]))
