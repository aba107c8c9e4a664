"""Adding a stream of server-sent events up to the reply that it stands for."""

from typing import Any

from siftloop.gateway.payload import Json, parse, table, tables

_GROWING = {"content", "refusal", "reasoning", "reasoning_content", "arguments"}
_GROWING |= {"text", "thinking", "signature", "partial_json"}


class _Pieces(list[str]):
    """Text that is joined once, at the end."""


class Stream:
    """Splits the events. A protocol's subclass adds them up."""

    def __init__(self, *, hide_usage: bool = False) -> None:
        self.finished = False
        self.error: Json | None = None
        self.head: Json = {}
        self.parts: dict[str, Json] = {}
        self._hide_usage = hide_usage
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

    def add(self, event: Json) -> None:
        """Take one event, and set `finished` or `error` where it says so."""

    def done(self) -> None:
        """Take the event `[DONE]`."""

    @property
    def has_output(self) -> bool:
        """Whether the model has begun to write."""
        return bool(self.parts)

    def is_only_usage(self, event: Json) -> bool:
        return False

    def reply(self) -> Json:
        return self.head

    def joined_parts(self) -> list[Json]:
        return [_joined(part) for part in self.parts.values()]

    def _take(self, lines: list[bytes]) -> bool:
        fields = [line.partition(b":") for line in lines]
        data = b"\n".join(value.strip() for name, _, value in fields if name in (b"data", b"error"))
        if data == b"[DONE]":
            self.done()
            return not self.error
        try:
            event = parse(data)
        except ValueError:
            return not self.error
        if event.get("error") or event.get("type") == "error" or fields[0][0] == b"error":
            self.error = event
        else:
            self.add(event)
        # A caller that did not ask for usage may not expect an event with nothing else.
        return not (self.error or (self._hide_usage and self.is_only_usage(event)))


def grow(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if key in _GROWING and isinstance(value, str):
            if not isinstance(whole.get(key), _Pieces):
                whole[key] = _Pieces()
            whole[key].append(value)
        elif key == "tool_calls":
            calls = whole.setdefault(key, {})
            for call in tables(value):
                grow(calls.setdefault(str(call.pop("index", len(calls))), {}), call)
        elif isinstance(value, dict):
            whole[key] = table(whole.get(key))
            grow(whole[key], value)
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
