"""Answering an agent's call with the reply that another trial of the same task and repeat has paid for."""

import asyncio
import os
import time
from collections.abc import Mapping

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
        self._is_pending = False
        self._awaited: PendingReply | None = None
        self._waited_in_vain = False
        self._emitted: list[bytes] = []
        self._first_emitted = 0.0

    @property
    def held_up(self) -> bool:
        return super().held_up or self._waited_in_vain or bool(self._awaited and self._awaited.is_late())

    async def run(self, emit: Emit | None = None) -> ProviderReply:
        async def emit_and_keep(events: bytes) -> None:
            assert emit
            self._first_emitted = self._first_emitted or time.monotonic()
            self._emitted.append(events)
            await emit(events)

        while not (recorded := self._replies.get(self._key)):
            if self.caller_left and self._waited_in_vain:
                return ProviderReply(trouble="nobody was waiting for it any more")
            if pending := self._replies.pending.get(self._key):
                await self._wait_for(pending)
                continue
            try:
                answer = await super().run(emit and emit_and_keep)
            except _Overtaken:
                continue
            self._keep(answer)
            return answer
        return await self._replay(recorded, emit)

    async def _wait_for(self, pending: PendingReply) -> None:
        """A call that its agent walks away from costs its worst case, here as anywhere."""
        self._awaited, account = pending, self.session.account
        account.queued += 1
        try:
            await pending.ended.wait()
        except asyncio.CancelledError:
            account.saved_usd += 0.0 if self.session.was_cut_short else pending.reserved_usd
            raise
        finally:
            self._awaited = None
            account.queued -= 1
        if not self._replies.get(self._key):
            self._waited_in_vain = True
            account.saved_usd += pending.reserved_usd if self.caller_left else 0.0

    async def _reserve(self, usd: float, most: Usage) -> None:
        await super()._reserve(usd, most)
        if self._key in self._replies.pending or self._replies.get(self._key):
            if usd:
                self.session.account.settle(usd, 0.0)
            raise _Overtaken
        # A stream reaches the other trials only when it is whole.
        self._replies.pending[self._key] = PendingReply(usd, lambda: bool(self._emitted) or self.held_up)
        self._is_pending = True

    async def _try(self, emit: Emit | None) -> ProviderReply:
        try:
            return await super()._try(emit)
        finally:
            if self._is_pending:
                self._replies.pending.pop(self._key).ended.set()
                self._is_pending = False

    def _keep(self, answer: ProviderReply) -> None:
        if self._replies.trouble:
            self.session.warn(self._replies.trouble)
        if not (answer.is_good and self.record):
            self._draw.return_key(self._key)
            return
        reply = RecordedReply(
            id=os.urandom(12),
            data=b"".join([*self._emitted, answer.data]),
            assembled=msgspec.json.encode(answer.reply) if answer.content_type == EVENT_STREAM else b"",
            usage=self.record.usage,
            usd=self.usd,
            seconds=self.seconds,
            streaming_s=time.monotonic() - self._first_emitted if self._emitted else 0.0,
            note=self.record.note,
        )
        self._draw.reply_ids.append(reply.id)
        # A run folder holds no secret, and with one masked the reply would be another.
        text = self.session.secrets.scrub(reply.assembled + reply.data)
        if MASK.encode() not in text and self.session.token.encode() not in text:
            self._replies.put(self._key, reply)

    async def _replay(self, recorded: RecordedReply, emit: Emit | None) -> ProviderReply:
        session, draw = self.session, self._draw
        session.check_live()
        try:
            session.account.save(recorded.usd)
        except JobCapError as error:
            raise session.end(Ending.OVER_JOB_CAP, str(error)) from error
        draw.reply_ids.append(recorded.id)
        text = recorded.assembled or recorded.data
        answer = ProviderReply(200, recorded.data, reply=parse(text), reply_bytes=len(text))
        answer.content_type = EVENT_STREAM if recorded.assembled else answer.content_type
        charge = Charge(recorded.usd, usage=recorded.usage, note=recorded.note)
        sent_bytes = len(self.request.route.encode(self.request, self.model))
        call = self._record(answer, charge, recorded.seconds, sent_bytes)
        call.replayed = True
        prompt = session.counts.prompt(self.request)
        self._remember(call, prompt, answer.reply, prompt.most_usage(sent_bytes))
        ends_at = self._began + recorded.seconds
        if draw.keeps_time or not session.excuses_all_waiting:
            answer.data = await _in_time(recorded, ends_at, emit)
        else:
            draw.skipped_s += max(ends_at - time.monotonic(), 0.0)
        return answer


async def _in_time(recorded: RecordedReply, ends_at: float, emit: Emit | None) -> bytes:
    """Pass a stream on at an even pace. Gives what is left of the reply when its time is up."""
    rest = recorded.data
    if emit and recorded.streaming_s:
        *events, rest = (event + b"\n\n" for event in rest.removesuffix(b"\n\n").split(b"\n\n"))
        step = len(events) // MOST_STREAM_STEPS + 1
        for first in range(0, len(events), step):
            await asyncio.sleep(ends_at - recorded.streaming_s * (1 - first / len(events)) - time.monotonic())
            await emit(b"".join(events[first : first + step]))
    await asyncio.sleep(ends_at - time.monotonic())
    return rest
