"""The model routes, as an agent meets them over HTTP."""

import asyncio
import re
from contextlib import suppress
from urllib.parse import unquote

from aiohttp import web

from siftloop.core.endings import Ending
from siftloop.core.errors import Refusal
from siftloop.gateway.relay import EVENT_STREAM, MAX_REPLY_BYTES, Answer, Relay
from siftloop.gateway.session import Session
from siftloop.gateway.tab import SessionEnded
from siftloop.gateway.wire import Json, error_body, parse, table

_ROUTE = re.compile(
    r"(?:/openai)?(?:/v1)*(?:/deployments/(?P<deployment>[^/]+))?"
    r"/+(?P<route>chat/completions|responses|embeddings|messages|messages/count_tokens|models)/?"
)
_PRICED_BETAS = ("context-1m", "fast-mode")
MAX_BRACKETS = 1_000_000
"""Each list or object takes far more memory than its two bytes of JSON."""


def error_response(message: str, status: int) -> web.Response:
    return web.json_response(error_body(message), status=status, headers={"x-should-retry": "false"})


async def serve_model(session: Session, request: web.BaseRequest, data: bytes) -> web.StreamResponse:
    found = _ROUTE.fullmatch(request.rel_url.raw_path)
    if found and found["route"] == "models":
        models = [{"id": name, "object": "model", "type": "model"} for name in session.models]
        return web.json_response({"object": "list", "data": models, "has_more": False})
    try:
        if not found or request.method != "POST":
            raise Refusal(
                f"{request.method} {request.path[:80]} was refused. The gateway serves chat completions, "
                "responses, messages and embeddings.",
                404,
            )
        asked = _parsed(session.secrets.scrub(data))
    except Refusal as refusal:
        session.refuse(request.path, refusal)
        raise
    if found["deployment"]:
        asked["model"] = unquote(found["deployment"])
    wanted = re.findall(r"[a-z\d-]+", request.headers.get("anthropic-beta", "").lower())
    betas = [beta for beta in wanted if not beta.startswith(_PRICED_BETAS)]
    relay = session.relay(found["route"], asked, {"anthropic-beta": ",".join(betas)} if betas else {})
    return await _Caller(session, request, relay).answer(asked)


def _parsed(data: bytes) -> Json:
    if len(data) > MAX_BRACKETS and data.count(b"{") + data.count(b"[") > MAX_BRACKETS:
        raise Refusal(f"A call was refused as too large: it has over {MAX_BRACKETS:,} brackets.", 413)
    try:
        return parse(data)
    except ValueError as error:
        raise Refusal(f"A call's body could not be read as JSON ({error}).") from error


class _Caller:
    """An agent that waits for a reply, and may hang up at any time."""

    def __init__(self, session: Session, request: web.BaseRequest, relay: Relay) -> None:
        self.session, self.request, self.relay = session, request, relay
        self.stream: web.StreamResponse | None = None

    async def answer(self, asked: Json) -> web.StreamResponse:
        session, relay = self.session, self.relay
        hide_usage = not table(asked.get("stream_options")).get("include_usage")
        # A call outlives a caller that hangs up, so that its true cost is known.
        task = session.spawn(relay.run(self._emit, hide_usage=hide_usage))
        try:
            with session.waiting():
                await asyncio.wait([task])
        except asyncio.CancelledError:
            relay.caller_left = True
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            if relay.held_up and not task.done():
                detail = (
                    f"The agent gave up on {relay.model.name} while its call was queued or being retried."
                )
                session.end(Ending.PROVIDER_DOWN, detail)
            raise
        if self.stream is None:
            if task.cancelled():
                raise SessionEnded("This job has ended.")
            return _whole(task.result())
        if task.cancelled() or task.exception():
            if self.request.transport:
                self.request.transport.abort()
        else:
            await self._emit(task.result().data)
        return self.stream

    async def _emit(self, events: bytes) -> None:
        if self.relay.caller_left:
            return
        with suppress(ConnectionError):
            if self.stream is None:
                self.stream = web.StreamResponse(headers={"content-type": EVENT_STREAM})
                await self.stream.prepare(self.request)
                # A caller that stops reading must not stall the provider, and have the wait excused.
                if self.request.transport:
                    self.request.transport.set_write_buffer_limits(2 * MAX_REPLY_BYTES)
            await self.stream.write(events)


def _whole(answer: Answer) -> web.Response:
    headers = {"content-type": answer.content_type}
    if answer.status != 200:
        headers["x-should-retry"] = "false"
    return web.Response(body=answer.data, status=answer.status or 502, headers=headers)
