"""The whole verdict on made-up agents. `perf/verdict.py` gives the same figures from more runs."""

from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta

from siftloop.stats.paired import gain_interval, sign_flip_interval
from tests.support.verdicts import World


def verdicts(world, count):
    return [result for seed in range(count) for result in world.verdicts(seed)]


def test_spare_money_confirms_15_points_on_50_tasks():
    assert fmean(verdict.outcome == "better" for verdict, _ in verdicts(World(50, 0.15), 10)) >= 0.8


def test_40_points_on_1000_tasks_take_at_most_a_fifth_of_them():
    for verdict, trials in verdicts(World(1000, 0.4), 5):
        assert verdict.outcome == "better" and trials <= 400


def test_luck_with_whole_groups_is_no_gain():
    world = World(120, repeats=1, largest_group=15, luck_sd=4.0)
    assert sum(verdict.outcome != "inconclusive" for verdict, _ in verdicts(world, 60)) <= 5


@pytest.mark.parametrize("wins", [0, 1, 2, 10])
def test_where_all_else_ties_the_upper_end_is_the_exact_binomial_one(wins):
    low, high = gain_interval([1] * wins + [0] * (50 - wins), 0.05, 1)
    assert high == pytest.approx(beta.ppf(0.975, wins + 1, 50 - wins), abs=0.02)
    assert low <= (beta.ppf(0.025, wins, 51 - wins) if wins else -0.05)


def test_winning_every_task_does_not_prove_that_it_always_will():
    assert 0.5 < gain_interval([1] * 20, 0.05, 1)[0] < 0.7


@given(
    st.lists(
        st.tuples(st.sampled_from([-1, -0.25, 0, 0.01, 0.5, 1]), st.integers(1, 9)), min_size=1, max_size=20
    )
)
def test_the_interval_holds_the_mean_and_agrees_with_the_test(groups):
    gains, sizes = zip(*groups, strict=True)
    (low, high), (test_low, test_high) = (
        gain_interval(gains, 0.05, 1, sizes),
        sign_flip_interval(gains, sizes=sizes),
    )
    assert low - 1e-9 <= fmean(gains, sizes) <= high + 1e-9
    assert (low > 0, high < 0) == (test_low > 0, test_high < 0)
