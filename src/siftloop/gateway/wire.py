"""Reading JSON that nobody vouches for, and the providers' ways to state usage and text."""

import re
from typing import Any

import msgspec

from siftloop.core.trace import Usage

Json = dict[str, Any]
CHAT, RESPONSES, MESSAGES = "chat/completions", "responses", "messages"
EMBEDDINGS, COUNT_TOKENS = "embeddings", "messages/count_tokens"
MAX_BODY_BYTES = 32 << 20
MAX_DEPTH = 64
_HALF_CHARACTER = re.compile(rb"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")
"""A lone surrogate's escape. The group holds what only looks like one."""


def parse(data: bytes | str) -> Json:
    """A JSON object of bounded depth, or `ValueError`."""
    try:
        value = _decode(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    if not isinstance(value, dict):
        raise ValueError("not a JSON object")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            for child in (node.values() if type(node) is dict else node)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return value
    raise ValueError(f"nested more than {MAX_DEPTH} deep")


def _decode(data: bytes | str) -> Any:
    try:
        return msgspec.json.decode(data)
    except msgspec.DecodeError:
        # Text that was cut inside an emoji is valid JSON, which msgspec refuses.
        raw = data.encode() if isinstance(data, str) else data
        return msgspec.json.decode(_HALF_CHARACTER.sub(lambda found: found[1] or rb"\ufffd", raw))


def table(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def error_body(message: str, kind: str = "invalid_request_error") -> Json:
    """An error in a shape that both providers' SDKs read."""
    return {"type": "error", "error": {"type": kind, "message": f"siftloop: {message}"}}


def error_message(reply: Any) -> str:
    error = table(reply).get("error") or reply
    return str(table(error).get("message") or error)[:500]


def usage_of(route: str, reply: Json) -> tuple[Usage, int] | None:
    """The tokens billed, and how many of the cache writes are long-lived. None if the reply does not say."""
    usage = table(reply.get("usage"))
    read = table(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    written = table(usage.get("completion_tokens_details") or usage.get("output_tokens_details"))
    total_in = _count(usage, "prompt_tokens", "input_tokens")
    cache_read = _count(read, "cached_tokens") or _count(
        usage, "cache_read_input_tokens", "prompt_cache_hit_tokens"
    )
    cache_write = _count(read, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens")
    if route == MESSAGES:
        total_in += cache_read + cache_write
    # Some servers count reasoning in the total only.
    output = max(
        _count(usage, "completion_tokens", "output_tokens"), _count(usage, "total_tokens") - total_in
    )
    if not total_in and not output:
        return None
    cache_write = min(cache_write, total_in)
    cache_read = min(cache_read, total_in - cache_write)
    reasoning = min(_count(written, "reasoning_tokens", "thinking_tokens"), output)
    lifetimes = table(usage.get("cache_creation") or read.get("cache_write_tokens_details"))
    long_writes = sum(_count(lifetimes, key) for key in lifetimes if re.search(r"\dh(_|$)", key))
    return Usage(total_in, cache_read, cache_write, output, reasoning), min(long_writes, cache_write)


def _count(counts: Json, *keys: str) -> int:
    found = (counts.get(key) for key in keys)
    return next((int(n) for n in found if isinstance(n, int | float) and 0 < n < 1e12), 0)


def was_cut(reply: Json) -> bool:
    """Whether a reply ended at its output limit."""
    return (
        reply.get("stop_reason") == "max_tokens"
        or table(reply.get("incomplete_details")).get("reason") == "max_output_tokens"
        or any(choice.get("finish_reason") == "length" for choice in tables(reply.get("choices")))
    )


def answer_of(reply: Json) -> tuple[str, str]:
    """A chat or messages reply's text without its thinking, or else why there is none."""
    choices = tables(reply.get("choices"))
    content = (table(choices[0].get("message")) if choices else reply).get("content")
    if not isinstance(content, str):
        content = "".join(str(part.get("text", "")) for part in tables(content) if part.get("type") == "text")
    # A chat template may have opened the tag, so a closing one alone also ends the thinking.
    text = re.split(r"</think(?:ing)?>", content)[-1].strip()
    if re.search(r"<think(?:ing)?>", text):
        return "", "The reply stopped inside an unclosed think tag."
    return text, "" if text else "The reply had no content."
