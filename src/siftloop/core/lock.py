"""A lock between processes, which ends with its holder."""

import fcntl
import time
from pathlib import Path
from typing import BinaryIO

_RETRY_S = 0.05


def take_lock(path: Path, wait_s: float) -> BinaryIO | None:
    """Closing the file gives it up. None if another holds it for longer than `wait_s`."""
    file, deadline = path.open("ab"), time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            if time.monotonic() >= deadline:
                file.close()
                return None
            time.sleep(_RETRY_S)


def waited_lock(path: Path) -> BinaryIO:
    """`take_lock`, however long that takes."""
    fcntl.flock(file := path.open("ab"), fcntl.LOCK_EX)
    return file
