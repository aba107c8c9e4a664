"""A sandbox's folder on the host, and clearing up after a process that was killed.

The folder is locked for as long as its owner lives. A janitor waits for the owner's death, and the next
sandbox to open sweeps whatever a janitor could not, as after a reboot.
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from siftloop.core.errors import InputError
from siftloop.sandbox import files

MARK = "SIFTLOOP_SANDBOX"
"""The variable that marks a sandbox's processes, and the label on its containers."""
_PREFIX = "siftloop-box-"
_JANITOR = 'read -r _ || exec "$0" -P -m siftloop.sandbox.scratch "$1"'


def is_shared(path: Path) -> bool:
    """Whether every container engine can mount it."""
    return sys.platform == "linux" or path.is_relative_to(Path.home().resolve())


def _parent() -> Path:
    """/tmp is often held in memory, so /var/tmp comes first unless the user chose."""
    on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    usual = Path("/var/tmp" if on_disk else os.environ.get("TMPDIR") or tempfile.gettempdir()).resolve()
    if is_shared(usual):
        return usual
    (own := Path.home().resolve() / ".cache/siftloop-tmp").mkdir(parents=True, exist_ok=True)
    return own


class Scratch:
    def __init__(self) -> None:
        for folder in _parent().glob(f"{_PREFIX}*"):
            sweep(folder)
        self.name = _PREFIX + os.urandom(8).hex()
        self.path = _parent() / self.name
        unlocked = Path(tempfile.mkdtemp(dir=_parent()))
        self._lock = os.open(unlocked, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        unlocked.rename(self.path)
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, sys.executable, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def new_path(self) -> str:
        return f"{self.path}/{os.urandom(8).hex()}"

    def note(self, kind: str, values: list[str]) -> None:
        """Record, before making them, the `cgroups` or the `engine` that a sweep has to see to."""
        (self.path / f"{kind}.json").write_text(json.dumps(values))

    def close(self) -> None:
        try:
            _release(self.path)
        finally:
            os.close(self._lock)
            self._janitor.communicate(b"\n")


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """One that even `kill -9` does not leave behind."""
    try:
        scratch = Scratch()
    except OSError as error:
        raise InputError(
            f"Cannot make a temporary folder ({error}). Set TMPDIR to a folder that has room."
        ) from error
    with closing(scratch):
        (folder := scratch.path / "files").mkdir()
        yield folder


def kill_marked(mark: str) -> None:
    """Kill every process whose mark starts with this."""
    needle = f"\0{MARK}={mark}".encode()
    for _ in range(200):
        found = False
        for environment in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if needle in b"\0" + (environment / "environ").read_bytes():
                    os.kill(int(environment.name), signal.SIGKILL)
                    found = True
        if not found:
            return
        time.sleep(0.005)


def _noted(folder: Path, kind: str) -> list[str]:
    try:
        return list(json.loads((folder / f"{kind}.json").read_bytes()))
    except (OSError, ValueError):
        return []


def _remove_cgroup(top: str) -> None:
    for group, _, _ in os.walk(top, topdown=False):
        for _ in range(200):  # Killed processes take a moment to leave.
            with suppress(OSError):
                os.rmdir(group)
                break
            time.sleep(0.01)


def _remove_labelled(engine: str, kind: str, label: str) -> None:
    listing = [engine, kind, "ls", "-q" if kind == "volume" else "-aq", "--filter", f"label={label}"]
    if found := subprocess.run(listing, capture_output=True, text=True, timeout=60).stdout.split():
        subprocess.run([engine, kind, "rm", "-f", *found], capture_output=True, timeout=120)


def _release(folder: Path) -> None:
    kill_marked(folder.name)
    for group in _noted(folder, "cgroups"):
        _remove_cgroup(group)
    for engine in _noted(folder, "engine"):
        for kind in ("container", "image", "volume"):
            with suppress(OSError, subprocess.SubprocessError):
                _remove_labelled(engine, kind, f"{MARK}={folder.name}")
    files.remove(str(folder))


def sweep(folder: Path, wait: bool = False) -> None:
    """Clear up, if the folder is this user's and its owner is dead."""
    with suppress(OSError):
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            if os.fstat(lock).st_uid == os.geteuid():
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                _release(folder)
        finally:
            os.close(lock)


if __name__ == "__main__":
    sweep(Path(sys.argv[1]), wait=True)
