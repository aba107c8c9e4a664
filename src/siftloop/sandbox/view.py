"""The host as a bubblewrap box sees it."""

import os
import shutil
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from siftloop.sandbox.files import is_below
from siftloop.sandbox.toolchain import HOME, PYTHON, SYSTEM_PATH, bin_folders

Binds = dict[str, list[str]]
"""Bubblewrap's options for each place in the box."""

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_ETC_OF_LINKS = ("alternatives", "ssl/certs")
_ETC_BOUND = ("pki/ca-trust", "pki/tls/certs", "ca-certificates/extracted")
_ETC_COPIED = (
    *("ld.so.cache", "ld-musl-*", "os-release", "debian_version", "localtime", "timezone", "mime.types"),
    *("hosts", "resolv.conf", "protocols", "services", "ssl/openssl.cnf", "ssl/cert.pem", "pki/tls/cert.pem"),
    *("crypto-policies/back-ends", "java*", "maven/m2.conf", "maven/logging", "fonts/fonts.conf", "R"),
)
"""Left out on purpose: whatever may hold a password, such as pip.conf, npmrc and gitconfig."""
_LINKS = "/etc/siftloop/bin"
_LOGINS = (
    "pip.conf",
    "etc/npmrc",
    "local/etc/npmrc",
    ".condarc",
    "condarc",
    "conda-meta/state",
    "etc/conda",
    "envs",
)
"""Where pip, npm and conda keep logins and variables inside their own installation."""


def _copy_public(source: Path, target: Path) -> None:
    with suppress(FileNotFoundError, PermissionError):
        if not (mode := source.stat().st_mode) & stat.S_IROTH:
            return
        if stat.S_ISDIR(mode):
            for child in source.iterdir():
                _copy_public(child, target / child.name)
        elif stat.S_ISREG(mode):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


def _copy_links(source: Path, target: Path) -> None:
    """Links stay links, and so lead only to what the box may see anyway."""
    with os.scandir(source) as entries:
        target.mkdir(parents=True, exist_ok=True)
        for entry in entries:
            if entry.is_symlink():
                os.symlink(os.readlink(entry), f"{target}/{entry.name}")
            else:
                _copy_public(Path(entry), target / entry.name)


def _make_etc(etc: Path) -> Binds:
    """One folder of copies, since each mount slows every start."""
    (links := etc / "siftloop/bin").mkdir(parents=True)
    for name in ("python3", "python"):
        (links / name).symlink_to(PYTHON)
    for pattern in _ETC_COPIED:
        for source in Path("/etc").glob(pattern):
            _copy_public(source, etc / source.relative_to("/etc"))
    for name in _ETC_OF_LINKS:
        with suppress(FileNotFoundError):
            _copy_links(Path("/etc", name), etc / name)
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"  # Codex runs a model's commands in it.
    (etc / "passwd").write_text(f"box:x:{os.getuid()}:{os.getgid()}::{HOME}:{shell}\n")
    (etc / "group").write_text(f"box:x:{os.getgid()}:\n")
    (etc / "nsswitch.conf").write_text("hosts: files dns\n")
    with (etc / "hosts").open("a") as hosts:
        hosts.write("\n127.0.0.1 localhost box\n")
    binds = {"/etc": ["--ro-bind", str(etc), "/etc"]}
    for name in _ETC_BOUND:
        if os.path.isdir(path := f"/etc/{name}"):
            (etc / name).mkdir(parents=True, exist_ok=True)
            binds[path] = ["--ro-bind", path, path]
    return binds


def _python_folders() -> list[Path]:
    prefix, home = Path(sys.base_prefix), Path.home().resolve()
    if home.is_relative_to(prefix.resolve()) or prefix.resolve() == home / ".local":
        return [prefix / sys.platlibdir, PYTHON]
    return [prefix.resolve(), prefix, PYTHON]


class View:
    def __init__(self, scratch: Path, read_only: Sequence[Path], hidden: Sequence[Path]) -> None:
        self._binds = _make_etc(scratch / "etc")
        shown: list[str] = []
        for path in map(str, (*_SYSTEM, *read_only, *_python_folders())):
            if path in _SYSTEM and os.path.islink(path):
                self._binds[path] = ["--symlink", os.readlink(path), path]
            elif os.path.exists(path) and not any(
                is_below(path, folder) for folder in (*shown, *self._binds)
            ):
                self._binds[path] = ["--ro-bind", path, path]
                shown.append(path)
        logins = [login for folder in shown for name in _LOGINS if (login := Path(folder, name)).exists()]
        self._masked = {
            str(folder / secret.relative_to(real)): secret
            for secret in {path.resolve() for path in (*hidden, *logins, Path.home(), scratch.parent)}
            for folder in map(Path, shown)
            if secret.is_relative_to(real := folder.resolve())
        }
        for path in map(str, _python_folders()):
            if any(is_below(path, mask) and path != mask for mask in self._masked):
                self._binds[path] = ["--ro-bind", path, path]
        own = str(PYTHON.parent)
        is_first = own not in SYSTEM_PATH.split(":") and PYTHON.with_name("python3").resolve() == PYTHON
        self.path = ":".join([*[own] * is_first, _LINKS, *bin_folders(read_only), SYSTEM_PATH])

    def binds(self) -> Binds:
        """Masks are made anew for each box, since a run folder may appear after the sandbox has opened."""
        binds = dict(self._binds)
        for place, secret in self._masked.items():
            if secret.is_dir():
                binds[place] = ["--tmpfs", place]
            elif secret.exists():
                binds[place] = ["--ro-bind", os.devnull, place]
        return binds
