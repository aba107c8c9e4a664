"""`[services.NAME]`: HTTP services that an agent reaches through the gateway, which holds their tokens."""

import asyncio
import base64
import re
import time
from contextlib import suppress
from urllib.parse import quote, unquote

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from siftloop.core.config import ServiceConfig
from siftloop.core.endings import Ending
from siftloop.core.errors import Refusal
from siftloop.core.trace import Call
from siftloop.gateway.exchange import NEVER_SENT, read_limited
from siftloop.gateway.failures import describe, stated_wait
from siftloop.gateway.models import checked_url
from siftloop.gateway.payload import MAX_BODY_BYTES
from siftloop.gateway.secrets import SECRET_NAME, Secrets
from siftloop.gateway.session import Session
from siftloop.gateway.state import printable
from siftloop.transport.http import passed_on, proxy_for

SERVICE_PATH = re.compile(r"/services/(?P<token>[^/]+)/(?P<name>[^/?]+)(?P<rest>.*)")
"""The job's token is part of the address, since a service need not ask for one of its own."""
_REPEATABLE = ("GET", "HEAD", "OPTIONS", "PUT", "DELETE")
_TURNED_AWAY = (429, 503)
_RECORDED_BYTES = 4000
_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=30)


class Service:
    def __init__(self, name: str, config: ServiceConfig, secrets: Secrets) -> None:
        self.name, self.config, self.setting = name, config, f"services.{name}"
        url = checked_url(config.url, f"{self.setting}.url")
        self.url, self.proxy = str(url).rstrip("/"), proxy_for(url, secrets.environ)
        self.token = secrets.read(config.token_env, f"{self.setting}.token_env") if config.token_env else None

    def variables(self, job_token: str) -> dict[str, str]:
        env = {self.config.url_env: f"http://{{gateway}}{self._root(job_token)}"}
        return env | ({self.config.token_env: job_token} if self.config.token_env else {})

    def _root(self, job_token: str) -> str:
        return f"/services/{job_token}/{quote(self.name, '')}"

    async def serve(self, session: Session, request: web.BaseRequest, rest: str, data: bytes) -> web.Response:
        session.check_live()
        label = f"{request.method} {self.name}:{rest.replace(session.token, '[token]')[:500]}"
        try:
            self._check(request, rest)
        except Refusal as refusal:
            session.refuse(label, refusal)
            raise
        if session.dry:
            raise session.end(Ending.OK, f"reached the service {self.name}")
        failures: list[str] = []
        task = session.spawn(self._persist(session, request, rest, data, label, failures))
        try:
            with session.waiting():
                return await task
        except Refusal as refusal:
            session.warn(f"The service {self.name}: {refusal}")
            raise
        except asyncio.CancelledError:
            if failures:
                session.end(Ending.PROVIDER_DOWN, f"{failures[-1]} The agent gave up waiting for it.")
            raise

    def _check(self, request: web.BaseRequest, rest: str) -> None:
        allowed = [method.upper() for method in self.config.methods]
        for method in (request.method, *request.query.getall("_method", ())):
            if method.upper() not in allowed:
                raise Refusal(
                    f"A {method[:20]} request to the service {self.name} was refused. "
                    f"To allow it, add it to {self.setting}.methods.",
                    405,
                )
        if ".." in re.split(r"[/\\;]", unquote(unquote(rest.partition("?")[0]))):
            raise Refusal(f"A request that leads out of {self.setting}.url was refused.", 403)

    async def _persist(
        self,
        session: Session,
        request: web.BaseRequest,
        rest: str,
        data: bytes,
        label: str,
        failures: list[str],
    ) -> web.Response:
        while True:
            call = Call(path=label, status=0, request=_excerpt(data))
            began, headers, untouched = time.monotonic(), CIMultiDict[str](), False
            try:
                response = await self._send(session, request, rest, data, call)
                headers, untouched = response.headers, call.status in _TURNED_AWAY
            except (aiohttp.ClientError, TimeoutError) as error:
                call.status, untouched = 0, isinstance(error, NEVER_SENT)
                call.note = session.for_users(describe(error))
            finally:
                call.seconds = time.monotonic() - began
                session.record(call, len(call.request or ""), len(call.reply or ""))
            trouble = f"The service {self.name} at {self.url} failed: {call.note or f'status {call.status}'}."
            if call.status == 401 and self.token:
                raise session.end(Ending.PROVIDER_REFUSED, f"{trouble} Check {self.config.token_env}.")
            if call.status not in (0, 408, 429, 500, 502, 503, 504):
                return response
            if not untouched and request.method not in _REPEATABLE:
                raise session.end(Ending.PROVIDER_DOWN, trouble)
            failures.append(trouble)
            await asyncio.sleep(session.retry_delay(len(failures), stated_wait(headers), trouble))

    async def _send(
        self, session: Session, request: web.BaseRequest, rest: str, data: bytes, call: Call
    ) -> web.Response:
        headers, sent = passed_on(request.headers), Secrets({})
        if self.token:
            rest, headers = _with_token(rest, headers, session.token, self.token)
            sent.add(headers.get("authorization", "").rpartition(" ")[2])

        def without_tokens(data: bytes) -> bytes:
            return sent.scrub(session.secrets.scrub_keys(data))

        async with session.client.request(
            request.method,
            URL(self.url + rest, encoded=True),
            data=data or None,
            headers=headers,
            proxy=self.proxy,
            timeout=_TIMEOUT,
            allow_redirects=False,
        ) as reply:
            call.status = reply.status
            body = without_tokens(await read_limited(reply.content, MAX_BODY_BYTES))
        call.reply = _excerpt(body)
        inside = f"http://{request.host}{self._root(session.token)}"
        shown = CIMultiDict[str]()
        for name, value in passed_on(reply.headers).items():
            if name.lower() == "location":
                value = str(reply.url.join(URL(value)))
            value = without_tokens(printable(value).encode()).decode()
            shown.add(name, value.replace(self.url, inside))
        return web.Response(status=reply.status, body=body, headers=shown)


def _with_token(
    rest: str, headers: CIMultiDict[str], stand_in: str, token: str
) -> tuple[str, CIMultiDict[str]]:
    """Put the real token where the agent sent its stand-in as a credential, or else as a bearer token.

    Nowhere else: a service may echo an ordinary field in a form that scrubbing would miss.
    """
    target = re.sub(
        rf"([?&][\w.-]+=){stand_in}",
        lambda found: found[1] + quote(token, "") if SECRET_NAME.search(found[1]) else found[0],
        rest,
    )
    real = CIMultiDict(
        (name, value.replace(stand_in, token) if SECRET_NAME.search(name) else value)
        for name, value in headers.items()
    )
    scheme, _, encoded = headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic" and stand_in in (pair := base64.b64decode(encoded).decode()):
            real["authorization"] = (
                f"Basic {base64.b64encode(pair.replace(stand_in, token).encode()).decode()}"
            )
    if target == rest and real == headers:
        real["authorization"] = f"Bearer {token}"
    return target, real


def _excerpt(data: bytes) -> str | None:
    more = f" [and {len(data) - _RECORDED_BYTES} more bytes]" if len(data) > _RECORDED_BYTES else ""
    return data[:_RECORDED_BYTES].decode(errors="replace") + more or None
