"""An installer's one way out: to the user's indexes, to `sandbox.allow_hosts` and to public hosts."""

import asyncio
import re
import ssl
from collections.abc import Awaitable, Callable, Collection, Sequence

import aiohttp
from aiohttp import web
from yarl import URL

from siftloop.core.errors import Refusal, SandboxError
from siftloop.environments.indexes import Indexes, Login
from siftloop.transport.http import HttpServer, passed_on
from siftloop.transport.proxy import (
    CHALLENGE,
    CONNECT_S,
    AllowedHosts,
    ForwardProxy,
    entry_for,
    proxy_token,
    serve_connect,
    target_of,
)
from siftloop.transport.public import public_routes


class PackageProxy(ForwardProxy):
    def __init__(
        self,
        indexes: Indexes,
        allow_hosts: Sequence[str],
        public_hosts: Callable[[], Awaitable[Collection[str] | None]] | None = None,
        token: str | None = None,
    ) -> None:
        """`public_hosts` gives the only other hosts to let through. Without it, any public one is.

        A `token` keeps out other processes of the same box.
        """
        self._token = token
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
        async def tunnel(url: URL, token: str) -> None:
            self._require(token)
            await self.tunnel(url, reader, writer)

        await serve_connect(reader, writer, tunnel)

    def _require(self, token: str) -> None:
        if self._token not in (None, token):
            raise Refusal("The proxy needs this command's token.", 407)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            self._require(proxy_token(request.headers.get("proxy-authorization", "")))
            if request.method not in ("GET", "HEAD") or not request.raw_path.startswith("http://"):
                raise Refusal("An installer only reads.", 405)
            if login := self._indexes.logins.get(target_of(request).raw_host or ""):
                return await self._fetch_logged_in(request, login)
            return await self.fetch(request)
        except Refusal as refusal:
            return web.Response(status=refusal.status, headers=CHALLENGE if refusal.status == 407 else None)

    async def routes(self, url: URL) -> list[URL]:
        if self._named.allows(url):
            return [url]
        try:
            only = await self._public_hosts() if self._public_hosts else None
            if routes := await public_routes(url, only, self.environ):
                return routes
        except (SandboxError, OSError) as error:
            raise self.unreachable(url) from error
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
