"""One model call from start to end: reserve, send, read, settle and record, and try again if need be."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec

from siftloop.core.endings import Ending
from siftloop.core.errors import JobCapError, OutOfMoneyError, Refusal, StorageError
from siftloop.core.trace import Call, Usage
from siftloop.gateway import failures
from siftloop.gateway.endpoint import MAX_OUTPUT_TOKENS, Endpoint
from siftloop.gateway.payload import (
    MAX_BODY_BYTES,
    Json,
    error_message,
    parse,
    table,
)
from siftloop.gateway.protocols import APIS
from siftloop.gateway.protocols.base import ModelRequest
from siftloop.gateway.state import SessionEnded, SessionState

MAX_REPLY_BYTES = 4 * MAX_BODY_BYTES
EVENT_STREAM = "text/event-stream"
NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_TIMED_OUT_MIDWAY = (504, 524)
"""A proxy gave up waiting, and the model behind it may have gone on and billed."""
_LONG_CACHE = re.compile(rb'"ttl":"\d+h"')
_PATIENT_QUEUE_S = 1.0
_ABSURD_INPUT = 1_000_000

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
    emitted: bool = False
    reply_bytes: int = 0


async def read_limited(content: aiohttp.StreamReader, limit: int) -> bytes:
    chunks, size = [], 0
    while chunk := await content.readany():
        chunks.append(chunk)
        size = _within(size + len(chunk), limit)
    return b"".join(chunks)


def _within(size: int, limit: int) -> int:
    if size > limit:
        raise Refusal(f"A reply was over the limit of {limit >> 20} MB. Ask for less at a time.", 413)
    return size


class ModelCall:
    def __init__(
        self,
        session: SessionState,
        client: aiohttp.ClientSession,
        model: Endpoint,
        request: ModelRequest,
        headers: Mapping[str, str],
    ) -> None:
        self.session, self.client, self.model, self.request = session, client, model, request
        self.headers = {**APIS[model.api].headers(headers), **model.headers}
        self.record: Call | None = None
        """The record of the latest try."""
        self.caller_left = False
        self._failures = 0
        self._queued_since: float | None = None
        self._queued_s = 0.0

    @property
    def held_up(self) -> bool:
        """Whether the caller has waited on more than the model's own work."""
        queued_s = self._queued_s + (time.monotonic() - self._queued_since if self._queued_since else 0)
        return self._failures > 0 or queued_s > _PATIENT_QUEUE_S

    async def run(self, emit: Emit | None = None) -> ProviderReply:
        """The reply, or an error that is the caller's own doing. Else raises `SessionEnded` or `Refusal`."""
        model, session = self.model, self.session
        while True:
            limit_field = self.request.route.limit_field(model)
            answer = await self._try(None if model.breaks_streams else emit)
            if answer.status == 200 and not answer.trouble:
                model.has_answered = True
                return answer
            problem = answer.trouble or f"status {answer.status}, {error_message(answer.reply)}"
            trouble = f"{model.name} at {model.base_url} failed: {problem.rstrip('.')}."
            blame = "outage" if answer.trouble else failures.blame(answer.status, answer.reply, model)
            if blame == "setup":
                raise session.end(Ending.PROVIDER_REFUSED, f"{trouble} {_advice(answer.status, model)}")
            if blame == "request":
                if answer.emitted or not self._adapted(answer, limit_field, trouble):
                    return answer
            elif answer.emitted:
                # What was read cannot be taken back, so later streams are passed on only when whole.
                model.breaks_streams = True
                raise session.end(Ending.PROVIDER_DOWN, trouble)
            elif self.caller_left:
                return answer
            else:
                self._failures += 1
                await session.back_off(self._failures, answer.headers, trouble)

    def _adapted(self, answer: ProviderReply, limit_field: str, trouble: str) -> bool:
        model = self.model
        if (notice := failures.adapt(self.request, answer.reply, model, limit_field)) is not None:
            if notice:
                self.session.warn(notice)
            return True
        key = failures.rejected_pin(answer.reply, model)
        detail = f"{trouble} Change or remove {model.setting}.params.{key}." if key else trouble
        if key and not model.has_answered:
            raise self.session.end(Ending.PROVIDER_REFUSED, detail)
        if failures.rejects_limit_field(answer.reply, limit_field):
            detail = f"{trouble} Without an output limit the cost has no bound, so choose another model."
            raise self.session.end(Ending.PROVIDER_REFUSED, detail)
        # Until one call has passed, a rejection may well be the server's set-up, such as a lack of tools.
        if key or not model.has_answered:
            self.session.warn(detail)
        return False

    async def _try(self, emit: Emit | None) -> ProviderReply:
        model, request = self.model, self.request
        data = request.route.encode(request, model)
        most = Usage(input=len(data) + request.unseen_tokens, output=request.route.most_output(request))
        reserved = 0.0
        if request.route.is_billed:
            reserved = model.tariff.worst(
                most.input + model.extra_input,
                most.output + model.extra_output,
                long_cache=bool(_LONG_CACHE.search(data)),
            )
        await self._reserve(reserved, most)
        answer, began = ProviderReply(), time.monotonic()
        try:
            if self.caller_left or self.session.fault.done():
                answer.may_be_billed, answer.trouble = False, "nobody was waiting for it any more"
            else:
                await self._exchange(data, answer, emit)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            answer.may_be_billed &= not isinstance(error, NEVER_SENT)
            answer.trouble = str(error)[:300] or type(error).__name__
            if isinstance(error, aiohttp.ClientConnectorCertificateError):
                detail = (
                    f"{model.base_url} has a certificate that is not trusted. Set {model.setting}.ca_file."
                )
                raise self.session.end(Ending.PROVIDER_REFUSED, detail) from error
        except Refusal as refusal:
            answer.trouble = "it was too large"
            self.session.warn(str(refusal))
            raise
        except BaseException:
            answer.trouble = "the job ended first"
            raise
        finally:
            self._settle(answer, reserved, most, len(data), time.monotonic() - began)
        return answer

    async def _reserve(self, usd: float, most: Usage) -> None:
        self.session.check_live()
        if not usd:
            return
        self._queued_since = time.monotonic()
        try:
            await self.session.account.reserve(usd)
        except OutOfMoneyError as error:
            # One absurd request must not end the search for everyone, with most of the money unspent.
            if usd > self.model.call_usd and (most.input > _ABSURD_INPUT or most.output > MAX_OUTPUT_TOKENS):
                detail = f"One call could cost ${usd:.4g}, more than a job may spend (search.max_job_usd)."
                raise self.session.end(Ending.OVER_JOB_CAP, detail) from error
            raise self.session.end(Ending.OUT_OF_MONEY, str(error)) from error
        except JobCapError as error:
            raise self.session.end(Ending.OVER_JOB_CAP, str(error)) from error
        except StorageError as error:
            if not self.session.fault.done():
                self.session.fault.set_exception(error)
            raise SessionEnded(str(error)) from error
        finally:
            self._queued_s += time.monotonic() - self._queued_since
            self._queued_since = None

    async def _exchange(self, data: bytes, answer: ProviderReply, emit: Emit | None) -> None:
        model = self.model
        async with self.client.post(
            APIS[model.api].url(model, self.request),
            data=data,
            headers=self.headers,
            ssl=model.tls,
            proxy=model.proxy,
            allow_redirects=False,
        ) as response:
            answer.status, answer.headers = response.status, response.headers
            answer.may_be_billed = response.status < 300 or response.status in _TIMED_OUT_MIDWAY
            if response.status == 200 and response.content_type == EVENT_STREAM:
                await self._read_stream(response, answer, emit)
                return
            answer.data = self.session.secrets.scrub(await read_limited(response.content, MAX_REPLY_BYTES))
        try:
            answer.reply = parse(answer.data)
        except ValueError:
            answer.reply = answer.data[:2000].decode(errors="replace")
            if answer.status == 200:
                answer.trouble = "its reply is not the JSON of a model"
        if answer.status == 200 and table(answer.reply).get("error"):
            answer.status = failures.status_within(answer.reply)

    async def _read_stream(
        self, response: aiohttp.ClientResponse, answer: ProviderReply, emit: Emit | None
    ) -> None:
        stream, scrub = (
            self.request.route.stream(hide_usage=self.request.hide_usage),
            self.session.secrets.scrub,
        )
        held, size = [], 0
        while not stream.error:
            chunk = await response.content.readany()
            size = _within(size + len(chunk), MAX_REPLY_BYTES)
            if events := scrub(stream.feed(chunk or b"\n\n")):
                held.append(events)
            # The end waits until the call is settled, since a caller that has seen it may leave at once.
            if held and emit and not (stream.finished or stream.error):
                answer.emitted = True
                await emit(held.pop())
            if not chunk:
                break
        answer.reply = parse(reply := scrub(msgspec.json.encode(stream.error or stream.reply())))
        answer.reply_bytes = len(reply)
        if stream.error:
            answer.status = failures.status_within(stream.error)
            answer.data = b"event: error\ndata: %b\n\n" % reply if answer.emitted else reply
        elif stream.finished:
            answer.data, answer.content_type = b"".join(held), EVENT_STREAM
        else:
            answer.trouble = "its stream broke off"

    def _settle(
        self, answer: ProviderReply, reserved: float, most: Usage, sent_bytes: int, seconds: float
    ) -> None:
        request, reply = self.request, table(answer.reply)
        call = Call(path=request.route.label, model=self.model.name, status=answer.status, seconds=seconds)
        notes = [f"No whole reply came: {answer.trouble}."] if answer.trouble else []
        if not answer.trouble and (counted := request.route.billed(reply)):
            call.usage, call.usd = counted[0], self.model.tariff.cost(*counted)
        elif answer.may_be_billed and reserved:
            call.usd = reserved
            notes.append("It was charged its worst case, since the provider stated no usage.")
        if reserved:
            self.session.account.settle(reserved, call.usd)
        if answer.status == 200 and not answer.trouble:
            notes += self._learn(reply, call, most, reserved)
        call.request, call.reply, call.note = dict(request.body), answer.reply, " ".join(notes)
        reply_bytes = answer.reply_bytes or len(answer.data)
        if (kept := request.route.recorded(reply)) is not reply:
            call.reply, reply_bytes = kept, 0
        self.record = call
        self.session.record(call, sent_bytes, reply_bytes)

    def _learn(self, reply: Json, call: Call, most: Usage, reserved: float) -> list[str]:
        """Take note of what a good reply says about the endpoint, and give the notes for its record."""
        model, session, usage = self.model, self.session, call.usage or most
        if reserved and not call.usage:
            session.warn(f"{model.name} states no token usage, so each call is charged its worst case.")
        if call.usd > reserved + 1e-12:
            model.extra_input = max(model.extra_input, usage.input - most.input)
            model.extra_output = max(model.extra_output, usage.output - most.output)
            session.warn(
                f"{model.name} billed more tokens than a request allowed. Later calls reserve more, "
                "but the budget can be passed by what this provider adds."
            )
        session.stored |= self.request.route.stored(reply, usage)
        if not self.request.route.was_cut(reply):
            return []
        if self.request.limit_is_ours:
            session.warn(
                f"A reply of {model.name} was cut short at {self.request.limit} tokens. "
                f"Raise {model.setting}.max_output_tokens to allow longer ones."
            )
        return ["The reply was cut short at the output limit."]


def _advice(status: int, model: Endpoint) -> str:
    if status in (401, 403):
        return f"Check the key, and that {model.setting}.api_key_env names the variable that holds it."
    if status in (402, 429):
        return "Add credit at the provider, then resume."
    return f"Check the account, and name, api and base_url (which often ends in /v1) under [{model.setting}]."
