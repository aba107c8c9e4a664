"""Serving HTTP to a sandbox, and passing its requests on."""

import asyncio
import ipaddress
import logging
import re
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import cast
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]
from weakref import WeakSet

from aiohttp import web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict
from yarl import URL

_NOT_PASSED_ON = re.compile(
    r"host|connection|keep-alive|te|trailer|upgrade|expect|transfer-encoding|proxy-.*"
    r"|content-length|content-encoding|accept-encoding|x-(http-)?method(-override)?|x-(original|rewrite)-url",
    re.IGNORECASE,
)

_log = logging.getLogger(__name__)
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


def passed_on(headers: Mapping[str, str]) -> CIMultiDict[str]:
    """The headers that belong to a message, and not to the connection that carried it."""
    return CIMultiDict((name, value) for name, value in headers.items() if not _NOT_PASSED_ON.fullmatch(name))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def proxy_for(url: URL, environ: Mapping[str, str]) -> str | None:
    """The proxy that this machine itself must use to reach `url`."""
    proxy, exempt = (environ.get(n) or environ.get(n.upper()) for n in (f"{url.scheme}_proxy", "no_proxy"))
    host = url.host or ""
    if not proxy or is_loopback(host) or proxy_bypass_environment(f"{host}:{url.port}", {"no": exempt or ""}):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class HttpServer:
    """Gives requests to `handle`, and connections that begin with CONNECT to `tunnel`."""

    def __init__(
        self,
        handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        tunnel: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]],
    ) -> None:
        self._http = web.Server(handle, handler_cancellation=True, access_log=None, logger=_log)
        self._tunnel = tunnel
        self._tunnels: set[asyncio.Future[None]] = set()
        self._listeners: list[asyncio.Server] = []
        self._connections: WeakSet[asyncio.Transport] = WeakSet()

    async def accept(self, connection: socket.socket) -> None:
        """Take over a connection, and serve it in the background."""
        loop = asyncio.get_running_loop()
        await loop.connect_accepted_socket(lambda: _ProtocolSwitch(self._protocol), connection)

    async def listen(self, host: str, port: int) -> int:
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(lambda: _ProtocolSwitch(self._protocol), host, port, backlog=1024)
        self._listeners.append(listener)
        return int(listener.sockets[0].getsockname()[1])

    async def aclose(self) -> None:
        for listener in self._listeners:
            listener.close()
        for transport in list(self._connections):
            transport.abort()
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(asyncio.sleep(0), *self._tunnels, return_exceptions=True)
        await self._http.shutdown(1)

    def _protocol(self, transport: asyncio.Transport, first_bytes: bytes) -> asyncio.Protocol:
        self._connections.add(transport)
        if not b"CONNECT".startswith(first_bytes[:7]):
            return self._http()
        return asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._start_tunnel)

    def _start_tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tunnels.add(tunnel := asyncio.ensure_future(self._tunnel(reader, writer)))
        tunnel.add_done_callback(self._tunnels.discard)


class _ProtocolSwitch(asyncio.Protocol):
    """Hands a connection to the protocol that its first bytes call for: a tunnel is not HTTP for long."""

    def __init__(self, choose: Callable[[asyncio.Transport, bytes], asyncio.Protocol]) -> None:
        self._choose = choose

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        protocol = self._choose(self._transport, data)
        self._transport.set_protocol(protocol)
        protocol.connection_made(self._transport)
        protocol.data_received(data)
