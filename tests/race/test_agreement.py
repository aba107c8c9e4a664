from itertools import combinations, permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest

from siftloop.core.endings import Ending
from siftloop.core.search import Measurement, Vote
from siftloop.stats.agreement import Share, judge_agreement

NAMES = [f"c{number}" for number in range(5)]


def trial(name, task, score):
    return Measurement(0, name, f"t{task}", score, 0.0, Ending.OK, "")


LADDER = [trial(name, task, float(task < rank)) for rank, name in enumerate(NAMES) for task in range(6)]


def votes(prefer, judge="judge"):
    return [Vote(0, judge, a, b, prefer(a, b)) for a, b in permutations(NAMES, 2)]


def test_each_judge_is_scored_against_the_trials():
    found = judge_agreement(votes(max) + votes(min, "strong_judge"), LADDER)
    assert found["judge"] == (20, 0, (10, 20), (10, 10), pytest.approx(1), 5)
    assert found["strong_judge"] == (20, 0, (10, 20), (0, 10), pytest.approx(-1), 5)


def test_a_judge_that_always_takes_the_first_has_order_bias_and_no_opinion():
    found = judge_agreement(votes(lambda first, second: first), LADDER)["judge"]
    assert found.first_won.interval[0] > 0.8
    assert (found.agreed.value, found.correlation) == (None, None)


def test_easy_tasks_do_not_pass_for_skill():
    easy = [trial(name, task, 1.0) for name in NAMES[:2] for task in range(10, 40)]
    one_way = [Vote(0, "judge", a, b, b) for a, b in combinations(NAMES, 2)]
    assert judge_agreement(one_way, LADDER + easy)["judge"].correlation == pytest.approx(1)


def test_nothing_measured_and_nothing_clear():
    assert judge_agreement([], LADDER) == {}
    assert judge_agreement(votes(lambda *_: None), [])["judge"] == (0, 20, (0, 0), (0, 0), None, 0)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 50), st.integers(1, 50))
def test_the_interval_is_wilsons(hits, misses):
    expected = binomtest(hits, hits + misses).proportion_ci(method="wilson")
    assert Share(hits, hits + misses).interval == pytest.approx(tuple(expected), abs=1e-4)
