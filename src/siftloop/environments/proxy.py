"""An installer's one way out: to the user's indexes, to `sandbox.allow_hosts` and to public hosts."""

import asyncio
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import closing, suppress
from ipaddress import ip_address, ip_network

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from siftloop.core.errors import SandboxError
from siftloop.environments.indexes import Indexes, Login
from siftloop.gateway.models import proxy_for
from siftloop.gateway.proxy import Proxy, pump, status_line
from siftloop.gateway.services import passed_on
from siftloop.gateway.wire import Refusal

_CONNECT_S = 30
_PRIVATE = tuple(
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.168.0.0/16", "224.0.0.0/3", "::/3", "fc00::/6"),
    )
)
_BROKEN = (OSError, aiohttp.ClientError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)


class PackageProxy:
    def __init__(
        self,
        indexes: Indexes,
        allow_hosts: Sequence[str],
        public_hosts: Callable[[], Awaitable[Collection[str]]] | None = None,
    ) -> None:
        """`public_hosts` gives the only other hosts to let through. Without it, any public one is."""
        self._indexes, self._public_hosts = indexes, public_hosts
        self._named = Proxy([*allow_hosts, *indexes.hosts], indexes.environ)
        self._visits: set[asyncio.Task[None]] = set()
        self.blocked: set[str] = set()
        self.contacted: set[str] = set()
        self.down: set[str] = set()

    async def accept(self, connection: socket.socket) -> None:
        self._visits.add(visit := asyncio.create_task(self._serve(connection)))
        visit.add_done_callback(self._visits.discard)

    async def aclose(self) -> None:
        for visit in self._visits:
            visit.cancel()
        await asyncio.gather(*self._visits, return_exceptions=True)

    async def _serve(self, connection: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=connection)
        with closing(writer), suppress(ValueError, *_BROKEN):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").strip().split("\r\n")
            method, target, _ = first.split(" ")
            try:
                if method == "CONNECT":
                    await self._tunnel(URL(f"https://{target}"), reader, writer)
                elif method in ("GET", "HEAD") and target.startswith("http://"):
                    pairs = (line.partition(":") for line in lines)
                    headers = passed_on({name: value.strip() for name, _, value in pairs})
                    await self._fetch(method, URL(target, encoded=True), headers, writer)
                else:
                    raise Refusal("An installer only reads.", 405)
            except Refusal as refusal:
                writer.write(status_line(refusal.status))
            await writer.drain()

    async def _routes(self, url: URL) -> list[URL]:
        """`url` at each address that was checked, so that a second look-up cannot lead elsewhere."""
        host = url.raw_host or ""
        if self._named.allows(url):
            return [url]
        if url.port in (80, 443) and self._public_hosts:
            try:
                if host in await self._public_hosts():
                    return [url]
            except SandboxError as error:
                raise self._unreachable(url) from error
        elif url.port in (80, 443):
            is_relayed = proxy_for(url, self._indexes.environ)
            try:
                found = await asyncio.get_running_loop().getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
            except OSError as error:
                if is_relayed:
                    return [url]
                raise self._unreachable(url) from error
            if all(_is_public(str(each[4][0])) for each in found):
                return [url] if is_relayed else [url.with_host(str(each[4][0])) for each in found]
        self.blocked.add(host[:100] if url.port in (80, 443) else f"{host[:100]}:{url.port}")
        raise Refusal("Blocked.", 403)

    def _unreachable(self, url: URL) -> Refusal:
        self.down.add(_name(url))
        return Refusal("Unreachable.", 502)

    async def _tunnel(self, url: URL, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for route in await self._routes(url):
            with suppress(*_BROKEN):
                far_reader, far_writer = await asyncio.wait_for(self._named.connect(route), _CONNECT_S)
                break
        else:
            raise self._unreachable(url)
        self.contacted.add(_name(url))
        with closing(far_writer):
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    async def _fetch(
        self, method: str, url: URL, headers: CIMultiDict[str], writer: asyncio.StreamWriter
    ) -> None:
        if login := self._indexes.logins.get(alias := url.raw_host or ""):
            route = url = URL(f"{login.origin}{url.raw_path_qs}", encoded=True)
            headers["Authorization"] = login.authorization
        else:
            route, headers["Host"] = (await self._routes(url))[0], url.raw_authority.rpartition("@")[2]
        options = {"proxy": proxy_for(url, self._indexes.environ), "headers": headers}
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_S, sock_read=300)
        connector = aiohttp.TCPConnector(ssl=self._trust(url))
        async with aiohttp.ClientSession(connector=connector, timeout=timeout, **options) as client:  # type: ignore[arg-type]
            try:
                reply = await client.request(method, route, allow_redirects=False)
            except _BROKEN as error:
                raise self._unreachable(url) from error
            self.contacted.add(_name(url))
            if reply.status >= 500 or reply.status == 429 or (login and reply.status == 401):
                self.down.add(_name(url))
            lines = [f"HTTP/1.1 {reply.status} {reply.reason}", "Connection: close"]
            lines += (f"{k}: {v}" for k, v in passed_on(reply.headers).items() if k.lower() != "set-cookie")
            writer.write(_renamed("\r\n".join([*lines, "", ""]).encode(errors="replace"), login, alias))
            if login and re.search("html|json", reply.content_type):
                writer.write(_renamed(await reply.read(), login, alias))
            async for chunk in reply.content.iter_any():
                writer.write(chunk)
                await writer.drain()

    def _trust(self, url: URL) -> ssl.SSLContext | bool:
        if url.scheme == "http" or {url.host, f"{url.host}:{url.port}"} & set(self._indexes.trusted):
            return False
        context = ssl.create_default_context()
        for bundle in set(self._indexes.certificates.values()):
            context.load_verify_locations(bundle)
        return context


def _name(url: URL) -> str:
    return str(url.host if url.is_default_port() else f"{url.host}:{url.port}")[:100]


def _renamed(data: bytes, login: Login | None, alias: str) -> bytes:
    return data.replace(f"{login.origin}/".encode(), f"http://{alias}/".encode()) if login else data


def _is_public(address: str) -> bool:
    parsed = ip_address(address)
    if any(parsed in network for network in _PRIVATE):
        return False
    with suppress(OSError), socket.socket(socket.AF_INET if parsed.version == 4 else socket.AF_INET6) as own:
        own.bind((address, 0))  # Only this machine's own addresses can be bound.
        return False
    return True
