"""The replies of one trial, and the keys under which other trials can find them."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.payload import table
from siftloop.gateway.protocols import APIS
from siftloop.gateway.protocols.base import ModelRequest
from siftloop.gateway.replies import ReplyStore

_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Scope(NamedTuple):
    """Only trials of one scope share replies."""

    task: str
    repeat: int
    held_out: bool


class Draw:
    """With `keeps_time`, a recorded reply takes as long as it first did."""

    def __init__(self, replies: ReplyStore, scope: Scope, *, keeps_time: bool) -> None:
        self.replies, self.scope, self.keeps_time = replies, scope, keeps_time
        self.reply_ids: list[bytes] = []
        """Of what a model sampled. An embedding holds no luck."""
        self.embedding_bytes = 0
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

    def take_key(self, model: Endpoint, request: ModelRequest, sent: Mapping[str, str], token: str) -> bytes:
        """A request that is sent again within a trial is a new sample, and so has a new key."""
        api, body = APIS[model.api], request.route.identity(request.body)
        headers = {name: value for name, value in sent.items() if name != api.key_header}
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
