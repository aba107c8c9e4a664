"""Reading JSON that nobody vouches for."""

import re
from typing import Any

import msgspec

Json = dict[str, Any]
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


def error_body(message: str, status: int) -> Json:
    """An error in a shape that every provider's SDK reads."""
    error = {"type": "invalid_request_error", "code": status, "message": f"siftloop: {message}"}
    return {"type": "error", "error": error}


def error_in(reply: Any) -> Any:
    """Most servers put it under `error`, and some send it bare."""
    return table(reply).get("error") or reply


def error_message(reply: Any) -> str:
    error = error_in(reply)
    return str(table(error).get("message") or error)[:500]


def decimal(text: str) -> float | None:
    """A plain number of zero or more, such as 0.25."""
    return float(text) if text.replace(".", "", 1).isdecimal() else None
