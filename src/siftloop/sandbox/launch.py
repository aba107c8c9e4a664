"""One run of bubblewrap: its options, its status, and how to end it."""

import asyncio
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from siftloop.sandbox.process import Child


class Launch:
    """The options go through a file, so that tokens never show in `ps`."""

    def __init__(self, options: list[str]) -> None:
        self._options, self._status = self.fds = os.memfd_create("options"), os.memfd_create("status")
        os.pwrite(self._options, os.fsencode("\0".join(options) + "\0"), 0)
        self.arguments = ["--args", str(self._options), "--json-status-fd", str(self._status)]

    def has_run(self) -> bool:
        return b"exit-code" in os.pread(self._status, 4096, 0)

    def _first_pid(self) -> int | None:
        found = re.search(rb'"child-pid": (\d+)\D', os.pread(self._status, 4096, 0))
        return int(found[1]) if found else None

    def proc(self) -> Path | None:
        """The box's own /proc, once it has one."""
        with suppress(OSError):
            if (proc := Path(f"/proc/{self._first_pid()}/root/proc")).stat().st_dev != os.stat(
                "/proc"
            ).st_dev:
                return proc
        return None

    async def stop(self, child: Child) -> None:
        for _ in range(5000):
            if child.ended.done() or (pid := self._first_pid()):
                break
            await asyncio.sleep(0.002)
        if not child.ended.done() and pid:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
            await asyncio.wait([child.ended], timeout=60)
        if not child.ended.done():
            await child.kill()

    def close(self) -> None:
        for fd in self.fds:
            os.close(fd)
