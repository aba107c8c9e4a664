"""What a protocol supplies, and the steps of bounding a request that protocols have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from siftloop.core.errors import Refusal
from siftloop.core.trace import Usage
from siftloop.gateway.endpoint import LIMIT_FIELDS, MAX_OUTPUT_TOKENS, TIER_FIELDS, Endpoint
from siftloop.gateway.payload import Json, table, tables
from siftloop.gateway.protocols.stream import Stream

TEMPLATE_TOKENS = 256
"""What a chat template adds to the prompt. A message's own markers are fewer than its bytes of JSON."""
TOOL_PROMPT_TOKENS = 1024
BUILT_IN_TOOL_TOKENS = 8192
IMAGE_TOKENS = 50_000
_THINKING_FIELDS = {"reasoning", "reasoning_effort", "thinking", "think", "enable_thinking"}


@dataclass(slots=True)
class ModelRequest:
    """A request as it will be sent, less its output limit."""

    route: "Route"
    body: Json
    limit: int = 0
    limit_is_ours: bool = False
    unseen_tokens: int = TEMPLATE_TOKENS
    """What may be billed as input beyond one token for each byte."""
    limit_renamed: bool = False
    hide_usage: bool = False
    """The caller of a stream did not ask for its usage."""


class Billed(NamedTuple):
    usage: Usage
    long_writes: int = 0
    """The part of the cache writes that is kept for an hour or more."""


class Route:
    """One kind of call. Every reader takes JSON of any shape."""

    name = ""
    path = re.compile("(?!)")
    """As a client spells it. A group `model` names the model."""
    fields: frozenset[str] = frozenset()
    """What a request may set. Providers keep adding fields that cost money."""
    conversation: tuple[str, ...] = ("messages", "input")
    """The fields that may hold the list of messages."""
    is_billed = True
    stream: type[Stream] = Stream

    @property
    def label(self) -> str:
        return f"/v1/{self.name}"

    # From the agent's request to the one that is sent

    def prepare(self, asked: Json, model: Endpoint, stored: Mapping[str, int]) -> ModelRequest:
        """Raises `Refusal` where the cost has no bound. `stored` has the tokens behind this job's ids."""
        body = {
            key: value
            for key, value in asked.items()
            if value is not None and key not in LIMIT_FIELDS and key not in TIER_FIELDS
        }
        if unpinned := [key for key in self.unknown(body, model) if key not in model.params]:
            raise Refusal(
                f"A call set '{unpinned[0][:60]}', which could change its model or its price. "
                f"To allow it, pin its value in {model.setting}.params."
            )
        if not isinstance(body.get("stream", False), bool):
            raise Refusal("'stream' must be true or false.")
        body = {key: value for key, value in body.items() if key in self.fields}
        self.check(body, model)
        request = ModelRequest(self, merged(body, self.pinned(model.params)) | {"model": model.name})
        if self.limit_field(model):
            request.limit, request.limit_is_ours = output_limit(asked, request.body, model)
            request.unseen_tokens += self.unseen_tokens(request.body, model, stored)
        return request

    def unknown(self, body: Json, model: Endpoint) -> list[str]:
        return [key for key, value in body.items() if key not in self.fields and value not in (False, [], {})]

    def check(self, body: Json, model: Endpoint) -> None:
        """Raise `Refusal` for a setting or a tool whose cost has no bound."""

    def pinned(self, params: Json) -> Json:
        """The pinned settings, spelled as this route spells them."""
        return {key: value for key, value in params.items() if key in self.fields}

    def limit_field(self, model: Endpoint) -> str:
        """The name of the output limit, where the route has output."""
        return ""

    def rename_limit(self, model: Endpoint, rejected: str) -> bool:
        """Turn to the output limit's other name, if it has one."""
        return False

    def unseen_tokens(self, body: Json, model: Endpoint, stored: Mapping[str, int]) -> int:
        """Input that takes more tokens than bytes. Raises `Refusal` where that has no bound."""
        return 0

    def most_output(self, request: ModelRequest) -> int:
        return request.limit

    def encode(self, request: ModelRequest, model: Endpoint) -> bytes:
        field = self.limit_field(model)
        return msgspec.json.encode({**request.body, field: request.limit} if field else request.body)

    # Reading a reply

    def billed(self, reply: Json) -> Billed | None:
        """None if the reply does not say."""
        return None

    def was_cut(self, reply: Json) -> bool:
        """Whether a reply ended at its output limit."""
        return False

    def text(self, reply: Json) -> str:
        return ""

    def stored(self, reply: Json, usage: Usage) -> dict[str, int]:
        """The tokens behind each id under which the provider now keeps something."""
        return {}

    # For the record

    def recorded(self, reply: Json) -> Json:
        return reply

    def conversation_key(self, body: Json) -> str | None:
        return next((key for key in self.conversation if isinstance(body.get(key), list)), None)

    def prompt(self, body: Json) -> tuple[Any, list[Json], Any]:
        """The system prompt, the tools and the messages, in shapes that `transcript` shows."""
        tools = [table(tool.get("function")) or tool for tool in tables(body.get("tools"))]
        system = body.get("system") or body.get("instructions")
        return system, tools, body.get("messages") or body.get("input")

    def output(self, reply: Json) -> Any:
        """What the model wrote, in shapes that `transcript` shows."""
        messages = [choice.get("message") for choice in tables(reply.get("choices"))]
        return messages or reply.get("output") or reply.get("content")


class Provider(NamedTuple):
    names: str
    """A pattern for the names of its models."""
    url: str
    key_variable: str


class Api(ABC):
    """One value of `models.*.api`."""

    name: str
    routes: tuple[Route, ...]
    key_variable: str
    providers: tuple[Provider, ...] = ()

    @property
    def spoken(self) -> str:
        """`SIFTLOOP_API`."""
        return self.name

    def usual_address(self, home: str | None, environ: Mapping[str, str]) -> str | None:
        """`home` is the address of the provider whose name the model has."""
        return home

    def serves(self, host: str, path: str, model: str) -> bool:
        """Whether an address and a name point to this api, where none is set."""
        return False

    def needs_key(self, headers: Mapping[str, str]) -> bool:
        """Whether `key_variable` is sent to a host that is not a known provider's."""
        return False

    @abstractmethod
    def sign(self, key: str) -> dict[str, str]:
        """The headers that carry a key."""

    @abstractmethod
    def url(self, model: Endpoint, request: ModelRequest) -> str: ...

    def headers(self, sent: Mapping[str, str]) -> dict[str, str]:
        """What the provider gets of the caller's headers."""
        return {}

    @abstractmethod
    def variables(self, root: str, token: str, model: Endpoint | None) -> dict[str, str]:
        """What leads this api's clients to the gateway at `root`."""

    @abstractmethod
    def question(self, model: Endpoint, system: str, user: str) -> tuple[Route, Json]:
        """The request of a judge or a grader."""


def merged(body: Json, params: Json) -> Json:
    # Servers take several spellings of how hard to think, and the agent's must not outrank the pinned one.
    if not _THINKING_FIELDS.isdisjoint(params) and "messages" in body:
        body = {key: value for key, value in body.items() if key not in _THINKING_FIELDS}
    return body | {
        key: table(body.get(key)) | value if isinstance(value, dict) and "type" not in value else value
        for key, value in params.items()
    }


def output_limit(asked: Json, body: Json, model: Endpoint) -> tuple[int, bool]:
    """The output limit to send, and whether it is the gateway's choice."""
    if model.pinned_limit:
        return model.pinned_limit, False
    given = [asked[key] for key in LIMIT_FIELDS if asked.get(key) is not None]
    if any(type(limit) not in (int, float) for limit in given):
        raise Refusal("The output limit must be a number.")
    # To llama.cpp, -1 means no limit.
    own = min((int(limit) for limit in given if limit >= 1), default=None)
    limit = min(own or model.default_limit, model.largest_limit)
    # Anthropic rejects a limit within the thinking budget, so neither a pin nor our ceiling may cause one.
    thinking = table(body.get("thinking")).get("budget_tokens")
    if type(thinking) is int and limit <= thinking < MAX_OUTPUT_TOKENS:
        limit += thinking
        if own and "thinking" not in model.params:
            limit = min(limit, own)
    return limit, limit != own


def parts_of(content: Any) -> Iterator[Json]:
    """Every message, and every part of one."""
    if isinstance(content, list):
        for item in content:
            yield from parts_of(item)
    elif isinstance(content, dict):
        yield content
        for key in ("content", "output"):
            if isinstance(content.get(key), list | dict):
                yield from parts_of(content[key])


def hosted_tool(kind: object) -> Refusal:
    return Refusal(
        f"The tool '{str(kind)[:60]}' runs at the provider, where its cost has no bound. "
        "Use a function tool instead."
    )


def unbounded_input(kind: object) -> Refusal:
    return Refusal(f"The cost of '{str(kind)[:60]}' input has no bound. Send text or images.")


def image_tokens(data: Any) -> int:
    """An image's base64 is not billed as text."""
    return IMAGE_TOKENS - (len(data) if isinstance(data, str) else 0)


def billed(total_in: int, read: int, written: int, output: int, reasoning: int, kept: Any) -> Billed | None:
    """Counts made consistent. `kept` has the cache writes by their lifetime."""
    if not total_in and not output:
        return None
    written = min(written, total_in)
    usage = Usage(total_in, min(read, total_in - written), written, output, min(reasoning, output))
    long_writes = sum(count(kept, key) for key in table(kept) if re.search(r"\dh(_|$)", key))
    return Billed(usage, min(long_writes, written))


def count(counts: Any, *keys: str) -> int:
    found = (table(counts).get(key) for key in keys)
    return next((int(n) for n in found if isinstance(n, int | float) and 0 < n < 1e12), 0)


def text_in(content: Any) -> str:
    if isinstance(content, str):
        return content
    parts = (part for part in tables(content) if part.get("type") in ("text", "output_text"))
    return "".join(str(part.get("text", "")) for part in parts)
