"""The model routes, as an agent meets them over HTTP."""

import asyncio
import re
from contextlib import suppress
from urllib.parse import unquote

from aiohttp import web

from siftloop.core.endings import Ending
from siftloop.core.errors import Refusal
from siftloop.gateway.call import ModelCall
from siftloop.gateway.exchange import EVENT_STREAM, MAX_REPLY_BYTES, ProviderReply
from siftloop.gateway.payload import Json, error_body, parse
from siftloop.gateway.protocols import ROUTES
from siftloop.gateway.protocols.base import Route
from siftloop.gateway.session import Session
from siftloop.gateway.state import SessionEnded

_MODEL_LIST = re.compile(r"(/openai)?(/v1\w*)*/+models/?")
MAX_BRACKETS = 1_000_000
"""Each list or object takes far more memory than its two bytes of JSON."""


def error_response(message: str, status: int) -> web.Response:
    return web.json_response(error_body(message, status), status=status, headers={"x-should-retry": "false"})


def route_at(path: str) -> Route | None:
    return next((route for route in ROUTES.values() if route.path.fullmatch(path)), None)


def not_served(request: web.BaseRequest) -> Refusal:
    if request.headers.get("upgrade"):
        return Refusal("WebSockets are not served. Have the agent call its model over HTTP.", 426)
    return Refusal(
        f"{request.method} {request.path[:80]} is in a protocol that the gateway does not serve. It serves "
        f"{', '.join(route.name for route in ROUTES.values())}. Bedrock, Vertex AI and Ollama each have an "
        "endpoint that is compatible with one of these.",
        404,
    )


async def serve_model(session: Session, request: web.BaseRequest, data: bytes) -> web.StreamResponse:
    path = request.rel_url.raw_path
    if _MODEL_LIST.fullmatch(path):
        models = [{"id": name, "object": "model", "type": "model"} for name in session.models]
        named = [{"name": f"models/{name}"} for name in session.models]
        return web.json_response({"object": "list", "data": models, "has_more": False, "models": named})
    try:
        if not (route := route_at(path)) or request.method != "POST":
            raise not_served(request)
        asked = _parsed(data)
    except Refusal as refusal:
        session.refuse(request.path, refusal)
        raise
    if (found := route.path.fullmatch(path)) and (name := found.groupdict().get("model")):
        asked["model"] = unquote(name)
    return await _Caller(session, request, session.prepare(route, asked, request.headers)).answer()


def _parsed(data: bytes) -> Json:
    if len(data) > MAX_BRACKETS and data.count(b"{") + data.count(b"[") > MAX_BRACKETS:
        raise Refusal(f"A call was refused as too large: it has over {MAX_BRACKETS:,} brackets.", 413)
    try:
        return parse(data)
    except ValueError as error:
        raise Refusal(f"A call's body could not be read as JSON ({error}).") from error


class _Caller:
    """An agent that waits for a reply, and may hang up at any time."""

    def __init__(self, session: Session, request: web.BaseRequest, call: ModelCall) -> None:
        self.session, self.request, self.call = session, request, call
        self.stream: web.StreamResponse | None = None

    async def answer(self) -> web.StreamResponse:
        session, call = self.session, self.call
        # A call outlives a caller that hangs up, so that its true cost is known.
        task = session.spawn(call.run(self._emit))
        try:
            with session.waiting():
                await asyncio.wait([task])
        except asyncio.CancelledError:
            call.caller_left = True
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
            if call.held_up and not task.done():
                detail = f"The agent gave up on {call.model.name} while its call was held up."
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
        if self.call.caller_left:
            return
        with suppress(ConnectionError):
            if self.stream is None:
                self.stream = web.StreamResponse(headers={"content-type": EVENT_STREAM})
                await self.stream.prepare(self.request)
                # A caller that stops reading must not stall the provider, and have the wait excused.
                if self.request.transport:
                    self.request.transport.set_write_buffer_limits(2 * MAX_REPLY_BYTES)
            await self.stream.write(events)


def _whole(answer: ProviderReply) -> web.Response:
    headers = {"content-type": answer.content_type}
    if not answer.is_good:
        headers["x-should-retry"] = "false"
    return web.Response(body=answer.data, status=502 if answer.trouble else answer.status, headers=headers)
