import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.stats.sequential import Bets
from tests.support.matches import play

SCORES = st.sampled_from([0.0, 1.0, 0.5, 0.01, -3.0, 250.0])


def rare_large_losses(rng):
    """The mean gain is zero, though nearly every task is won."""
    return np.full(60, 0.9), np.where(rng.random(60) < 0.1, 0.0, 1.0)


@pytest.mark.parametrize(
    "draw",
    [lambda rng: rng.random((2, 60)) < 0.5, lambda rng: rng.lognormal(2, 2, (2, 60)), rare_large_losses],
)
def test_looking_after_every_task_keeps_the_error_level(draw):
    rng, false_claims = np.random.default_rng(0), 0
    for _ in range(100):
        before, after = draw(rng)
        false_claims += any(Bets(before[:n], after[:n], 0.2).above() for n in range(1, 61))
    assert false_claims <= 0.1 * 100


@given(st.lists(st.tuples(SCORES, SCORES), min_size=1, max_size=30), st.integers(0, 25), st.booleans())
def test_the_interval_agrees_with_the_outcome(pairs, wins, swapped):
    before, after = zip(*[(0.0, 1.0)] * wins, *pairs, strict=True)
    verdict = play(after, before) if swapped else play(before, after)
    low, high = verdict.interval
    assert verdict.outcome == ("better" if low > 0 else "worse" if high < 0 else "inconclusive")
    assert low <= high


def test_each_side_gets_half_of_the_level():
    """Nine straight wins multiply the stake by 116 and ten by 217, where 2 / level is 200."""
    for wins, is_shown in ((9, False), (10, True)):
        assert Bets([0] * wins, [1] * wins, 0.01).above() == is_shown
        assert Bets([1] * wins, [0] * wins, 0.01).below() == is_shown


def test_a_small_steady_gain_is_found_at_the_end():
    verdict = play([0.5] * 12, [0.51] * 12)
    assert (verdict.outcome, verdict.tasks) == ("better", 12)
