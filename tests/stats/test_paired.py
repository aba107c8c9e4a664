import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import permutation_test

from siftloop.stats.paired import mean_is_above, sign_flip_interval

differences = st.lists(st.integers(-4, 4).map(lambda n: n / 4), min_size=2, max_size=9)


def one_sided_p(values):
    return permutation_test(
        (np.array(values),), np.mean, permutation_type="samples", alternative="greater"
    ).pvalue


@given(differences, st.sampled_from([0.05, 0.2]))
def test_the_interval_inverts_scipys_exact_test(values, level):
    low, _ = sign_flip_interval(values, level)
    assert (low > 0) == (one_sided_p(values) <= level / 2)
    if math.isfinite(low):
        assert (
            one_sided_p(np.array(values) - low + 1e-6)
            <= level / 2
            < one_sided_p(np.array(values) - low - 1e-6)
        )


@given(st.lists(st.floats(-1, 1), min_size=8, max_size=30))
def test_the_interval_holds_the_mean_and_mirrors(values):
    low, high = sign_flip_interval(values)
    assert low - 1e-9 <= np.mean(values) <= high + 1e-9
    mirrored = sign_flip_interval([-value for value in values])
    assert mirrored == pytest.approx((-high, -low), abs=0.25)


def test_five_wins_are_not_enough_and_six_are_however_many_ties_there_are():
    for ties in (0, 5, 100):
        assert sign_flip_interval([1] * 5 + [0] * ties)[0] <= 0
        assert sign_flip_interval([1] * 6 + [0] * ties)[0] > 0


def test_sampling_claims_no_more_than_the_exact_test_could():
    """Fourteen straight wins have a two-sided chance of 2 in 16,384."""
    assert sign_flip_interval([1] * 14, level=1 / 16_384) == (-math.inf, math.inf)
    assert sign_flip_interval([1] * 14, level=4 / 16_384) == (1, 1)


def test_rounding_does_not_turn_a_tie_into_a_gain():
    assert sign_flip_interval([0.1 + 0.2 - 0.3] * 12) == (0, 0)


@pytest.mark.parametrize("tasks", [10, 25])
def test_equal_agents_are_rarely_called_better(tasks):
    rng = np.random.default_rng(tasks)
    claims = sum(sign_flip_interval(rng.normal(size=tasks).round(), seed=seed)[0] > 0 for seed in range(200))
    assert claims <= 10


def test_a_few_ties_do_not_prove_that_nothing_was_lost():
    assert not mean_is_above([0] * 180, -0.02, -1, 0.025)
    assert mean_is_above([0] * 185, -0.02, -1, 0.025)


@pytest.mark.parametrize("disagreement", [0.02, 0.1, 0.4])
def test_an_agent_just_past_the_tolerance_rarely_holds_up(disagreement):
    rng = np.random.default_rng(0)
    chances = [(disagreement + 0.02) / 2, 1 - disagreement, (disagreement - 0.02) / 2]
    samples = rng.choice([-1, 0, 1], p=chances, size=(200, 250))
    assert sum(mean_is_above(sample, -0.02, -1, 0.025) for sample in samples) <= 5
