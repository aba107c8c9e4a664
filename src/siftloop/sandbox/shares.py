"""Off Linux, containers run in a virtual machine, which may share nothing but the home folder (Colima)."""

import asyncio
import os
from collections import defaultdict
from pathlib import Path

from siftloop.sandbox import files
from siftloop.sandbox.process import in_thread
from siftloop.sandbox.scratch import Scratch, is_shared


class SharedCopies:
    """Asking the engine would not do: its machine has a /tmp and an /etc of its own."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._copies: dict[Path, Path] = {}
        self._turns: defaultdict[Path, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def reachable(self, source: Path) -> Path:
        """`source`, or a copy of it that the engine can mount, made once."""
        if is_shared(source):
            return source
        async with self._turns[source]:
            if source not in self._copies:
                os.mkdir(folder := self._scratch.new_path())
                if source.is_dir():
                    await in_thread(files.write, folder, ["copy"], files.entries(source))
                else:
                    await in_thread(files.write, folder, [], files.pieces(str(source), "copy"))
                self._copies[source] = Path(folder, "copy")
        return self._copies[source]
