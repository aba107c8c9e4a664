"""An installer's one way out: to the user's indexes, to `sandbox.allow_hosts` and to public hosts."""

import asyncio
import re
import socket
import ssl
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from ipaddress import ip_address, ip_network

import aiohttp
from aiohttp import web
from yarl import URL

from siftloop.core.errors import Refusal, SandboxError
from siftloop.environments.indexes import Indexes, Login
from siftloop.transport.http import HttpServer, passed_on, proxy_for
from siftloop.transport.proxy import (
    CONNECT_S,
    AllowedHosts,
    ForwardProxy,
    entry_for,
    serve_connect,
    target_of,
)

_PRIVATE = tuple(
    ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.168.0.0/16", "224.0.0.0/3", "::/3", "fc00::/6"),
    )
)


class PackageProxy(ForwardProxy):
    def __init__(
        self,
        indexes: Indexes,
        allow_hosts: Sequence[str],
        public_hosts: Callable[[], Awaitable[Collection[str]]] | None = None,
    ) -> None:
        """`public_hosts` gives the only other hosts to let through. Without it, any public one is."""
        client = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_S, sock_read=300),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        super().__init__(client, indexes.environ)
        self._indexes, self._public_hosts = indexes, public_hosts
        self._named = AllowedHosts([*allow_hosts, *indexes.hosts])
        self._server = HttpServer(self._handle, self._serve_tunnel)
        self.accept = self._server.accept
        self.blocked: set[str] = set()
        self.contacted: set[str] = set()
        self.down: set[str] = set()

    async def aclose(self) -> None:
        await self._server.aclose()
        await self.client.close()

    async def _serve_tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await serve_connect(reader, writer, lambda url, _: self.tunnel(url, reader, writer))

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            if request.method not in ("GET", "HEAD") or not request.raw_path.startswith("http://"):
                raise Refusal("An installer only reads.", 405)
            if login := self._indexes.logins.get(target_of(request).raw_host or ""):
                return await self._fetch_logged_in(request, login)
            return await self.fetch(request)
        except Refusal as refusal:
            return web.Response(status=refusal.status)

    async def routes(self, url: URL) -> list[URL]:
        """`url` at each address that was checked, so that a second look-up cannot lead elsewhere."""
        host = url.raw_host or ""
        if self._named.allows(url):
            return [url]
        if url.port in (80, 443) and self._public_hosts:
            try:
                if host in await self._public_hosts():
                    return [url]
            except SandboxError as error:
                raise self.unreachable(url) from error
        elif url.port in (80, 443):
            is_relayed = proxy_for(url, self.environ)
            try:
                found = await asyncio.get_running_loop().getaddrinfo(host, url.port, type=socket.SOCK_STREAM)
            except OSError as error:
                if is_relayed:
                    return [url]
                raise self.unreachable(url) from error
            if all(_is_public(str(each[4][0])) for each in found):
                return [url] if is_relayed else [url.with_host(str(each[4][0])) for each in found]
        self.blocked.add(entry_for(url))
        raise Refusal("Blocked.", 403)

    def unreachable(self, url: URL) -> Refusal:
        self.down.add(entry_for(url))
        return Refusal("Unreachable.", 502)

    def reached(self, url: URL, status: int) -> None:
        self.contacted.add(entry_for(url))
        if status >= 500 or status == 429:
            self.down.add(entry_for(url))

    async def _fetch_logged_in(self, request: web.BaseRequest, login: Login) -> web.StreamResponse:
        """Fetch from the index that a made-up host stands for, and keep its links behind that host."""
        alias, headers = target_of(request), passed_on(request.headers)
        url = URL(f"{login.origin}{alias.raw_path_qs}", encoded=True)
        real, shown = f"{login.origin}/", f"http://{alias.raw_host}/"
        headers["Authorization"] = login.authorization
        async with await self.send(request.method, url, url, headers=headers, ssl=self._trust(url)) as reply:
            if reply.status == 401:
                self.down.add(entry_for(url))
            kept = [(name, value.replace(real, shown)) for name, value in passed_on(reply.headers).items()]
            kept = [(name, value) for name, value in kept if name.lower() != "set-cookie"]
            if not re.search("html|json", reply.content_type):
                response = web.StreamResponse(status=reply.status, headers=kept)
                return await self.pass_body(url, reply, request, response)
            try:
                page = (await reply.read()).replace(real.encode(), shown.encode())
            except (OSError, aiohttp.ClientError) as error:
                raise self.unreachable(url) from error
            return web.Response(status=reply.status, headers=kept, body=page)

    def _trust(self, url: URL) -> ssl.SSLContext | bool:
        if url.scheme == "http" or {url.host, f"{url.host}:{url.port}"} & set(self._indexes.trusted):
            return False
        context = ssl.create_default_context()
        for bundle in set(self._indexes.certificates.values()):
            context.load_verify_locations(bundle)
        return context


def _is_public(address: str) -> bool:
    parsed = ip_address(address)
    if any(parsed in network for network in _PRIVATE):
        return False
    with suppress(OSError), socket.socket(socket.AF_INET if parsed.version == 4 else socket.AF_INET6) as own:
        own.bind((address, 0))  # Only this machine's own addresses can be bound.
        return False
    return True
