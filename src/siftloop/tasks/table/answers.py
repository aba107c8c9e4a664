"""Finding the answer in what a program printed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from siftloop.core.errors import InputError

_STEP = re.compile(r"""\.([^.\[\]*]+)|\[(-?\d+)\]|\["([^"]*)"\]|\['([^']*)'\]""")
_LAST_VALUES = 1000

Steps = list[str | int]


def parse_path(path: str) -> Steps:
    if not re.fullmatch(rf"\$(?:{_STEP.pattern})*", path):
        raise InputError(
            f"tasks.answer: {path!r} is not a path into JSON. Write one like $.category or $.items[0].name."
        )
    steps = _STEP.findall(path)
    return [int(index) if index else name + double + single for name, index, double, single in steps]


def printed_json(text: str) -> Iterator[Any]:
    """The objects and arrays that fill whole lines, last first. They may be indented over several."""
    return (value for value, _ in _scan(text.strip()))


def final_object(text: str) -> dict[str, Any]:
    """The JSON object that the text ends with, or an empty one."""
    value, end = next(_scan(text := text.strip()), (None, 0))
    return value if isinstance(value, dict) and end == len(text) else {}


def _scan(text: str) -> Iterator[tuple[Any, int]]:
    decoder, line_end = json.JSONDecoder(), re.compile(r"[ \t\r]*(\n|\Z)")
    starts = [match.start() for match in re.finditer(r'^(?:\{\s*["}]|\[(?![A-Z]))', text, re.MULTILINE)]
    for start in reversed(starts[-_LAST_VALUES:]):
        with suppress(ValueError, RecursionError):
            value, end = decoder.raw_decode(text, start)
            if line_end.match(text, end):
                yield value, end


def pick(text: str, steps: Steps) -> Any:
    """This field of the last JSON line that has it, or raise `LookupError`."""
    for value in printed_json(text):
        with suppress(LookupError):
            for step in steps:
                if not isinstance(value, list if isinstance(step, int) else dict):
                    raise LookupError(step)
                value = value[step]  # type: ignore[index]
            return value
    raise LookupError(steps)


def metrics_in(result: dict[str, Any], but: str) -> dict[str, float]:
    """A grader's numbers by name, from the top of its result or from under `metrics`. True counts as 1."""
    inner = result["metrics"] if isinstance(result.get("metrics"), dict) else {}
    numbers = {name: value for name, value in (inner | result).items() if isinstance(value, int | float)}
    return {as_text(name): float(n) for name, n in numbers.items() if name != but and abs(n) < 1e300}


def as_text(value: Any, quoted: bool = False) -> str:
    text = value if isinstance(value, str) and not quoted else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="replace").decode()  # JSON can spell half a surrogate pair.
