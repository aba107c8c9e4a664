"""The graders that compare an answer with the expected one."""

import json
import re
import sys
import unicodedata
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from siftloop.core.errors import GradingError
from siftloop.tasks.table.answers import printed_json
from siftloop.tasks.table.numbers import expected_number, last_number

REGEX_TIMEOUT_S = 10
_IN_WORD = "[A-Za-z0-9\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f\u0386-\u052f\u1e00-\u1fff]"
"""Digits, and the Latin, Greek and Cyrillic letters. Scripts without spaces show no word's end."""
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\u200b\ufeff")
_SEARCH = "import json,re,sys; print(bool(re.search(*json.load(sys.stdin))))"


def tidy(text: str) -> str:
    """Less what nobody can see: outer space, the kinds of space and line end, and how accents are encoded."""
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").translate(_INVISIBLE).strip())


def problem_with(grader: str, expected: str) -> str | None:
    """Why this grader cannot use this expected answer."""
    try:
        if grader == "regex":
            re.compile(tidy(expected))
        elif grader == "json":
            json.loads(tidy(expected))
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        return f"is not {'valid JSON' if grader == 'json' else 'a regular expression'} ({error}). Mend it."
    if grader == "number" and expected_number(tidy(expected)) is None:
        return "is not a plain number. Write it like -1234.5, with a point and no unit or thousands mark."
    return None


def accepts_nothing(grader: str, expected: str) -> bool:
    """Whether an empty answer would pass."""
    return bool(re.search(tidy(expected), "")) if grader == "regex" else not tidy(expected)


async def matches(grader: str, answer: str, expected: str, tolerance: float | None) -> bool:
    answer, expected = tidy(answer), tidy(expected)
    match grader:
        case "contains":
            return bool(re.search(_whole(expected), answer))
        case "number":
            wanted, allowed = expected_number(expected), Fraction(str(tolerance or 0))
            return wanted is not None and any(abs(each - wanted) <= allowed for each in last_number(answer))
        case "json":
            return _json_matches(answer, json.loads(expected))
        case "regex":
            return await search(expected, answer)
        case _:
            return answer == expected


def labels_in(answer: str, labels: Sequence[str]) -> list[str]:
    """Those in the last line that has any. "not spam" does not also name "spam"."""
    longest_first = sorted(labels, key=len, reverse=True)
    pattern, answer = re.compile("|".join(map(_whole, longest_first))), tidy(answer)
    found = [(answer.count("\n", 0, each.start()), each[0]) for each in list(pattern.finditer(answer))[-200:]]
    return list(dict.fromkeys(label for line, label in found if line == found[-1][0]))


def number_label(text: str) -> str:
    """One spelling for equal numbers."""
    return "".join(f"{float(each):.15g}" for each in last_number(text)[:1] if abs(each) < 1e300)


def _whole(expected: str) -> str:
    """Not inside a longer word or number: 42, 4.5 and -4 do not contain 4, nor "incorrect" "correct"."""
    before = f"(?<!{_IN_WORD})" if re.match(_IN_WORD, expected) else ""
    after = f"(?!{_IN_WORD})" if re.match(_IN_WORD, expected[-1:]) else ""
    if expected[:1].isdigit():
        before += r"(?<!\d\.)(?<!(?<![\w)])[-\N{MINUS SIGN}])(?!(?<=\d,)\d{3}(?!\d))"
    if expected[-1:].isdigit():
        after += r"(?!\.\d*[1-9]|,\d{3}(?!\d))"
    return before + re.escape(expected) + after


def _json_matches(answer: str, expected: Any) -> bool:
    try:
        return same_json(json.loads(answer), expected)
    except (ValueError, RecursionError):
        return next((same_json(value, expected) for value in printed_json(answer)), False)


def same_json(one: Any, other: Any) -> bool:
    """As JSON has it: 1 equals 1.0, but not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


async def search(pattern: str, answer: str) -> bool:
    """In a process of its own, since a pattern can backtrack for ever and nothing interrupts `re`."""
    from siftloop.sandbox import process

    done = await process.run(
        [sys.executable, "-I", "-S", "-c", _SEARCH],
        stdin=json.dumps([pattern, answer]).encode(),
        timeout_s=REGEX_TIMEOUT_S,
    )
    if not done.ok:
        raise GradingError(f"The regular expression gave no result: {process.complaint(done)}. Simplify it.")
    return done.stdout.strip() == b"True"
