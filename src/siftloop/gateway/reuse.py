"""Answering an agent's call with the reply that another trial of the same task and repeat has paid for."""

import asyncio
import math
import time
from collections.abc import Mapping
from contextlib import suppress

import aiohttp
import msgspec

from siftloop.core.endings import Ending
from siftloop.core.errors import JobCapError
from siftloop.core.trace import Usage
from siftloop.gateway.billing import Charge
from siftloop.gateway.call import ModelCall
from siftloop.gateway.draw import Draw
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.exchange import EVENT_STREAM, Emit, ProviderReply
from siftloop.gateway.payload import parse
from siftloop.gateway.protocols.base import ModelRequest
from siftloop.gateway.replies import PendingReply, RecordedReply
from siftloop.gateway.secrets import MASK
from siftloop.gateway.state import SessionState

MOST_STREAM_STEPS = 100
MOST_EMBEDDING_BYTES = 256_000
"""Kept of one trial. A dollar buys gigabytes of them."""
_TIMEOUT_HEADERS = ("x-stainless-read-timeout", "x-stainless-timeout", "x-server-timeout")
"""In which OpenAI's, Anthropic's and Google's SDKs say how many seconds they will wait."""


class _Overtaken(Exception):
    """While this call waited for money or for its next try, another trial made it."""


class ReusedCall(ModelCall):
    """Replayed if it is on record, awaited if another trial is making it, and else made and recorded.

    Others wait for a call only during a try whose money is reserved. Before that it may be waiting for them.
    """

    def __init__(
        self,
        session: SessionState,
        client: aiohttp.ClientSession,
        model: Endpoint,
        request: ModelRequest,
        headers: Mapping[str, str],
        draw: Draw,
    ) -> None:
        super().__init__(session, client, model, request, headers)
        self._draw, self._replies = draw, draw.replies
        self._key = draw.take_key(model, request, self.headers, session.token)
        self._began = time.monotonic()
        self._timeout_s = _stated_timeout_s(headers)
        self._is_sampled = bool(request.route.limit_field(model))
        self._pending: PendingReply | None = None
        self._awaited: PendingReply | None = None
        self._waited_in_vain = False
        self._relayed_bytes = 0

    @property
    def held_up(self) -> bool:
        return super().held_up or self._waited_in_vain or bool(self._awaited and self._awaited.is_late())

    async def run(self, emit: Emit | None = None) -> ProviderReply:
        async def emit_and_keep(events: bytes) -> None:
            assert emit and self._pending
            self._pending.add(events)
            await emit(events)

        while not (recorded := self._replies.get(self._key)):
            if self.caller_left and self._waited_in_vain:
                return ProviderReply(trouble="nobody was waiting for it any more")
            if pending := self._replies.pending.get(self._key):
                await self._wait_for(pending, emit)
                continue
            try:
                answer = await super().run(emit and emit_and_keep)
            except _Overtaken:
                continue
            self._keep(answer)
            return answer
        return await self._replay(recorded, emit)

    async def _wait_for(self, pending: PendingReply, emit: Emit | None) -> None:
        """A call that its agent walks away from costs its worst case, here as anywhere."""
        self._awaited, account = pending, self.session.account
        account.queued += 1
        try:
            async for after_s, events in pending.follow():
                if emit:
                    if self._keeps_time():
                        await asyncio.sleep(self._began + after_s - time.monotonic())
                    self._relayed_bytes += len(events)
                    await emit(events)
        except asyncio.CancelledError:
            account.saved_usd += 0.0 if self.session.was_cut_short else pending.reserved_usd
            raise
        finally:
            self._awaited = None
            account.queued -= 1
        recorded = self._replies.get(self._key)
        if self._relayed_bytes and not self.caller_left and (recorded and recorded.id) != pending.reply_id:
            # What was read cannot be taken back.
            detail = f"A stream from {self.model.name} that was shared with another trial broke off."
            raise self.session.end(Ending.PROVIDER_DOWN, detail)
        if not recorded:
            self._waited_in_vain = True
            account.saved_usd += pending.reserved_usd if self.caller_left else 0.0

    async def _reserve(self, usd: float, most: Usage) -> None:
        await super()._reserve(usd, most)
        if self._key in self._replies.pending or self._replies.get(self._key):
            if usd:
                self.session.account.settle(usd, 0.0)
            raise _Overtaken
        self._pending = self._replies.pending[self._key] = PendingReply(usd, lambda: self.held_up)

    async def _try(self, emit: Emit | None) -> ProviderReply:
        try:
            return await super()._try(emit)
        finally:
            if self._pending and not self._pending.has_ended:
                self._replies.pending.pop(self._key).end()

    def _keep(self, answer: ProviderReply) -> None:
        if self._replies.trouble:
            self.session.warn(self._replies.trouble)
        if not (answer.is_good and self.record and self._pending):
            self._draw.return_key(self._key)
            return
        emitted, took_s = self._pending.emitted, time.monotonic() - self._pending.began
        reply = RecordedReply(
            id=self._pending.reply_id,
            data=b"".join([*(events for _, events in emitted), answer.data]),
            assembled=msgspec.json.encode(answer.reply) if answer.content_type == EVENT_STREAM else b"",
            usage=self.record.usage,
            usd=self.usd,
            seconds=self.seconds,
            streaming_s=took_s - emitted[0][0] if emitted else 0.0,
            note=self.record.note,
            was_abandoned=self.caller_left,
        )
        self._count(reply)
        if self._may_keep(reply, answer):
            self._replies.put(self._key, reply)

    def _may_keep(self, reply: RecordedReply, answer: ProviderReply) -> bool:
        if not self._is_sampled and self._draw.embedding_bytes > MOST_EMBEDDING_BYTES:
            return False
        if self.caller_left and self.request.limit_is_ours and self.request.route.was_cut(answer.reply):
            return False  # For a caller who stays, the limit is raised.
        # A run folder holds no secret, and with one masked the reply would be another.
        text = self.session.secrets.scrub(reply.assembled + reply.data)
        return MASK.encode() not in text and self.session.token.encode() not in text

    def _count(self, reply: RecordedReply) -> None:
        if self._is_sampled:
            self._draw.reply_ids.append(reply.id)
        else:
            self._draw.embedding_bytes += len(reply.data)

    def _keeps_time(self) -> bool:
        return self._draw.keeps_time or not self.session.excuses_all_waiting

    async def _replay(self, recorded: RecordedReply, emit: Emit | None) -> ProviderReply:
        session, draw = self.session, self._draw
        session.check_live()
        try:
            session.account.save(recorded.usd)
        except JobCapError as error:
            raise session.end(Ending.OVER_JOB_CAP, str(error)) from error
        self._count(recorded)
        text = recorded.assembled or recorded.data
        answer = ProviderReply(
            200, recorded.data[self._relayed_bytes :], reply=parse(text), reply_bytes=len(text)
        )
        answer.content_type = EVENT_STREAM if recorded.assembled else answer.content_type
        charge = Charge(recorded.usd, usage=recorded.usage, note=recorded.note)
        sent_bytes = len(self.request.route.encode(self.request, self.model))
        call = self._record(answer, charge, recorded.seconds, sent_bytes)
        call.replayed = True
        prompt = session.counts.prompt(self.request)
        self._remember(call, prompt, answer.reply, prompt.most_usage(sent_bytes))
        ends_at = self._began + recorded.seconds
        # At once, it would reach an agent that gives up on slow calls, and so flatter it.
        if self._keeps_time() or recorded.was_abandoned or recorded.seconds > self._timeout_s:
            streaming_s = 0.0 if self._relayed_bytes else recorded.streaming_s
            answer.data = await _in_time(answer.data, streaming_s, ends_at, emit)
        else:
            draw.skipped_s += max(ends_at - time.monotonic(), 0.0)
        return answer


def _stated_timeout_s(headers: Mapping[str, str]) -> float:
    for name in _TIMEOUT_HEADERS:
        if name in headers:
            with suppress(ValueError):
                return float(headers[name])
    return math.inf


async def _in_time(data: bytes, streaming_s: float, ends_at: float, emit: Emit | None) -> bytes:
    """Pass a stream on at an even pace. Gives what is left of the reply when its time is up."""
    rest = data
    if emit and streaming_s:
        *events, rest = (event + b"\n\n" for event in rest.removesuffix(b"\n\n").split(b"\n\n"))
        step = len(events) // MOST_STREAM_STEPS + 1
        for first in range(0, len(events), step):
            await asyncio.sleep(ends_at - streaming_s * (1 - first / len(events)) - time.monotonic())
            await emit(b"".join(events[first : first + step]))
    await asyncio.sleep(ends_at - time.monotonic())
    return rest
