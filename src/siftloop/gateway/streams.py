"""Adding a stream of server-sent events up to the reply that it stands for."""

from typing import Any

from siftloop.gateway.wire import CHAT, MESSAGES, Json, parse, table, tables

_GROWING = {"content", "refusal", "reasoning", "reasoning_content", "arguments"}
_GROWING |= {"text", "thinking", "signature", "partial_json"}


class _Pieces(list[str]):
    """Text that is joined once, at the end."""


class Stream:
    def __init__(self, route: str, *, hide_usage: bool = False) -> None:
        self.finished = False
        self.error: Json | None = None
        self._route = route
        self._hide_usage = hide_usage
        self._head: Json = {}
        self._parts: dict[str, Json] = {}
        self._line = bytearray()
        self._event: list[bytes] = []

    def feed(self, data: bytes) -> bytes:
        """Take bytes as they come, and give back the whole events that the caller should see."""
        self._line += data
        if b"\n" not in data:
            return b""
        *lines, rest = bytes(self._line).split(b"\n")
        self._line = bytearray(rest)
        shown = []
        for line in lines:
            if line := line.removesuffix(b"\r"):
                self._event.append(line)
            elif self._event:
                event, self._event = self._event, []
                if self._take(event):
                    shown.append(b"\n".join(event) + b"\n\n")
        return b"".join(shown)

    def reply(self) -> Json:
        parts = [_joined(part) for part in self._parts.values()]
        if self._route == CHAT:
            return {**self._head, "object": "chat.completion", "choices": parts}
        if self._route == MESSAGES:
            return {**self._head, "content": [_with_input(block) for block in parts]}
        return self._head

    def _take(self, lines: list[bytes]) -> bool:
        fields = [line.partition(b":") for line in lines]
        data = b"\n".join(value.strip() for name, _, value in fields if name in (b"data", b"error"))
        if data == b"[DONE]":
            self.finished |= self._route == CHAT
            return not self.error
        try:
            event = parse(data)
        except ValueError:
            return not self.error
        if event.get("type") == "response.failed":
            self.error = table(event.get("response"))
        elif event.get("error") or event.get("type") == "error" or fields[0][0] == b"error":
            self.error = event
        elif self._route == CHAT:
            self._chat(event)
            # A caller that did not ask for usage may not expect a chunk without choices.
            if self._hide_usage and event.get("usage") and not event.get("choices"):
                return False
        elif self._route == MESSAGES:
            self._messages(event)
        elif "response" in event:
            self._head = table(event["response"])
            self.finished = event.get("type") in ("response.completed", "response.incomplete")
        return not self.error

    def _chat(self, event: Json) -> None:
        self._head.update({key: value for key, value in event.items() if value})
        for choice in tables(event.get("choices")):
            whole = self._parts.setdefault(str(choice.get("index", 0)), {"message": {}})
            _grow(whole["message"], table(choice.get("delta")))
            if reason := choice.get("finish_reason"):
                whole["finish_reason"], self.finished = reason, True

    def _messages(self, event: Json) -> None:
        kind, delta = event.get("type"), table(event.get("delta"))
        if kind == "message_start":
            self._head = table(event.get("message"))
        elif kind in ("content_block_start", "content_block_delta"):
            delta.pop("type", None)
            _grow(
                self._parts.setdefault(str(event.get("index")), {}), table(event.get("content_block")) | delta
            )
        elif kind == "message_delta":
            counts = {key: value for key, value in table(event.get("usage")).items() if value}
            self._head |= delta | {"usage": table(self._head.get("usage")) | counts}
        elif kind == "message_stop":
            self.finished = True


def _grow(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key in _GROWING and isinstance(value, str):
            if not isinstance(whole.get(key), _Pieces):
                whole[key] = _Pieces()
            whole[key].append(value)
        elif key == "tool_calls":
            calls = whole.setdefault(key, {})
            for call in tables(value):
                _grow(calls.setdefault(str(call.pop("index", len(calls))), {}), call)
        elif isinstance(value, dict):
            whole[key] = table(whole.get(key))
            _grow(whole[key], value)
        elif value:
            whole[key] = value


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if not isinstance(value, dict):
        return value
    return {
        key: [_joined(call) for call in item.values()] if key == "tool_calls" else _joined(item)
        for key, item in value.items()
    }


def _with_input(block: Json) -> Json:
    if text := str(block.pop("partial_json", "")):
        try:
            block["input"] = parse(text)
        except ValueError:
            block["input"] = text
    return block
