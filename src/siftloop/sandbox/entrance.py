"""Where connections to the gateway's address arrive."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from siftloop.core.sandbox import ConnectionHandler, Network

MAX_CONNECTIONS = 1024
"""Open at once through one listener. Further ones wait, so that no box uses up our file descriptors."""


class Entrance:
    """Passes connections to the door."""

    def __init__(self, door: ConnectionHandler | None) -> None:
        self._door = door
        self._loop = asyncio.get_running_loop()
        self._listeners: dict[socket.socket, list[socket.socket]] = {}
        self._visits: set[asyncio.Future[None]] = set()
        self._host = socket.socket()
        self._host.bind(("127.0.0.1", 0))  # Holds the port; nothing can connect before `serve_host`.
        self.port: int = self._host.getsockname()[1]

    def serve_host(self) -> None:
        """For commands that share the host's network."""
        if self._host not in self._listeners:
            self._host.listen(1024)
            self.serve(self._host)

    def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        self._listeners[listener] = []
        self._watch(listener)

    def _watch(self, listener: socket.socket) -> None:
        if listener in self._listeners:
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        connections = self._listeners[listener]
        connections[:] = [connection for connection in connections if connection.fileno() >= 0]
        with suppress(OSError):
            if len(connections) < MAX_CONNECTIONS:
                with suppress(BlockingIOError, ConnectionError):
                    connections.append(listener.accept()[0])
                    self.admit(connections[-1])
                return
        self._loop.remove_reader(listener)  # Wait for room instead of spinning.
        self._loop.call_later(0.1, self._watch, listener)

    @contextmanager
    def diverted(self, network: Network | ConnectionHandler) -> Iterator[None]:
        """For one command of a box that has this entrance to itself."""
        usual, self._door = self._door, network if callable(network) else self._door
        try:
            yield
        finally:
            self._door = usual

    def admit(self, connection: socket.socket) -> None:
        if self._door is None:
            connection.close()
            return
        connection.setblocking(False)
        visit = asyncio.ensure_future(self._door(connection))
        self._visits.add(visit)
        visit.add_done_callback(self._visits.discard)

    def close(self) -> None:
        while self._listeners:
            self._loop.remove_reader(listener := self._listeners.popitem()[0])
            listener.close()
        self._host.close()
        for visit in self._visits:
            visit.cancel()
