"""Keeps the default tests' temporary files in memory, where making, syncing and deleting them costs little.

The heavy tests and the sandbox's own stay on disk, as users' runs do. Set TMPDIR to choose for yourself.
"""

import os
import shutil
import tempfile

MEMORY = "/dev/shm"
_ROOM = 4 << 30


def _is_usable():
    """Containers often make it small, and some systems let no program run from it."""
    return (
        os.access(MEMORY, os.W_OK)
        and shutil.disk_usage(MEMORY).free >= _ROOM
        and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC
    )


def move_temporary_files(config):
    if config.option.markexpr == "not heavy" and "TMPDIR" not in os.environ and _is_usable():
        folder = tempfile.TemporaryDirectory(prefix="tests-", dir=MEMORY)
        config.add_cleanup(folder.cleanup)
        os.environ["TMPDIR"] = tempfile.tempdir = folder.name
