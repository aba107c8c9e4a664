"""Turning an agent's request into the one that is sent, and bounding the tokens that it can be billed for.

Providers keep adding fields that cost money, so everything here is a list of what is allowed.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from siftloop.core.errors import Refusal
from siftloop.gateway.models import LIMIT_FIELDS, MAX_OUTPUT_TOKENS, TIER_FIELDS, Model
from siftloop.gateway.wire import (
    CHAT,
    COUNT_TOKENS,
    EMBEDDINGS,
    MESSAGES,
    RESPONSES,
    Json,
    table,
    tables,
)

MAX_CHOICES = 128
TEMPLATE_TOKENS = 256
"""What a chat template adds to the prompt. A message's own markers are fewer than its bytes of JSON."""
TOOL_PROMPT_TOKENS = 1024
BUILT_IN_TOOL_TOKENS = 8192
IMAGE_TOKENS = 50_000

_COMMON = "model stream temperature top_p tools tool_choice metadata"
_OPENAI = f"""{_COMMON} user store stream_options parallel_tool_calls top_logprobs safety_identifier reasoning
    prompt_cache_key prompt_cache_retention prompt_cache_options"""
_ANTHROPIC = f"""{_COMMON} messages system top_k stop_sequences thinking cache_control output_config
    output_format context_management"""
_COMPATIBLE_SERVERS = """top_k min_p typical_p repetition_penalty repeat_penalty grammar json_schema
    guided_json guided_regex guided_choice structured_outputs chat_template_kwargs cache_prompt thinking think
    enable_thinking include_reasoning keep_alive options usage"""
_FIELDS = {
    route: frozenset(names.split())
    for route, names in {
        CHAT: f"""{_OPENAI} {_COMPATIBLE_SERVERS} messages n stop seed logprobs logit_bias frequency_penalty
            presence_penalty response_format functions function_call reasoning_effort verbosity modalities
            prediction""",
        RESPONSES: f"{_OPENAI} input instructions include text truncation previous_response_id",
        MESSAGES: _ANTHROPIC,
        COUNT_TOKENS: _ANTHROPIC,
        EMBEDDINGS: "model input dimensions encoding_format user input_type",
    }.items()
}
_REASONING_FIELDS = {"effort", "summary", "generate_summary", "context", "max_tokens", "exclude", "enabled"}
_OWN_TOOLS = (None, "function", "custom")
_BUILT_IN_TOOLS = re.compile(r"(bash|text_editor|memory|computer)_\d+|local_shell|apply_patch")
"""Defined by the provider but run by the agent, so they cost only the tokens of their definition."""
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_PLAIN_PARTS = re.compile(
    r"(input_|output_|summary_|reasoning_)?text|refusal|message|reasoning|(redacted_)?thinking|search_result"
    r"|tool_(use|result)|(function|custom_tool|local_shell|apply_patch)_call(_output)?"
)
_NESTED_IN_RESPONSES = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}


@dataclass(slots=True)
class Order:
    """A request as it will be sent, less its output limit."""

    route: str
    body: Json
    limit: int
    limit_is_ours: bool
    unseen_tokens: int = 0
    """What may be billed as input beyond one token for each byte."""
    limit_renamed: bool = False

    def encode(self, limit_field: str) -> bytes:
        field = {CHAT: limit_field, RESPONSES: "max_output_tokens", MESSAGES: "max_tokens"}.get(self.route)
        return msgspec.json.encode({**self.body, field: self.limit} if field else self.body)

    def most_tokens(self, data: bytes) -> tuple[int, int]:
        """The most input and output that `data`, this order's encoding, can be billed for."""
        if self.route == COUNT_TOKENS:
            return 0, 0
        # The parts of a prediction that the model rejects are billed as output, beyond the limit.
        predicted = len(msgspec.json.encode(self.body["prediction"])) if "prediction" in self.body else 0
        return len(data) + self.unseen_tokens, (self.limit + predicted) * self.body.get("n", 1)


def order_for(route: str, asked: Json, model: Model, stored: Mapping[str, int]) -> Order:
    """`stored` has the tokens behind each id that the provider has given to this job."""
    body = {
        key: value
        for key, value in asked.items()
        if value is not None and key not in LIMIT_FIELDS and key not in TIER_FIELDS
    }
    unknown = [
        key for key, value in body.items() if key not in _FIELDS[route] and value not in (False, [], {})
    ]
    unknown += [
        f"reasoning.{key}"
        for key, value in table(body.get("reasoning")).items()
        if key not in _REASONING_FIELDS
        and key not in table(model.params.get("reasoning"))
        and value not in (None, "standard")
    ]
    if unpinned := [key for key in unknown if key not in model.params]:
        raise Refusal(
            f"A call set '{unpinned[0][:60]}', which could change its model or its price. "
            f"To allow it, pin its value in {model.setting}.params."
        )
    body = {key: value for key, value in body.items() if key in _FIELDS[route]}
    _check_settings(body)
    _check_tools(body.get("tools"))
    body = _merged(body, _params_for(route, model.params)) | {"model": model.name}
    if route in (EMBEDDINGS, COUNT_TOKENS):
        if not model.tariff.free and any(tables(body.get("input"))):
            raise Refusal("Only text and tokens can be embedded, since the cost of anything else is unknown.")
        return Order(route, body, 0, False, TEMPLATE_TOKENS)
    if route == CHAT and body.get("stream"):
        body["stream_options"] = table(body.get("stream_options")) | {"include_usage": True}
    limit, ours = _limit(asked, body, model)
    return Order(route, body, limit, ours, _unseen_tokens(body, model, stored))


def _check_settings(body: Json) -> None:
    choices = body.get("n", 1)
    if type(choices) is not int or not 1 <= choices <= MAX_CHOICES:
        raise Refusal(f"'n' must be a whole number from 1 to {MAX_CHOICES}.")
    if not isinstance(body.get("stream", False), bool):
        raise Refusal("'stream' must be true or false.")
    if body.get("modalities", ["text"]) != ["text"]:
        raise Refusal("Only text can be asked for, since the price of other output is unknown.")
    edits = tables(table(body.get("context_management")).get("edits"))
    if not all(str(edit.get("type")).startswith("clear_") for edit in edits):
        raise Refusal("Compaction by the provider is refused, since it is billed beyond the output limit.")


def _check_tools(tools: Any) -> None:
    for tool in tables(tools):
        kind = tool.get("type")
        if kind == "namespace":
            _check_tools(tool.get("tools"))
        elif kind not in _OWN_TOOLS and not _BUILT_IN_TOOLS.fullmatch(str(kind)):
            raise Refusal(
                f"The tool '{str(kind)[:60]}' runs at the provider, where its cost has no bound. "
                "Use a function tool instead."
            )


def _params_for(route: str, params: Json) -> Json:
    """The pinned settings, spelled as this route spells them."""
    if route in (EMBEDDINGS, COUNT_TOKENS):
        return {key: value for key, value in params.items() if key in _FIELDS[route]}
    params = dict(params)
    for flat, (outer, inner) in _NESTED_IN_RESPONSES.items():
        if route == RESPONSES and flat in params:
            params[outer] = table(params.get(outer)) | {inner: params.pop(flat)}
    return params


def _merged(body: Json, params: Json) -> Json:
    # Servers take several spellings of how hard to think, and the agent's must not outrank the pinned one.
    spellings = {"reasoning", "reasoning_effort", "thinking", "think", "enable_thinking"}
    if not spellings.isdisjoint(params) and "messages" in body:
        body = {key: value for key, value in body.items() if key not in spellings}
    return body | {
        key: table(body.get(key)) | value if isinstance(value, dict) and "type" not in value else value
        for key, value in params.items()
    }


def _limit(asked: Json, body: Json, model: Model) -> tuple[int, bool]:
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


def _unseen_tokens(body: Json, model: Model, stored: Mapping[str, int]) -> int:
    tools = tables(body.get("tools"))
    tokens = TEMPLATE_TOKENS + BUILT_IN_TOOL_TOKENS * sum(
        tool.get("type") not in _OWN_TOOLS for tool in tools
    )
    if tools or not body.keys().isdisjoint(("functions", "output_config", "output_format")):
        tokens += TOOL_PROMPT_TOKENS
    references = [body["previous_response_id"]] if "previous_response_id" in body else []
    for part in _parts([body.get("system"), body.get("messages"), body.get("input")]):
        kind = part.get("type")
        if kind in _IMAGES:
            tokens += IMAGE_TOKENS - _inline_bytes(part)
        elif _is_reference(part):
            references.append(part.get("id"))
        elif not model.tariff.free and not _is_plain(part):
            raise Refusal(
                f"The cost of '{str(kind or 'audio')[:60]}' input has no bound. Send text or images."
            )
        elif kind == "reasoning":
            tokens += stored.get(str(part.get("id")), 0)
    if any(str(reference) not in stored for reference in references):
        raise Refusal("A call referred to a stored response that this job did not make. Send its content.")
    return tokens + sum(stored[str(reference)] for reference in references)


def _parts(content: Any) -> Iterator[Json]:
    """Every message, and every part of one."""
    if isinstance(content, list):
        for item in content:
            yield from _parts(item)
    elif isinstance(content, dict):
        yield content
        for key in ("content", "output"):
            if isinstance(content.get(key), list | dict):
                yield from _parts(content[key])


def _is_reference(part: Json) -> bool:
    if part.get("type") == "reasoning":
        return "id" in part and not (part.get("encrypted_content") or part.get("content"))
    return part.get("type") == "item_reference" or ("id" in part and not (part.get("type") or "role" in part))


def _is_plain(part: Json) -> bool:
    if part.get("type") == "document":
        return table(part.get("source")).get("type") == "text"
    return bool(_PLAIN_PARTS.fullmatch(str(part.get("type") or "message"))) and not part.get("audio")


def _inline_bytes(image: Json) -> int:
    """The length of an image's base64, which is not billed as text."""
    url = image.get("image_url")
    data = table(url).get("url") or url or table(image.get("source")).get("data")
    return len(data) if isinstance(data, str) else 0
