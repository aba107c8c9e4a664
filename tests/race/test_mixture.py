import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import norm

from siftloop.stats.information import expected_gain, shift
from siftloop.stats.mixture import Mixture
from siftloop.stats.two_way import as_table, fit_effects, unexplained

quick = settings(derandomize=True, max_examples=20, deadline=None)


@quick
@given(st.integers(0, 1000), st.integers(1, 40))
def test_linear_updates_are_exact_whenever_a_variable_is_added(seed, count):
    rng = np.random.default_rng(seed)
    rows, values = rng.normal(size=(count, 3)), rng.normal(size=count)
    rows[: count // 2, 2] = 0
    mixture = Mixture(np.ones(1), 3)
    mixture.reset(0, 0, 1)
    mixture.reset(1, 0, 1)
    for number, (row, value) in enumerate(zip(rows, values, strict=True)):
        if number == count // 2:
            mixture.derive(2, [0, 1], np.array([[1.0, 2.0]]), np.array([1.0]))
        mixture.see_value([0, 1, 2], row, value, 0.5)
    root = np.array([[1, 0, 0], [0, 1, 0], [1, 2, 1]])
    covariance = np.linalg.inv(np.linalg.inv(root @ root.T) + rows.T @ rows / 0.5)
    mean, found = mixture.moments(3)
    assert found == pytest.approx(covariance)
    assert mean == pytest.approx(covariance @ rows.T @ values / 0.5)


@quick
@given(st.floats(-2, 2), st.floats(0.05, 4), st.booleans())
def test_one_outcome_moves_the_mean_as_bayes_rule_does(mean, variance, passed):
    mixture = Mixture(np.ones(1), 1)
    mixture.reset(0, mean, variance)
    mixture.see_outcome([0], np.ones(1), float(passed))
    grid = np.linspace(-15, 15, 3001)
    density = norm.pdf(grid, mean, variance**0.5) * expit(grid if passed else -grid)
    assert mixture.moments(1)[0][0] == pytest.approx(np.average(grid, weights=density), abs=0.15)


def test_the_hypothesis_that_predicts_well_gains_the_weight():
    mixture = Mixture(np.array([10.0, 1.0]), 1)
    mixture.reset(0, 0, np.array([0.01, 4.0]))
    for _ in range(20):
        mixture.see_outcome([0], np.ones(1), 1.0)
    assert mixture.weights[1] > 0.99


@quick
@given(st.floats(-3, 3), st.floats(0.01, 10))
def test_expected_gain_is_the_normal_loss(z, sd):
    exact = sd * (norm.pdf(z) - abs(z) * norm.sf(abs(z)))
    assert expected_gain(z * sd, np.array(sd)) == pytest.approx(exact, rel=0.02)


def test_measuring_a_quantity_exactly_moves_it_by_its_own_deviation():
    assert shift(np.array(4.0), np.array(4.0), np.array(1e9)) == pytest.approx(2)


def test_effects_are_recovered_from_an_incomplete_table():
    rng = np.random.default_rng(0)
    skill, difficulty = np.array([-1.0, 0.0, 1.5]), rng.normal(size=30)
    cells = [(i, k, skill[i] - difficulty[k]) for k in range(30) for i in range(3) if k == 0 or (i + k) % 4]
    _, _, rows, columns, scores = as_table(cells)
    found, _ = fit_effects(rows, columns, scores, 1e-6, 10, 10)
    assert np.diff(found.mean) == pytest.approx([1, 1.5], abs=1e-3)
    assert unexplained(rows, columns, scores) == (pytest.approx(0, abs=1e-6), len(cells) - 32)
