"""Calls slow down to a provider's limits, across jobs."""

from itertools import pairwise

import pytest

from siftloop.gateway.failures import stated_wait
from tests.support.limits import Limited


@pytest.mark.parametrize("states", ["header", "body", "nowhere"])
@pytest.mark.parametrize(
    ("kind", "limit", "call_s"), [("sliding", 15, 1), ("fixed", 15, 1), ("bucket", 15, 1), ("at_once", 3, 20)]
)
def test_most_of_a_quota_is_used_and_few_calls_are_refused(kind, limit, call_s, states):
    met = Limited(kind, limit, states, call_s).run(150)
    assert met.share_of_quota >= 0.9 and met.share_refused < 0.2


def test_a_stated_limit_is_kept_from_the_first_call():
    met = Limited("sliding", 15).run(40, requests_per_minute=15)
    assert met.refused == 0 and met.share_of_quota > 0.95
    assert all(later - earlier >= 4 for earlier, later in pairwise(met.served))


@pytest.mark.parametrize("states", ["header", "nowhere"])
def test_a_stray_refusal_does_not_slow_a_run_to_a_crawl(states):
    assert Limited("random", 3, states).run(300).seconds < 2 * 300 / 8


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Please retry in 12.5s.", 12.5),
        ("Try again in 1m30s", 90),
        ("try again in 820ms.", 0.82),
        ("Later.", 0),
    ],
)
def test_a_wait_is_read_from_an_errors_words(message, seconds):
    assert stated_wait({}, {"error": {"message": message}}) == pytest.approx(seconds)
