"""`sandbox.allow_hosts`: a forward proxy that lets listed hosts through and reports the rest."""

import asyncio
import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from http import HTTPStatus

import aiohttp
from aiohttp import web
from yarl import URL

from siftloop.core.errors import InputError
from siftloop.gateway.models import proxy_for
from siftloop.gateway.services import passed_on
from siftloop.gateway.session import Session
from siftloop.gateway.wire import Refusal

CHALLENGE = {"Proxy-Authenticate": 'Basic realm="siftloop"'}
_ENTRY = re.compile(r"(?:https?://)?(\*|(?:\*\.)?[\w.-]+|\[[\da-f:]+\])(?::(\d+))?/?")
_CONNECT_S = 30


def proxy_token(header: str) -> str:
    try:
        return base64.b64decode(header.strip().partition(" ")[2]).decode().partition(":")[2]
    except ValueError:
        return ""


class Proxy:
    def __init__(self, allow_hosts: Sequence[str], environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._allowed: list[tuple[str, int | None]] = []
        for entry in allow_hosts:
            if not (found := _ENTRY.fullmatch(entry.strip().lower())):
                raise InputError(
                    f"sandbox.allow_hosts: '{entry}' is not a host. "
                    "Write example.com, *.example.com or example.com:8080."
                )
            self._allowed.append((found[1].strip("[]").rstrip("."), int(found[2]) if found[2] else None))

    def variables(self, job_token: str) -> dict[str, str]:
        """Set even where nothing is allowed, so that a blocked attempt is seen and reported."""
        named = {host for host, _ in self._allowed}
        direct = [host for host in ("localhost", "127.0.0.1") if host not in named]
        address = f"http://job:{job_token}@{{gateway}}"
        env = {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": ",".join([*direct, "{gateway}"])}
        return env | {name.lower(): value for name, value in env.items()}

    def allows(self, url: URL) -> bool:
        host = (url.raw_host or "").lower().rstrip(".")
        return any(
            (host.endswith(name[1:]) if name.startswith("*") else host == name) and port in (None, url.port)
            for name, port in self._allowed
        )

    def _check(self, session: Session, url: URL) -> None:
        if self.allows(url):
            return
        host = (url.raw_host or "").lower().rstrip(".")
        place = host[:100] if url.port in (80, 443) else f"{host[:100]}:{url.port}"
        fix = f'To allow it, add "{place}" to sandbox.allow_hosts.'
        providers = (URL(model.base_url) for model in session.models.values())
        if any((home.raw_host, home.port) == (host, url.port) for home in providers):
            fix = "The agent must take its model's address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
        refusal = Refusal(f"A connection to {place} was blocked. {fix}", 403)
        session.refuse(place, refusal)
        raise refusal

    async def fetch(self, session: Session, request: web.BaseRequest, data: bytes) -> web.StreamResponse:
        """Pass on a plain HTTP request."""
        try:
            url = URL(request.raw_path, encoded=True)
            url.origin()
        except ValueError as error:
            raise Refusal("A proxy needs a whole address.") from error
        self._check(session, url)
        response = web.StreamResponse()
        try:
            async with session.client.request(
                request.method,
                url,
                data=data or None,
                headers=passed_on(request.headers),
                skip_auto_headers=["accept-encoding"],
                proxy=proxy_for(url, self._environ),
                allow_redirects=False,
                auto_decompress=False,
            ) as reply:
                response.set_status(reply.status)
                response.headers.extend(passed_on(reply.headers))
                for name in ("content-length", "content-encoding"):
                    if name in reply.headers:
                        response.headers[name] = reply.headers[name]
                await response.prepare(request)
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
        except (aiohttp.ClientError, OSError) as error:
            session.warn(message := f"The allowed host {url.host} could not be reached.")
            if not response.prepared:
                raise Refusal(message, 502) from error
            if request.transport:
                request.transport.abort()
        return response

    async def tunnel(
        self, live: Mapping[str, Session], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """Serve a connection that begins with CONNECT."""
        try:
            async with asyncio.timeout(_CONNECT_S):
                head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
            target = re.match(r"CONNECT ([\w.:\[\]-]+:\d+) ", head, re.ASCII)
            login = re.search(r"^proxy-authorization:(.*)$", head, re.IGNORECASE | re.MULTILINE)
            if not (session := live.get(proxy_token(login[1]) if login else "")):
                raise Refusal("The proxy needs this job's token.", 407)
            if not target:
                raise Refusal("CONNECT needs a host and a port.")
            self._check(session, url := URL(f"https://{target[1]}"))
            await asyncio.wait([session.spawn(self._join(session, url, reader, writer))])
        except Refusal as refusal:
            writer.write(status_line(refusal.status))
        except (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            pass
        finally:
            writer.close()

    async def _join(
        self, session: Session, url: URL, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        try:
            async with asyncio.timeout(_CONNECT_S):
                far_reader, far_writer = await self.connect(url)
        except (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            session.warn(f"The allowed host {url.host} could not be reached.")
            writer.write(status_line(502))
            return
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        try:
            await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))
        finally:
            far_writer.close()

    async def connect(self, url: URL) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if not (proxy := proxy_for(url, self._environ)):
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


def status_line(status: int) -> bytes:
    headers = {"Content-Length": "0", "Connection": "close", **(CHALLENGE if status == 407 else {})}
    lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *(f"{k}: {v}" for k, v in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode()
