"""The gateway: a sandbox's one way out. It knows each job by its token."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from typing import Self
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from yarl import URL

from siftloop.core.config import Config, Role, SearchConfig
from siftloop.core.errors import InputError, Refusal
from siftloop.core.money import Account
from siftloop.gateway.handler import error_response, not_served, route_at, serve_model
from siftloop.gateway.hosts import JobProxy
from siftloop.gateway.models import key_variables, models_of
from siftloop.gateway.pacing import Pacer
from siftloop.gateway.payload import MAX_BODY_BYTES, decimal
from siftloop.gateway.protocols import APIS
from siftloop.gateway.secrets import Secrets
from siftloop.gateway.services import SERVICE_PATH, Service
from siftloop.gateway.session import Session
from siftloop.gateway.state import SessionEnded
from siftloop.gateway.unfamiliar import StartFields
from siftloop.transport.http import HttpServer
from siftloop.transport.proxy import CHALLENGE, AllowedHosts, proxy_token, serve_connect

MAX_BYTES_IN_FLIGHT = 4 * MAX_BODY_BYTES
"""For the requests of one job together."""
_TIMEOUT = aiohttp.ClientTimeout(total=7200, sock_connect=30, sock_read=1200)
_KEEP_ALIVE_S = 4
"""Below the 5 s of llama.cpp and vLLM: a request lost on a closing connection has to be charged."""


class Gateway:
    def __init__(
        self,
        config: Config,
        roles: Collection[Role],
        environ: Mapping[str, str] = os.environ,
        *,
        sized_for: SearchConfig | None = None,
    ) -> None:
        """`sized_for` has the budget that the agent's default output limits follow, if not today's."""
        self._secrets = Secrets(environ)
        agents = config.model_copy(update={"search": sized_for or config.search})
        self._models = {
            role: models_of(agents if role == "agent" else config, role, self._secrets) for role in roles
        }
        self._services = {
            name: Service(name, given, self._secrets) for name, given in config.services.items()
        }
        for name, value in config.improver.env.items():
            self._secrets.variable(name, value)
        if agent := config.agent:
            for name, value in agent.env.items():
                self._secrets.variable(name, value)
            for name in agent.data:
                self._secrets.data(agent.data_path(name), key_variables(config))
        pacers: dict[tuple[str, str], Pacer] = {}
        for model in (model for models in self._models.values() for model in models.values()):
            model.pacer = pacers.setdefault((model.base_url, model.name), model.pacer)
            if model.requests_per_minute:
                model.pacer.limit(model.requests_per_minute)
        self.start_fields = StartFields()
        self._run_by_children = {"agent", "improver"} if config.improver.self else {"agent"}
        self._hosts = AllowedHosts(config.sandbox.allow_hosts)
        self._backoff_s = _first_backoff_s(environ)
        self.paid_roles = {
            role for role, models in self._models.items() if not all(m.tariff.free for m in models.values())
        }
        self.all_free = not self.paid_roles
        self._live: dict[str, Session] = {}

    async def __aenter__(self) -> Self:
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE_S),
            timeout=_TIMEOUT,
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        self._server = HttpServer(self._handle, self._tunnel)
        return self

    async def __aexit__(self, *_: object) -> None:
        for session in list(self._live.values()):
            await session.__aexit__()
        await self._server.aclose()
        await self._client.close()

    def open(self, role: Role, account: Account, *, dry: bool = False, own: bool = False) -> Session:
        """A job's session. A dry one pays for nothing, and ends at the first call that would be forwarded.

        `own` says that the job runs the agent as the user wrote it.
        """
        session = Session(
            role,
            self._models.get(role, {}),
            account,
            dry=dry,
            is_own=own or role not in self._run_by_children,
            start_fields=self.start_fields if role in self._run_by_children else StartFields(),
            client=self._client,
            live=self._live,
            secrets=self._secrets,
            backoff_s=self._backoff_s,
        )
        session.env |= self._hosts.variables(session.token)
        for service in self._services.values():
            session.env |= service.variables(session.token)
        return session

    def scrub(self, data: bytes) -> bytes:
        """`data` without the real keys, service tokens and secret headers."""
        return self._secrets.scrub(data)

    def scrub_text(self, text: str) -> str:
        return self._secrets.scrub_text(text)

    async def accept(self, conn: socket.socket) -> None:
        """Take over a connection, and serve it in the background."""
        await self._server.accept(conn)

    async def listen(self, host: str, port: int) -> int:
        return await self._server.listen(host, port)

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def tunnel(url: URL, token: str) -> None:
            if not (session := self._live.get(token)):
                raise Refusal("The proxy needs this job's token.", 407)
            await session.spawn(JobProxy(session, self._hosts).tunnel(url, reader, writer))

        await serve_connect(reader, writer, tunnel)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        headers = request.headers
        service = SERVICE_PATH.fullmatch(request.rel_url.raw_path_qs)
        keys = [headers.get(api.key_header, "").rpartition(" ")[2] for api in APIS.values()]
        tokens = [service["token"]] if service else [*keys, request.query.get("key", "")]
        session = next((self._live[token] for token in tokens if token in self._live), None)
        # A client that ignores NO_PROXY sends even its model calls as if to a proxy; their token tells.
        proxied = not session and not request.raw_path.startswith("/")
        if proxied and not (session := self._live.get(proxy_token(headers.get("proxy-authorization", "")))):
            return web.Response(status=407, headers=CHALLENGE)
        if not (session or service or route_at(request.rel_url.raw_path)):
            return error_response(str(not_served(request)), 404)
        if not session:
            return error_response(
                "This is not the token of a running job. Use the key in the environment.", 401
            )
        try:
            async with _body_of(request, session) as data:
                session.check_live()
                if proxied:
                    return await session.spawn(JobProxy(session, self._hosts).fetch(request, data))
                if command := session.commands.get(request.path):
                    with session.waiting():
                        return web.json_response(await session.spawn(command(data)))
                if not service:
                    return await serve_model(session, request, data)
                if not (known := self._services.get(unquote(service["name"]))):
                    raise Refusal("There is no such service.", 404)
                return await known.serve(session, request, service["rest"], data)
        except Refusal as refusal:
            return error_response(str(refusal), refusal.status)
        except SessionEnded as ended:
            return error_response(str(ended), 403)


@asynccontextmanager
async def _body_of(request: web.BaseRequest, session: Session) -> AsyncIterator[bytes]:
    """A request's body, which counts toward the job's share of memory while the context lasts."""
    if request.headers.get("expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    chunks, size = [], 0
    try:
        while chunk := await request.content.readany():
            chunks.append(chunk)
            size += len(chunk)
            session.bytes_in_flight += len(chunk)
            if size > MAX_BODY_BYTES or session.bytes_in_flight > MAX_BYTES_IN_FLIGHT:
                refusal = Refusal(
                    f"A request was refused as too large: the limits are {MAX_BODY_BYTES >> 20} MB for one "
                    f"and {MAX_BYTES_IN_FLIGHT >> 20} MB at a time.",
                    413,
                )
                session.refuse("", refusal)
                raise refusal
        yield b"".join(chunks)
    finally:
        session.bytes_in_flight -= size


def _first_backoff_s(environ: Mapping[str, str]) -> float:
    text = environ.get("SIFTLOOP_BACKOFF_S") or "0.25"
    if (seconds := decimal(text)) is None:
        raise InputError(f"SIFTLOOP_BACKOFF_S is '{text}'. Set it to a number of seconds, such as 0.25.")
    return seconds
