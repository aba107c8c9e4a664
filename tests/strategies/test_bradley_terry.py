import choix
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from siftloop.stats.bradley_terry import strengths

pairs = st.tuples(st.integers(0, 7), st.integers(0, 7)).filter(lambda pair: pair[0] != pair[1])


def test_three_players_in_a_strict_order():
    found = strengths(3, [(0, 1), (0, 2), (1, 2)], 1)
    np.testing.assert_allclose(found, [1.4865, 0.9307, 0.5828], atol=5e-5)


@given(st.lists(pairs, max_size=80), st.sampled_from([0.01, 0.1, 0.5, 1.0]))
def test_it_agrees_with_choix(wins, virtual_wins):
    table = virtual_wins * (1 - np.eye(8))
    for winner, loser in wins:
        table[winner, loser] += 1
    expected = np.exp(choix.ilsr_pairwise_dense(table, max_iter=10_000, tol=1e-11))
    np.testing.assert_allclose(strengths(8, wins, virtual_wins), expected / expected.mean(), rtol=1e-6)


def test_without_votes_all_are_equal():
    assert strengths(1, [], 0.5).tolist() == [1]
    assert strengths(4, [], 0.5).tolist() == [1] * 4


def test_a_long_unbeaten_chain_keeps_its_order_under_a_faint_prior():
    found = strengths(60, [(i, j) for j in range(60) for i in range(max(j - 10, 0), j)], 1e-6)
    assert (np.diff(np.log(found)) < 0).all()
