import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.jobs import Compare
from siftloop.core.sandbox import File
from siftloop.jobs.goal import Goal
from siftloop.jobs.judge import compare, read_vote, show_pair


@given(
    st.text(),
    st.permutations(["A", "B"]),
    st.sampled_from(["{}", "```json\n{}\n```", "Well {{so}}: {} Done."]),
)
def test_a_clear_vote_is_read_whatever_surrounds_it(reasoning, ranking, frame):
    reply = frame.format(json.dumps({"reasoning": reasoning, "ranking": ranking}))
    assert read_vote(reply) == (ranking[0], reasoning)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "A is better.",
        '{"ranking": ["A"]}',
        '{"ranking": ["A", "A"]}',
        '{"ranking": "AB"}',
        '{"reasoning": "cut", "ranking": ["A", "B"',
        '{"ranking": ["A", "B"]} or {"ranking": ["B", "A"]}',
        '{"a":' * 5000,
    ],
    ids=range(8),
)
def test_anything_else_is_no_vote(reply):
    assert read_vote(reply) is None


def test_the_judge_sees_only_the_places_that_differ_with_their_context():
    long = b"".join(b"line %d\n" % number for number in range(5000))
    first = {"same.py": File(b"shared"), "long.py": File(long)}
    shown = show_pair(first, first | {"long.py": File(long + b"the change\n"), "new.md": File(b"```")})
    assert "shared" not in shown
    assert "[4994 lines that are the same in both]\nline 4994\n" in shown and "line 4999\nthe change" in shown
    assert "no such file" in shown
    assert "````\n```\n````" in shown
    assert len(shown) < 500


@pytest.mark.parametrize(("unreadable", "winner"), [(2, "c2"), (3, None)])
async def test_an_unreadable_reply_is_asked_again_twice(unreadable, winner):
    replies = iter(["?"] * unreadable + ['{"ranking": ["B", "A"]}'])

    async def ask(system, user):
        assert "Keep the tone." in system
        assert "c1" not in user
        return next(replies)

    vote = await compare(Compare("c1", "c2"), {}, {"a": File(b"")}, Goal(guidance="Keep the tone."), ask)
    assert vote.winner == winner
