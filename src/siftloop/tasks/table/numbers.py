"""Reading a number as people and models write it: whole, or not at all."""

import math
import re
import unicodedata
from collections.abc import Callable
from fractions import Fraction

_MOST_CHARACTERS, _LARGEST_POWER = 2000, 1000
_OVER = "\N{DIVISION SIGN}"
_TIMES = "\N{MULTIPLICATION SIGN}"
_ROOT, _PI = "\N{SQUARE ROOT}", "\N{GREEK SMALL LETTER PI}"
_RAISED = "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079\u207b"
_SCALES = {
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
    "万": 10**4,
    "亿": 10**8,
}

_BRACED = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_BOX = re.compile(rf"\s*\{{((?:[^{{}}]|{_BRACED})*)\}}")
_SPELLINGS: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"\{,\}", ","),
    (r"\\[!$%]|\\left|\\right|\\displaystyle|\^\{?\\circ\}?|(?<=[\w}])_(?:\d+|\{[^{}]*\})", ""),
    (r"\\[,;: ]|~", " "),
    (r"\\(?:text\w*|math\w+|mbox)\s*\{([^{}]*)\}", r"\1"),
    (r"(?<=\d)\s*(?=\\[dtc]?frac\s*(?:\{\d+\}|\d){2})", " "),
    (rf"\\[dtc]?frac\s*({_BRACED}|\d)\s*({_BRACED}|\d)", rf"\1{_OVER}\2"),
    (r"\\times|\\cdot|(?<=\d) ?[x*·] ?(?=10(?:\^|\*\*))", _TIMES),
    (r"\\sqrt|\bsqrt", _ROOT),
    (r"\\pi\b", _PI),
    (r"(?<=\d)\*\*(?=-?\d)", "^"),
    (rf"(?<=[{_ROOT}^])\(([-+]?[\d.]+)\)", r"\1"),
    (r"\^\{([^{}]*[^\d{}.+-][^{}]*)\}", r"^?"),
    (r"\{([^{}]*\d ?[-+][^{}]*)\}", r"?\1?"),
    (r"[{}]", ""),
    (r"(?<=[A-Za-z])\^-?\d", ""),  # A unit, as in 5 m^2.
    (r"(?<![\d.,/])[1-9]\d{0,2}(?: \d{3})+(?![\d/])", lambda found: found[0].replace(" ", "")),
]
_DIGITS = r"(?:\d+(?:[.,]\d+)*|(?<![\w.])\.\d+)(?:[eE][-+]?\d{1,3})?"
_FACTOR = rf"(?:{_ROOT} ?)?{_DIGITS}(?:\^[-+]?\d+(?:\.\d+)?)?|{_PI}"
_PRODUCT = rf"(?:{_FACTOR})(?:(?: ?{_TIMES} ?| ?(?=[{_ROOT}{_PI}]))(?:{_FACTOR}))*"
_NUMBER = re.compile(
    rf"(?:(?<![\w)])(?P<sign>[-+])[$€£]?)?(?:(?P<whole>\d+) (?=\d+[/{_OVER}]\d+))?"
    rf"(?P<above>{_PRODUCT})(?: ?[/{_OVER}] ?(?P<below>-?{_PRODUCT}))?",
    re.ASCII,
)
_IS_A_TAIL = re.compile(rf"(?:[\^{_OVER}{_ROOT}]\??[(-]*|\d[/:]|[\d)] ?\+ ?|{_ROOT}\[.*)\Z")
_IS_A_HEAD = re.compile(rf"\^|\??{_OVER}| ?{_ROOT}")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_SCALE = re.compile(rf" ?({'|'.join(_SCALES)})", re.IGNORECASE)


def expected_number(text: str) -> Fraction | None:
    """1,234.5 can be read in one way only. 1,234 can be read in two, so it is no number.

    A worked solution marks its result, as GSM8K's and MATH's do.
    """
    if "\\boxed" in text:
        text = _boxed(text) or text
    elif marked := re.search(r"(?m)^#### (.+)\Z", text):
        text = marked[1].replace(",", "") if _THOUSANDS.fullmatch(marked[1].lstrip("-")) else marked[1]
    found = _NUMBER.fullmatch(plain := _plain(text[:_MOST_CHARACTERS]).strip().removesuffix("."))
    return (
        None if not found or (re.fullmatch(r"[-+]?\d+,\d{3}", plain) and "{,}" not in text) else _value(found)
    )


def last_number(text: str) -> list[Fraction]:
    """What the last box holds, or else the last number. "2 million" has two readings, and a fragment none."""
    boxed = _boxed(text)
    end = len(text) - len(re.split(r"(?s)\d", text[::-1], maxsplit=1)[0])
    plain = _plain(boxed or text[max(end - _MOST_CHARACTERS, 0) : end + 200])
    if not (numbers := list(_NUMBER.finditer(plain))):
        return []
    last = numbers[-1]
    if _IS_A_TAIL.search(plain[: last.start()][-20:]) or _IS_A_HEAD.match(plain, last.end()):
        return []
    if (value := _value(last)) is None:
        return []
    scale = _SCALE.match(plain, last.end())
    return [value, value * _SCALES[scale[1].lower()]] if scale else [value]


def _boxed(text: str) -> str | None:
    _, mark, rest = text.rpartition("\\boxed")
    found = _BOX.match(rest[:_MOST_CHARACTERS]) if mark else None
    return found[1] if found else None


def _plain(text: str) -> str:
    text = re.sub(f"[{_RAISED}]+", r"^\g<0>", text)
    text = re.sub("[\u00bc-\u00be\u2150-\u215e]", r" \g<0>", text)
    text = (
        unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").replace("\N{FRACTION SLASH}", "/")
    )
    text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)
    for pattern, plainer in _SPELLINGS:
        text = re.sub(pattern, plainer, text)
    return re.sub(" +", " ", text)


def _value(found: re.Match[str]) -> Fraction | None:
    try:
        value = int(found["whole"] or 0) + _product(found["above"]) / _product(found["below"] or "1")
    except (ValueError, ArithmeticError):
        return None
    return -value if found["sign"] == "-" else value


def _product(text: str) -> Fraction:
    product = Fraction(-1 if text.startswith("-") else 1)
    for factor in re.findall(_FACTOR, text, re.ASCII):
        digits, _, power = factor.lstrip(f"{_ROOT} ").partition("^")
        digits = digits.replace(",", "") if _THOUSANDS.fullmatch(digits) else digits
        if abs(exponent := Fraction(power or 1) / (2 if factor[0] == _ROOT else 1)) > _LARGEST_POWER:
            raise OverflowError(factor)
        product *= Fraction(Fraction(math.pi if digits == _PI else digits) ** exponent)
    return product
