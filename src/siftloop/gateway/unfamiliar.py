"""Fields that no rule covers. The user's own agent may send any, and a child only what that one sent."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from siftloop.core.errors import Refusal
from siftloop.core.trace import Call
from siftloop.gateway.payload import Json

FREE_TEXT_AFTER = 8
"""A place where the start has sent this many texts holds a label, not a provider's option."""
_MOST_SHAPES = 10_000
_IDENTIFIER = re.compile(r"(?i)[\da-f][\da-f-]{15,}|\d{4}-\d\d-\d\dT[\d:.]+|\b1\d{9,12}(\.\d+)?\b")
"""A random id or a time."""


class StartFields:
    def __init__(self) -> None:
        self.earlier_calls: Callable[[], Iterable[Call]] = tuple
        """The start's calls in earlier sittings. They are read only if a child needs them."""
        self._sent: dict[tuple[str, str, frozenset[str]], dict[str, set[Any]]] = {}

    def add(self, model: str, fields: Json) -> None:
        for name, value in fields.items():
            leaves = dict(_leaves(value))
            if (key := (model, name, frozenset(leaves))) in self._sent or len(self._sent) < _MOST_SHAPES:
                for path, leaf in leaves.items():
                    seen = self._sent.setdefault(key, {}).setdefault(path, set())
                    seen.add(leaf)
                    if len(seen) > FREE_TEXT_AFTER and all(type(each) is float for each in seen):
                        seen &= {min(seen), max(seen)}
                    elif len(seen) > 2 * FREE_TEXT_AFTER:
                        seen.remove(leaf)

    def check(self, model: str, fields: Json) -> None:
        for name, value in fields.items():
            if not self._has(model, name, value):
                calls, self.earlier_calls = self.earlier_calls(), tuple
                for call in calls:
                    self.add(call.model, call.unfamiliar)
            if not self._has(model, name, value):
                raise Refusal(
                    f"A call sent {name[:80]} as the starting agent has not. Its cost is not known, "
                    "so a changed agent may only send it unchanged."
                )

    def _has(self, model: str, name: str, value: Any) -> bool:
        leaves = dict(_leaves(value))
        sent = self._sent.get((model, name, frozenset(leaves)))
        return sent is not None and all(_fits(leaf, sent[path]) for path, leaf in leaves.items())


def _fits(leaf: str | float, seen: set[Any]) -> bool:
    alike: list[Any] = [each for each in seen if type(each) is type(leaf)]
    if isinstance(leaf, float):
        return bool(alike) and min(alike) <= leaf <= max(alike)
    return leaf in seen or (leaf.startswith('"') and len(alike) >= FREE_TEXT_AFTER)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, str | float]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}/{key!r}")
    elif type(value) in (int, float) and abs(value) < 1e9:
        yield path, float(value)
    else:
        yield path, _IDENTIFIER.sub("#", msgspec.json.encode(value).decode())
