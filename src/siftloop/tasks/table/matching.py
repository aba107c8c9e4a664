"""The graders that compare an answer with the expected one."""

import json
import re
import sys
import unicodedata
from decimal import Decimal
from typing import Any

from siftloop.core.errors import GradingError
from siftloop.tasks.table.answers import printed_json

REGEX_TIMEOUT_S = 10
_EXPONENT = r"(?:[eE][-+]?\d{1,3})?"
_PLAIN_NUMBER = re.compile(rf"[-+]?(?:\d+\.?\d*|\.\d+){_EXPONENT}", re.ASCII)
_NUMBER_IN_TEXT = re.compile(
    rf"(?:(?<![\w)])[-+]\$?)?(?:\d+(?:[.,]\d+)*|(?<![\w.])\.\d+){_EXPONENT}", re.ASCII
)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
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
    if grader == "number" and not _PLAIN_NUMBER.fullmatch(_plain(expected)):
        return "is not a plain number. Write it like -1234.5, with a point and no unit or thousands mark."
    return None


def accepts_nothing(grader: str, expected: str) -> bool:
    """Whether an empty answer would pass."""
    return bool(re.search(tidy(expected), "")) if grader == "regex" else not tidy(expected)


async def matches(grader: str, answer: str, expected: str, tolerance: float | None) -> bool:
    answer, expected = tidy(answer), tidy(expected)
    match grader:
        case "contains":
            return _contains(answer, expected)
        case "number":
            number = _last_number(answer)
            allowed = Decimal(str(tolerance or 0))
            return number is not None and abs(number - Decimal(_plain(expected))) <= allowed
        case "json":
            return _json_matches(answer, json.loads(expected))
        case "regex":
            return await _search(expected, answer)
        case _:
            return answer == expected


def _contains(answer: str, expected: str) -> bool:
    """Not inside a longer word or number: 42, 4.5 and -4 do not contain 4, nor "incorrect" "correct"."""
    before = f"(?<!{_IN_WORD})" if re.match(_IN_WORD, expected) else ""
    after = f"(?!{_IN_WORD})" if re.match(_IN_WORD, expected[-1:]) else ""
    if expected[:1].isdigit():
        before += r"(?<!\d\.)(?<!(?<![\w)])[-\N{MINUS SIGN}])(?!(?<=\d,)\d{3}(?!\d))"
    if expected[-1:].isdigit():
        after += r"(?!\.\d*[1-9]|,\d{3}(?!\d))"
    return bool(re.search(before + re.escape(expected) + after, answer))


def _minus(text: str) -> str:
    return text.strip().replace("\N{MINUS SIGN}", "-")


def _plain(expected: str) -> str:
    """1,234.5 can be read in one way only. 1,234 can be read in two, so it keeps its comma and is refused."""
    text = _minus(tidy(expected))
    return text.replace(",", "") if _THOUSANDS.fullmatch(text) and len(text.split(",")[-1]) > 3 else text


def _last_number(text: str) -> Decimal | None:
    numbers = _NUMBER_IN_TEXT.findall(_minus(text))
    last = numbers[-1].replace("$", "") if numbers else ""
    if _THOUSANDS.fullmatch(last):
        last = last.replace(",", "")
    return Decimal(last) if len(last) < 1000 and _PLAIN_NUMBER.fullmatch(last) else None


def _json_matches(answer: str, expected: Any) -> bool:
    try:
        return _same(json.loads(answer), expected)
    except (ValueError, RecursionError):
        return next((_same(value, expected) for value in printed_json(answer)), False)


def _same(one: Any, other: Any) -> bool:
    """As JSON has it: 1 equals 1.0, but not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool) and bool(one == other)


async def _search(pattern: str, answer: str) -> bool:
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
