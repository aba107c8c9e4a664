"""What a protocol supplies, and the steps of bounding a request that protocols have in common."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from siftloop.core.errors import Refusal
from siftloop.core.trace import Usage
from siftloop.gateway.endpoint import LIMIT_FIELDS, MAX_OUTPUT_TOKENS, STANDARD_TIERS, TIER_FIELDS, Endpoint
from siftloop.gateway.payload import Json, table, tables
from siftloop.gateway.protocols.stream import Stream

TEMPLATE_TOKENS = 256
"""What a chat template adds to the prompt. A message's own markers are fewer than its bytes of JSON."""
TOOL_PROMPT_TOKENS = 1024
BUILT_IN_TOOL_TOKENS = 8192
MAX_CHOICES = 128
CLIENT_LABELS = {"metadata", "client_metadata", "labels", "diagnostics", "user", "safety_identifier"}
CLIENT_LABELS |= {"prompt_cache_key", "request_id", "session_id", "trace_id", "user_id"}
"""Fields with which a client tags a request. No model sees them."""
_THINKING_FIELDS = {"reasoning", "reasoning_effort", "thinking", "think", "enable_thinking"}


@dataclass(slots=True)
class ModelRequest:
    """A request as it will be sent, less its output limit."""

    route: "Route"
    body: Json
    limit: int = 0
    limit_is_ours: bool = False
    ceiling: int = 0
    """The highest that the limit may be raised to."""
    unseen_tokens: int = TEMPLATE_TOKENS
    """What may be billed as input beyond one token for each byte."""
    limit_renamed: bool = False
    hide_usage: bool = False
    """The caller of a stream did not ask for its usage."""
    unfamiliar: Json = field(default_factory=dict)
    """What it holds that no rule covers, and that might therefore raise its price."""
    notices: list[str] = field(default_factory=list)
    """What the user must hear, since the request was changed."""

    def screen(self, given: Json, known: frozenset[str], refused: frozenset[str], within: str = "") -> None:
        """Refuse the fields that are known to have no bound, and note the unknown."""
        for key, value in given.items():
            if key in known or value is None or (key in refused and value in (False, [])):
                continue
            # A server written in Go reads "Model" as "model".
            if key in refused or key.casefold() in {*known, *refused, *LIMIT_FIELDS, *TIER_FIELDS}:
                raise Refusal(
                    f"A call set '{within}{key[:60]}', which can change its model or leave its cost "
                    "without a bound. Remove it from the agent."
                )
            self.unfamiliar[f"'{within}{key}'"] = value


class Billed(NamedTuple):
    """What a reply says about its bill."""

    usage: Usage
    long_writes: int = 0
    """The part of the cache writes that is kept for an hour or more."""
    usd: float = 0.0
    model: str = ""
    tier: str = ""


class Route:
    """One kind of call. Every reader takes JSON of any shape."""

    name = ""
    path = re.compile("(?!)")
    """As a client spells it. A group `model` names the model."""
    fields: frozenset[str] = frozenset()
    """Known to cost nothing beyond the tokens that are reserved for."""
    refused: frozenset[str] = frozenset()
    """Known to have no bound, or to change the model or its price."""
    client_tools = re.compile("(?!)")
    """Defined by the provider but run by the agent, so they cost only the tokens of their definition."""
    hosted_tools = re.compile("(?!)")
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
        request, pinned = ModelRequest(self, {}), self.pinned(model.params)
        for key, value in asked.items():
            if key in TIER_FIELDS and value not in STANDARD_TIERS:
                request.notices += [
                    f"Calls are sent without their {key} '{str(value)[:30]}', which costs more. "
                    f"To pay for it, pin it in {model.setting}.params, and give its price."
                ] * (key not in pinned)
            elif value is not None and key not in LIMIT_FIELDS:
                request.body[key] = value
        if not isinstance(request.body.get("stream", False), bool):
            raise Refusal("'stream' must be true or false.")
        request.screen(unpinned(request.body, pinned), self.fields | set(TIER_FIELDS), self.refused)
        self.check(request, model)
        request.body = merged(request.body, pinned) | {"model": model.name}
        if self.limit_field(model):
            request.limit, request.limit_is_ours, request.ceiling = output_limit(asked, request.body, model)
            request.unseen_tokens += self._tool_tokens(request) + self.unseen_tokens(request, model, stored)
        return request

    def _tool_tokens(self, request: ModelRequest) -> int:
        kinds = list(self.tools(request.body))
        for kind in filter(None, kinds):
            if self.hosted_tools.fullmatch(kind):
                raise Refusal(
                    f"The tool '{kind[:60]}' runs at the provider, where its cost has no bound. "
                    "Use a function tool instead."
                )
            if not self.client_tools.fullmatch(kind):
                request.unfamiliar[f"the tool '{kind}'"] = True
        return TOOL_PROMPT_TOKENS * bool(kinds) + BUILT_IN_TOOL_TOKENS * sum(map(bool, kinds))

    def check(self, request: ModelRequest, model: Endpoint) -> None:
        """Screen the settings within fields."""

    def tools(self, body: Json) -> Iterator[str | None]:
        """The kind of each tool in a request, or None for one that the agent defines."""
        return iter(())

    def pinned(self, params: Json) -> Json:
        """The pinned settings, spelled as this route spells them."""
        return {key: value for key, value in params.items() if key in self.fields}

    def limit_field(self, model: Endpoint) -> str:
        """The name of the output limit, where the route has output."""
        return ""

    def rename_limit(self, model: Endpoint, rejected: str) -> bool:
        """Turn to the output limit's other name, if it has one."""
        return False

    def unseen_tokens(self, request: ModelRequest, model: Endpoint, stored: Mapping[str, int]) -> int:
        """Input that takes more tokens than bytes. Raises `Refusal` where that has no bound."""
        return 0

    def most_output(self, request: ModelRequest) -> int:
        return request.limit

    def encode(self, request: ModelRequest, model: Endpoint) -> bytes:
        name = self.limit_field(model)
        return msgspec.json.encode({**request.body, name: request.limit} if name else request.body)

    # Reading a reply

    def is_answer(self, reply: Json) -> bool:
        """Whether a reply with status 200 holds what a model gave."""
        return bool(reply)

    def billed(self, reply: Json) -> Billed | None:
        """None if the reply does not say."""
        return None

    def was_cut(self, reply: Json) -> bool:
        """Whether a reply ended at its output limit."""
        return False

    def declined(self, reply: Json) -> str:
        """The provider's words, where a filter or the model declined to answer."""
        return ""

    def text(self, reply: Json) -> str:
        return ""

    def stored(self, reply: Json, usage: Usage) -> dict[str, int]:
        """The tokens behind each id under which the provider now keeps something."""
        return {}

    # For the record

    def identity(self, body: Json) -> Json:
        """A request without what differs from trial to trial and cannot change the reply."""
        return {key: value for key, value in body.items() if key not in CLIENT_LABELS}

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
    key_header: str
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

    def sign(self, key: str) -> dict[str, str]:
        return {self.key_header: f"Bearer {key}" if self.key_header == "authorization" else key}

    @abstractmethod
    def url(self, model: Endpoint, request: ModelRequest) -> str: ...

    def model_list(self, model: Endpoint) -> tuple[str, dict[str, str]] | None:
        """The address at which the provider lists its models, and the headers that it wants besides a key."""
        return None

    def headers(self, sent: Mapping[str, str], request: ModelRequest) -> dict[str, str]:
        """What the provider gets of the caller's headers."""
        return {}

    @abstractmethod
    def variables(self, root: str, token: str, model: Endpoint | None) -> dict[str, str]:
        """What leads this api's clients to the gateway at `root`."""

    @abstractmethod
    def question(self, model: Endpoint, system: str, user: str, schema: Json | None) -> tuple[Route, Json]:
        """The request of a judge or a grader, whose reply is to follow the JSON `schema`."""


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def unpinned(body: Json, params: Json) -> Json:
    """What is left of the agent's own once `params` are laid over it."""
    left = {key: value for key, value in body.items() if key not in params}
    for key in body.keys() & params.keys():
        if _merges(params[key]) and (own := unpinned(table(body[key]), params[key])):
            left[key] = own
    return left


def _merges(pinned: Any) -> bool:
    return isinstance(pinned, dict) and "type" not in pinned


def merged(body: Json, params: Json) -> Json:
    # Servers take several spellings of how hard to think, and the agent's must not outrank the pinned one.
    if not _THINKING_FIELDS.isdisjoint(params) and "messages" in body:
        body = {key: value for key, value in body.items() if key not in _THINKING_FIELDS}
    return body | {
        key: table(body.get(key)) | value if _merges(value) else value for key, value in params.items()
    }


def output_limit(asked: Json, body: Json, model: Endpoint) -> tuple[int, bool, int]:
    """The output limit to send, whether it is the gateway's choice, and its ceiling."""
    if model.pinned_limit:
        return model.pinned_limit, False, 0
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
    return limit, limit != own or own == model.default_limit, 0 if own else model.largest_limit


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


def check_choices(choices: Any, modalities: Any) -> None:
    if type(choices) is not int or not 1 <= choices <= MAX_CHOICES:
        raise Refusal(f"The number of choices must be a whole number from 1 to {MAX_CHOICES}.")
    if modalities not in (None, [], ["text"], ["TEXT"]):
        raise Refusal("Only text can be asked for, since the price of other output is unknown.")


def unbounded_input(kind: object) -> Refusal:
    return Refusal(f"The cost of '{str(kind)[:60]}' input has no bound. Send text, images or PDFs.")


def holds_messages(reply: Json) -> bool:
    """Whether a reply has the choices, the output or the content of a model."""
    if choices := tables(reply.get("choices")):
        return all(
            isinstance(each.get("message"), dict) or each.get("finish_reason") == "content_filter"
            for each in choices
        ) and not any(
            each.get("finish_reason") in ("error", "insufficient_system_resource") for each in choices
        )
    return any(isinstance(reply.get(key), list) for key in ("output", "content"))


def with_statement(counted: Billed | None, reply: Json) -> Billed | None:
    """Adds the model, the tier and the cost that a reply states. OpenRouter and xAI state the cost."""
    usage = table(reply.get("usage"))
    usd = _amount(usage.get("cost")) or _amount(usage.get("cost_in_usd_ticks")) / 1e10
    if usage.get("is_byok"):  # Then `cost` is only OpenRouter's fee.
        upstream = _amount(table(usage.get("cost_details")).get("upstream_inference_cost"))
        usd = upstream and usd + upstream
    tier = str(reply.get("service_tier") or "")
    return counted and counted._replace(usd=usd, model=str(reply.get("model") or ""), tier=tier)


def _amount(value: Any) -> float:
    return float(value) if type(value) in (int, float) and 0 < value < 1e15 else 0.0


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
