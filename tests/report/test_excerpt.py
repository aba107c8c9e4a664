import random
import re

import pytest

from siftloop.core.excerpt import headline, shorten


@pytest.mark.parametrize(
    "text",
    [
        "## Summary\n\nParse dates in UTC.\n\n## Changes\n- more",
        "**Summary of changes:**\n\n- Parse dates in UTC.",
        "Done.\n\nHere's what I changed:\n1. **Parse dates** in UTC.",
        "# Zusammenfassung\r\n---\r\nParse dates\r\nin UTC.",
        "Summary: Parse dates in UTC.",
        "## Parse dates in UTC.\n\nBecause of the tests.",
    ],
)
def test_a_headline_is_the_first_line_that_says_something(text):
    assert headline(text) == "Parse dates in UTC."


def test_a_long_headline_ends_with_a_sentence_or_a_word():
    assert (
        headline("Parse every one of the dates in UTC. Then " + "go on " * 50)
        == "Parse every one of the dates in UTC."
    )
    assert headline("abcdefg " * 50, 20) == "abcdefg abcdefg…"
    assert headline("字" * 50, 20) == "字" * 19 + "…"
    assert (headline(""), headline("## Summary")) == ("", "Summary")


def test_shorten_cuts_between_words_and_counts_what_it_left_out():
    rng = random.Random(0)
    for _ in range(200):
        text = " ".join(f"<{'x' * rng.randrange(12)}>" for _ in range(100))
        head, count, tail = re.split(
            r"\n\[\.\.\. (\d+) .*\]\n", shorten(text, most := rng.randrange(60, 200))
        )
        assert head.endswith(">") and tail.startswith("<") and len(head + tail) <= most
        assert text.startswith(head) and text.endswith(tail) and len(head + tail) + int(count) == len(text)
