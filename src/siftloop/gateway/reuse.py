"""Answering an agent's call with the reply that another trial of the same task and repeat has paid for."""

import asyncio
import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import msgspec

from siftloop.core.endings import Ending
from siftloop.core.errors import JobCapError
from siftloop.core.trace import Usage
from siftloop.gateway.billing import Charge
from siftloop.gateway.call import ModelCall
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.exchange import EVENT_STREAM, Emit, ProviderReply
from siftloop.gateway.payload import parse, table
from siftloop.gateway.protocols import APIS
from siftloop.gateway.protocols.base import ModelRequest
from siftloop.gateway.replies import RecordedReply, ReplyStore
from siftloop.gateway.secrets import MASK
from siftloop.gateway.state import SessionState

MOST_STREAM_STEPS = 100
_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Replies(ReplyStore):
    """With the calls whose replies are on their way."""

    def __init__(self, path: Path | None = None) -> None:
        super().__init__(path)
        self.under_way: dict[bytes, ReusedCall] = {}


class Scope(NamedTuple):
    """Only trials of one scope share replies."""

    task: str
    repeat: int
    held_out: bool


class Draw:
    """The replies of one trial. With `keeps_time`, a recorded one takes as long as it first did."""

    def __init__(self, replies: Replies, scope: Scope, *, keeps_time: bool) -> None:
        self.replies, self.scope, self.keeps_time = replies, scope, keeps_time
        self.reply_ids: list[bytes] = []
        self.skipped_s = 0.0
        """What the replayed calls would have taken, one after another, beyond what they did."""
        self._occurrences: Counter[bytes] = Counter()
        self._settings, self._schema_order = b"", b""

    def count(self, job: int) -> tuple[str, float]:
        """For a trial that counts: a name for these very replies, and the share that another job had."""
        if not (ids := self.reply_ids):
            return "", 0.0
        name = hashlib.blake2s(b"".join(sorted(ids)), digest_size=8).hexdigest()
        return name, self.replies.count(ids, job) / len(ids)

    def take_key(self, call: ModelCall, token: str) -> bytes:
        """A request that is sent again within a trial is a new sample, and so has a new key."""
        model, request = call.model, call.request
        api, body = APIS[model.api], request.route.identity(request.body)
        headers = {name: value for name, value in call.headers.items() if name != api.key_header}
        # Where the agent set no limit, the gateway raises its own up to the ceiling as replies need it.
        limit = (request.ceiling, 0) if request.ceiling else (0, request.limit)
        terms = (self.scope, api.url(model, request), headers, repr(model.tariff), limit, request.hide_usage)
        digest = hashlib.sha256(_sorted_json((terms, body)).replace(token.encode(), b""))
        digest.update(self._order_in_schemas(request))
        name = digest.digest()[:20]
        self._occurrences[name] += 1
        return name + self._occurrences[name].to_bytes(4)

    def return_key(self, key: bytes) -> None:
        """After an error, the agent's next try stands where another trial's first does."""
        name, occurrence = key[:-4], int.from_bytes(key[-4:])
        self._occurrences[name] -= self._occurrences[name] == occurrence

    def _order_in_schemas(self, request: ModelRequest) -> bytes:
        """The one order of keys that matters: a model fills in a schema's properties as they are listed."""
        conversation = request.route.conversation
        fields = [value for key, value in sorted(request.body.items()) if key not in conversation]
        fields = [value for value in fields if isinstance(value, dict | list)]
        if (settings := msgspec.json.encode(fields)) != self._settings:
            self._settings, self._schema_order = settings, msgspec.json.encode(list(_properties(fields)))
        return self._schema_order


def _properties(value: Any) -> Iterator[list[str]]:
    if isinstance(value, dict):
        if properties := table(value.get("properties")):
            yield list(properties)
        value = [value[key] for key in sorted(value)]
    for item in value:
        if isinstance(item, dict | list):
            yield from _properties(item)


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
        self._key = draw.take_key(self, session.token)
        self._began = time.monotonic()
        self._try_ended = asyncio.Event()
        self._reserved_usd = 0.0
        self._awaited: ReusedCall | None = None
        self._waited_in_vain = False
        self._emitted: list[bytes] = []
        self._first_emitted = 0.0

    @property
    def held_up(self) -> bool:
        other = self._awaited  # Its stream reaches this caller only when it is whole.
        return super().held_up or self._waited_in_vain or bool(other and (other._emitted or other.held_up))

    async def run(self, emit: Emit | None = None) -> ProviderReply:
        async def emit_and_keep(events: bytes) -> None:
            assert emit
            self._first_emitted = self._first_emitted or time.monotonic()
            self._emitted.append(events)
            await emit(events)

        while not (recorded := self._replies.get(self._key)):
            self._waited_in_vain = self._awaited is not None
            if other := self._replies.under_way.get(self._key):
                await self._wait_for(other)
                continue
            self._awaited = None
            try:
                answer = await super().run(emit and emit_and_keep)
            except _Overtaken:
                continue
            self._keep(answer)
            return answer
        self._awaited = None
        return await self._replay(recorded, emit)

    async def _wait_for(self, other: "ReusedCall") -> None:
        self._awaited, account = other, self.session.account
        account.queued += 1
        try:
            await other._try_ended.wait()
        except asyncio.CancelledError:
            if not self.session.was_cut_short:  # As for any call that an agent walks away from.
                account.saved_usd += other._reserved_usd
            raise
        finally:
            account.queued -= 1

    async def _reserve(self, usd: float, most: Usage) -> None:
        await super()._reserve(usd, most)
        if self._key in self._replies.under_way or self._replies.get(self._key):
            if usd:
                self.session.account.settle(usd, 0.0)
            raise _Overtaken
        self._replies.under_way[self._key], self._reserved_usd = self, usd
        self._try_ended.clear()

    async def _try(self, emit: Emit | None) -> ProviderReply:
        try:
            return await super()._try(emit)
        finally:
            if self._replies.under_way.get(self._key) is self:
                del self._replies.under_way[self._key]
                self._try_ended.set()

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
