"""What a provider's token count for a conversation so far says about the next call."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from siftloop.core.trace import Usage
from siftloop.gateway.payload import Json, tables
from siftloop.gateway.protocols.base import CLIENT_LABELS, TEMPLATE_TOKENS, ModelRequest

_NOT_PROMPT = CLIENT_LABELS | {"stream", "stream_options", "temperature"}
_SMALLEST_WINDOW = 1500
"""Ollama's smallest context is 2,048 tokens, and it cuts a prompt to somewhat less."""


class _Counted(NamedTuple):
    tokens: int
    size: int
    messages: int


class Prompt(NamedTuple):
    request: ModelRequest
    digest: bytes
    size: int
    """The bytes of its messages, and what they may be billed for beyond a token a byte."""
    messages: list[Any]
    earlier: _Counted | None
    """The longest prompt that this one continues unchanged."""

    def most_usage(self, sent_bytes: int) -> Usage:
        return Usage(input=self._most_input(sent_bytes), output=self.request.route.most_output(self.request))

    def _most_input(self, sent_bytes: int) -> int:
        by_bytes = sent_bytes + self.request.unseen_tokens
        if not self.earlier:
            return by_bytes
        # A tool that is loaded on demand was not counted so far.
        deferred = [tool for tool in tables(self.request.body.get("tools")) if _is_deferred(tool)]
        added = self.size - self.earlier.size + len(msgspec.json.encode(deferred))
        return min(by_bytes, self.earlier.tokens + added + TEMPLATE_TOKENS)


class TokenCounts:
    """Of one job's prompts."""

    def __init__(self) -> None:
        self._counted: dict[bytes, _Counted] = {}

    def prompt(self, request: ModelRequest) -> Prompt:
        key = request.route.conversation_key(request.body)
        messages = request.body[key] if key else []
        head = {
            name: value for name, value in request.body.items() if name != key and name not in _NOT_PROMPT
        }
        running, size, earlier = hashlib.sha256(msgspec.json.encode(head)), request.unseen_tokens, None
        for message in messages:
            running.update(data := msgspec.json.encode(_unmarked(message)))
            size += len(data)
            earlier = self._counted.get(running.digest(), earlier)
        return Prompt(request, running.digest(), size, messages, earlier)

    def add(self, prompt: Prompt, tokens: int) -> None:
        if tokens:
            self._counted[prompt.digest] = _Counted(tokens, prompt.size, len(prompt.messages))


def _is_deferred(tool: Json) -> bool:
    return bool(tool.get("defer_loading") or tool.get("type") == "namespace")


def _unmarked(message: Any) -> Any:
    """Without the cache marks, which a client moves to the newest message with each call."""
    if not isinstance(message, dict) or not isinstance(content := message.get("content"), list):
        return message
    parts = [
        {key: value for key, value in part.items() if key != "cache_control"}
        if isinstance(part, dict)
        else part
        for part in content
    ]
    is_text = len(parts) == 1 and isinstance(parts[0], dict) and parts[0].keys() == {"type", "text"}
    return message | {"content": parts[0]["text"] if is_text else parts}


def was_shortened(prompt: Prompt, tokens: int, full_windows: dict[int, int], window: int | None) -> bool:
    """Whether a server that counted `tokens` must have left out a part of the prompt.

    `full_windows` has the size of a text for each count that was seen at the brim of a usual context.
    """
    text = " ".join(_texts(prompt.messages))
    if window and len(text) <= 3 * window:
        return False
    if tokens >= _SMALLEST_WINDOW:
        if tokens < _fewest_tokens(text):
            return True
        is_brim = not (tokens & (tokens - 1) and tokens & (tokens + 1)) and len(text) > 3 * tokens
        if is_brim and abs(len(text) / full_windows.setdefault(tokens, len(text)) - 1) > 0.1:
            return True
    if not (earlier := prompt.earlier) or earlier.tokens < _SMALLEST_WINDOW or tokens == earlier.tokens:
        return False
    old, new = prompt.messages[: earlier.messages], prompt.messages[earlier.messages :]
    # A chat template drops the thinking of earlier turns.
    dropped = len(msgspec.json.encode([each for each in tables(old) if _has_thinking(each)])) // 2
    return tokens < earlier.tokens - dropped + _fewest_tokens(" ".join(_texts(new))) - 32


def _has_thinking(message: Json) -> bool:
    return any("reasoning" in key for key in message) or bool(
        re.search("think|reasoning", f"{message.get('type')} {message.get('content')}")
        and message.get("role") not in ("system", "user", "tool")
    )


def _fewest_tokens(text: str) -> int:
    """No tokenizer in use joins two words."""
    return min(len(re.findall(r"[^\W_]+", text)), len(text) // 6)


def _texts(content: Any) -> Iterator[str]:
    if isinstance(content, str):
        yield content.rpartition("</think>")[2]
    elif isinstance(content, list):
        for item in content:
            yield from _texts(item)
    elif isinstance(content, dict) and content.get("type") != "reasoning":
        yield from _texts([content.get(key) for key in ("content", "text", "output")])
