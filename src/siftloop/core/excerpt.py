"""Long text, cut to fit a prompt, a record or a page."""

import re
import textwrap

MOST_HEADLINE_CHARS = 160
LONGEST_WORD = 30
_MARKUP = re.compile(r"^(?:[#>\s]+|[-*+]\s+|\d+[.)]\s+)+|\*\*|^[-=_*`~\s]+$|^```\w*$")
_LABEL_WORDS = re.compile(
    "a|all|analysis|and|are|change[ds]?|diagnosis|did|done|edits|explanation|final|fix|fixes|have|here|here's"
    "|i|i've|improvements?|is|it|made|my|notes|of|overview|rationale|results?|root|cause|summary|the|tl;dr"
    "|was|what|why|wrong"
)
"""A line of these alone announces something, and says nothing."""


def shorten(text: str, most: int) -> str:
    """Keeps both ends, where the task and the error usually are, and cuts between words where it can."""
    if len(text) <= most:
        return text
    head, tail = most // 2, len(text) - (most + 1) // 2
    if space := re.search(r"\s\S*\Z", text[(start := max(head - LONGEST_WORD, 0)) : head + 1]):
        head = start + space.start()
    if space := re.search(r"\s", text[tail - 1 : tail + LONGEST_WORD]):
        tail += space.start()
    return f"{text[:head]}\n[... {tail - head} characters left out ...]\n{text[tail:]}"


def fenced(text: str) -> str:
    """As a Markdown code block that the text cannot end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def headline(text: str, most: int = MOST_HEADLINE_CHARS) -> str:
    """The first line that says something: no heading such as "Summary", and no Markdown."""
    raw = text[:4000].splitlines()
    lines = [_MARKUP.sub("", line).strip() for line in raw]
    for number, line in enumerate(lines):
        label, _, rest = line.partition(":")
        line = rest.strip() if _is_label(label) else line
        if not line or _is_label(line) or (raw[number].startswith("#") and " " not in line):
            continue
        # A sentence that was wrapped by hand goes on in lower case.
        for following in raw[number + 1 :]:
            if not following[:1].islower() or line.endswith((".", "!", "?", ":")):
                break
            line += f" {following.strip()}"
        return _cut(line, most)
    return _cut(next(filter(None, lines), ""), most)


def _is_label(text: str) -> bool:
    return all(map(_LABEL_WORDS.fullmatch, re.findall(r"[\w';]+", text.lower())))


def _cut(line: str, most: int) -> str:
    if len(line) <= most:
        return line
    if sentences := re.match(r".{30,}[.!?](?= [A-Z`])", line[: most + 2]):
        return sentences[0]
    words = textwrap.shorten(line, most, placeholder="…", break_on_hyphens=False)
    return words if len(words) > most // 2 else f"{line[: most - 1]}…"
