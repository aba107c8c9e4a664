"""Sending one request to a provider, and reading its reply."""

import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec

from siftloop.core.errors import Refusal
from siftloop.gateway import failures
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.payload import MAX_BODY_BYTES, parse, table
from siftloop.gateway.protocols import APIS
from siftloop.gateway.protocols.base import ModelRequest

MAX_REPLY_BYTES = 4 * MAX_BODY_BYTES
EVENT_STREAM = "text/event-stream"
NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_TIMED_OUT_MIDWAY = (504, 524)
"""A proxy gave up waiting, and the model behind it may have gone on and billed."""

Emit = Callable[[bytes], Awaitable[None]]


@dataclass(slots=True)
class ProviderReply:
    """What came of one try."""

    status: int = 0
    data: bytes = b""
    content_type: str = "application/json"
    reply: Any = None
    headers: Mapping[str, str] = field(default_factory=dict)
    trouble: str = ""
    """Why no whole reply came."""
    may_be_billed: bool = True
    written_bytes: int | None = None
    """What the model had written when the provider declared an error."""
    emitted: bool = False
    reply_bytes: int = 0

    @property
    def is_good(self) -> bool:
        return self.status == 200 and not self.trouble


async def read_limited(
    content: aiohttp.StreamReader, limit: int, heard: Callable[[], None] = lambda: None
) -> bytes:
    chunks, size = [], 0
    while chunk := await content.readany():
        heard()
        chunks.append(chunk)
        size = _within(size + len(chunk), limit)
    return b"".join(chunks)


def _within(size: int, limit: int) -> int:
    if size > limit:
        raise Refusal(f"A reply was over the limit of {limit >> 20} MB. Ask for less at a time.", 413)
    return size


class Exchange:
    """`answer` fills as the reply comes, so that it tells how far an exchange got that was broken off."""

    def __init__(
        self,
        model: Endpoint,
        request: ModelRequest,
        scrub: Callable[[bytes], bytes],
        heard: Callable[[], None],
    ) -> None:
        self.answer = ProviderReply()
        self.began = time.monotonic()
        self._model, self._request, self._scrub, self._heard = model, request, scrub, heard

    async def run(
        self, client: aiohttp.ClientSession, data: bytes, headers: Mapping[str, str], emit: Emit | None
    ) -> None:
        model, answer = self._model, self.answer
        async with client.post(
            APIS[model.api].url(model, self._request),
            data=data,
            headers=headers,
            ssl=model.tls,
            proxy=model.proxy,
            allow_redirects=False,
        ) as response:
            answer.status, answer.headers = response.status, response.headers
            answer.may_be_billed = response.status < 300 or response.status in _TIMED_OUT_MIDWAY
            if response.status == 200 and response.content_type == EVENT_STREAM:
                await self._read_stream(response, emit)
            else:
                answer.data = self._scrub(await read_limited(response.content, MAX_REPLY_BYTES, self._heard))
                self._read_whole()
        if answer.is_good and not self._request.route.is_answer(answer.reply):
            answer.trouble, answer.may_be_billed = "its reply holds no answer", False

    def _read_whole(self) -> None:
        answer = self.answer
        data = answer.data.strip()
        try:
            # Gemini's compatible endpoint puts an error in a list.
            answer.reply = parse(data[1:-1] if data.startswith(b"[") and b'"error"' in data[:40] else data)
        except ValueError:
            answer.reply = data[:2000].decode(errors="replace")
            if answer.status == 200:
                # A login page was never a model's reply, but JSON that stops short may have been.
                answer.trouble, answer.may_be_billed = (
                    "its reply is not the JSON of a model",
                    data[:1] in b"{",
                )
        if answer.status == 200 and table(answer.reply).get("error"):
            answer.status, answer.may_be_billed = failures.status_within(answer.reply), False

    async def _read_stream(self, response: aiohttp.ClientResponse, emit: Emit | None) -> None:
        answer, route = self.answer, self._request.route
        stream, held, size = route.stream(hide_usage=self._request.hide_usage), [], 0
        while not stream.error:
            chunk = await response.content.readany()
            self._heard()
            size = _within(size + len(chunk), MAX_REPLY_BYTES)
            if events := self._scrub(stream.feed(chunk or b"\n\n")):
                held.append(events)
            # The start waits for the model's first words, since an overload is often declared just after it.
            # The end waits until the call is settled, since a caller that has seen it may leave at once.
            if held and emit and stream.has_output and not (stream.finished or stream.error):
                answer.emitted = True
                events, held = b"".join(held), []
                await emit(events)
            if not chunk:
                break
        answer.reply = parse(reply := self._scrub(msgspec.json.encode(stream.error or stream.reply())))
        answer.reply_bytes = len(reply)
        if stream.error:
            answer.status = failures.status_within(stream.error)
            answer.may_be_billed, answer.written_bytes = stream.has_output, size
            answer.data = b"event: error\ndata: %b\n\n" % reply if answer.emitted else reply
        elif stream.finished:
            answer.data, answer.content_type = b"".join(held), EVENT_STREAM
        else:
            answer.trouble = "its stream broke off"
