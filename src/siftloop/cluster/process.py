"""A process of ours that is spoken to over a socket, and that ends when the socket closes."""

import asyncio
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from siftloop.transport.rpc import MOST_READ_BYTES


class LinkedProcess:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def __init__(self, module: str, env: Mapping[str, str] | None = None, cwd: Path | None = None) -> None:
        self._socket, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  Closed by `end`.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.{module}"],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                env=env,
                cwd=cwd,
                start_new_session=True,  # Ctrl-C is for the engine to handle.
            )

    async def connect(self) -> Self:
        self.reader, self.writer = await asyncio.open_connection(sock=self._socket, limit=MOST_READ_BYTES)
        return self

    def last_log_line(self) -> str:
        self._log.seek(max(self._log.seek(0, 2) - 2000, 0))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1][-300:] if lines else "no message"

    async def end(self, grace_s: float) -> None:
        self.writer.transport.abort()
        try:
            await asyncio.to_thread(self._process.wait, grace_s)
        except subprocess.TimeoutExpired:
            pass
        finally:
            self._process.kill()
            self._process.wait()
            self._log.close()
