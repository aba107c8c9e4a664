"""Printing. What an agent, a model or a task wrote must not be able to steer the terminal."""

import json
import re
import sys
from contextlib import suppress
from functools import cache

import msgspec

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    print(plain(text))


def note(text: str) -> None:
    """Progress and warnings go to standard error. A closed terminal must not end a paid run."""
    with suppress(OSError):
        print(plain(text), file=sys.stderr, flush=True)


@cache
def warn(text: str) -> None:
    """Once, however many times it comes up."""
    note(f"Warning: {text}")


def complain(text: str) -> None:
    note(f"siftloop: {text}")


def say_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value, enc_hook=str)))
