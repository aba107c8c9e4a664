"""Finding JSON objects in text that a model wrote."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

_OPENING = re.compile(r'\{\s*["}]')
_MOST_OPENINGS = 2000


def objects_in(
    text: str, is_wanted: Callable[[dict[str, Any]], bool] = lambda _: True, strict: bool = False
) -> Iterator[tuple[dict[str, Any], slice]]:
    """The outermost wanted ones, with their places. Unless `strict`, a string may hold a raw line break."""
    decoder, end = json.JSONDecoder(strict=strict), 0
    for opening in islice(_OPENING.finditer(text), _MOST_OPENINGS):
        if opening.start() < end:
            continue
        try:
            found, stop = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            continue
        if is_wanted(found):
            yield found, slice(opening.start(), end := stop)
