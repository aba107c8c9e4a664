"""Where connections to the gateway's address arrive."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from siftloop.core.sandbox import ConnectionHandler

MAX_CONNECTIONS = 1024
"""Open at once through one listener. Further ones wait, so that no box uses up our file descriptors."""


class Listener:
    """Passes one socket's connections to a handler. By default the socket is a new one on our loopback."""

    def __init__(self, handler: ConnectionHandler | None, bound: socket.socket | None = None) -> None:
        self.handler = handler
        self._loop = asyncio.get_running_loop()
        self._connections: list[socket.socket] = []
        self._handling: set[asyncio.Future[None]] = set()
        self._socket = bound or socket.socket()
        if not bound:
            self._socket.bind(("127.0.0.1", 0))  # Holds the port; nothing can connect before `listen`.
        self.port: int = self._socket.getsockname()[1]

    def listen(self) -> None:
        if self._socket.fileno() >= 0:
            self._socket.setblocking(False)
            self._socket.listen(1024)
            self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        self._connections = [connection for connection in self._connections if connection.fileno() >= 0]
        with suppress(OSError):
            if len(self._connections) < MAX_CONNECTIONS:
                with suppress(BlockingIOError, ConnectionError):
                    self._connections.append(self._socket.accept()[0])
                    self._hand_over(self._connections[-1])
                return
        self._loop.remove_reader(self._socket)  # Wait for room instead of spinning.
        self._loop.call_later(0.1, self.listen)

    def _hand_over(self, connection: socket.socket) -> None:
        if self.handler is None:
            connection.close()
            return
        connection.setblocking(False)
        self._handling.add(handling := asyncio.ensure_future(self.handler(connection)))
        handling.add_done_callback(self._handling.discard)

    @contextmanager
    def diverted(self, handler: ConnectionHandler | None) -> Iterator[None]:
        """For one command. A connection that it left waiting never reaches the next one's handler."""
        usual, self.handler = self.handler, handler or self.handler
        try:
            yield
        finally:
            self.handler = usual
            with suppress(OSError):
                for _ in range(2 * MAX_CONNECTIONS):
                    self._socket.accept()[0].close()

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._socket.close()
        for handling in self._handling:
            handling.cancel()
