"""Printing. What an agent, a model or a task wrote must not be able to steer the terminal."""

import io
import json
import logging
import os
import re
import sys
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TextIO

import msgspec

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str = "") -> None:
    """Unwrapped. A reader that leaves early, as `head` does, must not change the exit status."""
    try:
        print(plain(text), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(*lines: str) -> None:
    """Sentences, wrapped on a terminal. Indented lines are commands to copy, and stay whole."""
    say(_wrapped("\n".join(lines), sys.stdout))


def tell_rows(rows: Mapping[str, str], indent: str = "") -> None:
    width = max(map(len, rows), default=0)
    for name, text in rows.items():
        say(_fill(plain(text), sys.stdout, f"{indent}{name:<{width}}  "))


def note(text: str) -> None:
    """Progress and warnings go to standard error. A closed terminal must not end a paid run."""
    with suppress(OSError):
        print(_wrapped(text, sys.stderr), file=sys.stderr, flush=True)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


_NOTES = _Notes()


def set_up_output() -> None:
    """What the terminal's encoding lacks is spelt out, and the library's slow steps are shown."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    (logger := logging.getLogger("siftloop.progress")).addHandler(_NOTES)
    logger.setLevel(logging.INFO)


@cache
def warn(text: str) -> None:
    """Once, however many times it comes up."""
    note(f"Warning: {text}")


def complain(text: str) -> None:
    note(f"siftloop: {text}")


def short_path(path: Path) -> str:
    """From the current folder or in full, whichever is shorter."""
    return min(os.path.relpath(path), str(path), key=len)


def say_json(value: object) -> None:
    say(json.dumps(msgspec.to_builtins(value, enc_hook=str)))


def _wrapped(text: str, stream: TextIO) -> str:
    return "\n".join(line if line[:1].isspace() else _fill(line, stream) for line in plain(text).split("\n"))


def _fill(line: str, stream: TextIO, label: str = "") -> str:
    """Broken between words on a terminal. Anywhere else it stays one line, for grep."""
    columns = 0
    with suppress(OSError, ValueError):
        columns = os.get_terminal_size(stream.fileno()).columns
    if len(label + line) <= columns or columns <= len(label):
        return label + line
    parts = textwrap.wrap(line, columns - len(label), break_long_words=False, break_on_hyphens=False)
    return label + f"\n{' ' * len(label)}".join(parts)
