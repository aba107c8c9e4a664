"""The forward proxy. A subclass says where it may lead."""

import asyncio
import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import closing, suppress
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from siftloop.core.errors import InputError, Refusal
from siftloop.transport.http import passed_on, proxy_for

CHALLENGE = {"Proxy-Authenticate": 'Basic realm="siftloop"'}
CONNECT_S = 30
_ENTRY = re.compile(r"(?:https?://)?(\*|(?:\*\.)?[\w.-]+|\[[\da-f:]+\])(?::(\d+))?/?")
_BROKEN = (OSError, ValueError, aiohttp.ClientError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)


class AllowedHosts:
    """Hosts as `sandbox.allow_hosts` lists them."""

    def __init__(self, entries: Sequence[str]) -> None:
        self._allowed: list[tuple[str, int | None]] = []
        for entry in entries:
            if not (found := _ENTRY.fullmatch(entry.strip().lower())):
                raise InputError(
                    f"sandbox.allow_hosts: '{entry}' is not a host. "
                    "Write example.com, *.example.com or example.com:8080."
                )
            self._allowed.append((found[1].strip("[]").rstrip("."), int(found[2]) if found[2] else None))

    def variables(self, token: str) -> dict[str, str]:
        """Set even where nothing is allowed, so that a blocked attempt is seen and reported."""
        named = {host for host, _ in self._allowed}
        direct = [host for host in ("localhost", "127.0.0.1") if host not in named]
        address = f"http://job:{token}@{{gateway}}"
        env = {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": ",".join([*direct, "{gateway}"])}
        return env | {name.lower(): value for name, value in env.items()}

    def allows(self, url: URL) -> bool:
        host = (url.raw_host or "").lower().rstrip(".")
        return any(
            (host.endswith(name[1:]) if name.startswith("*") else host == name) and port in (None, url.port)
            for name, port in self._allowed
        )


def entry_for(url: URL) -> str:
    """The entry of `sandbox.allow_hosts` that would allow `url`."""
    host = (url.raw_host or "").lower().rstrip(".")[:100]
    return host if url.port in (80, 443) else f"{host}:{url.port}"


def proxy_token(header: str) -> str:
    try:
        return base64.b64decode(header.strip().partition(" ")[2]).decode().partition(":")[2]
    except ValueError:
        return ""


def target_of(request: web.BaseRequest) -> URL:
    try:
        url = URL(request.raw_path, encoded=True)
        url.origin()
    except ValueError as error:
        raise Refusal("A proxy needs a whole address.") from error
    return url


async def serve_connect(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, tunnel: Callable[[URL, str], Awaitable[Any]]
) -> None:
    """Read a CONNECT request, and give its target and its token to `tunnel`, which may raise `Refusal`."""
    with closing(writer), suppress(*_BROKEN):
        head = (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), CONNECT_S)).decode("latin-1")
        login = re.search(r"^proxy-authorization:(.*)$", head, re.IGNORECASE | re.MULTILINE)
        try:
            if not (target := re.match(r"CONNECT ([\w.:\[\]-]+:\d+) ", head, re.ASCII)):
                raise Refusal("CONNECT needs a host and a port.")
            await tunnel(URL(f"https://{target[1]}"), proxy_token(login[1]) if login else "")
        except Refusal as refusal:
            status = HTTPStatus(refusal.status)
            headers = {"Content-Length": "0", "Connection": "close", **(CHALLENGE if status == 407 else {})}
            lines = [f"HTTP/1.1 {status.value} {status.phrase}", *map(": ".join, headers.items()), "", ""]
            writer.write("\r\n".join(lines).encode())


class ForwardProxy(ABC):
    def __init__(self, client: aiohttp.ClientSession, environ: Mapping[str, str]) -> None:
        self.client, self.environ = client, environ

    @abstractmethod
    async def routes(self, url: URL) -> list[URL]:
        """`url` at each address where it may be reached. Raises `Refusal` if there is none."""

    @abstractmethod
    def unreachable(self, url: URL) -> Refusal:
        """Take note that an allowed host failed, and give the answer for the caller."""

    def reached(self, url: URL, status: int) -> None:  # noqa: B027
        """Take note that a host answered."""

    async def fetch(self, request: web.BaseRequest, data: bytes = b"") -> web.StreamResponse:
        """Pass on a plain HTTP request, and its reply as it comes."""
        url = target_of(request)
        route, headers = (await self.routes(url))[0], passed_on(request.headers)
        headers["Host"] = url.raw_authority.rpartition("@")[2]
        headers["Accept-Encoding"] = request.headers.get("accept-encoding", "identity")
        reply = await self.send(request.method, url, route, headers=headers, data=data, auto_decompress=False)
        async with reply:
            response = web.StreamResponse(status=reply.status, headers=passed_on(reply.headers))
            for name in ("content-length", "content-encoding"):
                if name in reply.headers:
                    response.headers[name] = reply.headers[name]
            return await self.pass_body(url, reply, request, response)

    async def send(
        self, method: str, url: URL, route: URL, data: bytes = b"", **options: Any
    ) -> aiohttp.ClientResponse:
        proxy = proxy_for(url, self.environ)
        try:
            reply = await self.client.request(
                method, route, data=data or None, proxy=proxy, allow_redirects=False, **options
            )
        except _BROKEN as error:
            raise self.unreachable(url) from error
        self.reached(url, reply.status)
        return reply

    async def pass_body(
        self, url: URL, reply: aiohttp.ClientResponse, request: web.BaseRequest, response: web.StreamResponse
    ) -> web.StreamResponse:
        try:
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        except _BROKEN:
            if request.transport and not request.transport.is_closing():
                self.unreachable(url)
                request.transport.abort()
        return response

    async def tunnel(self, url: URL, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for route in await self.routes(url):
            with suppress(*_BROKEN):
                far_reader, far_writer = await asyncio.wait_for(self._connect(route), CONNECT_S)
                break
        else:
            raise self.unreachable(url)
        self.reached(url, 200)
        with closing(far_writer):
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    async def _connect(self, url: URL) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if not (proxy := proxy_for(url, self.environ)):
            return await asyncio.open_connection(url.raw_host, url.port)
        via, place = URL(proxy), f"{url.host_subcomponent}:{url.port}"
        reader, writer = await asyncio.open_connection(
            via.raw_host, via.port, ssl=via.scheme == "https" or None
        )
        login = base64.b64encode(f"{via.user}:{via.password or ''}".encode()).decode()
        authorization = f"Proxy-Authorization: Basic {login}\r\n" if via.user else ""
        writer.write(f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n{authorization}\r\n".encode())
        try:
            if not re.match(rb"\S+ 200", await reader.readuntil(b"\r\n\r\n")):
                raise ConnectionRefusedError
        except BaseException:
            writer.close()
            raise
        return reader, writer


async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
        if writer.can_write_eof():
            writer.write_eof()
            return
    writer.close()
