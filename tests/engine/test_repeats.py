"""Which repeat a trial is, whose replies it had, and what the next is likely to be billed."""

import pytest
from msgspec.structs import replace

from siftloop.core.endings import Ending
from siftloop.core.errors import JobCapError
from siftloop.core.events import JobEnded, JobStarted, Resumed
from siftloop.core.jobs import Child, Propose, Scored, Trial, Try
from siftloop.core.search import MOST_UNBILLED_PROPOSALS
from siftloop.engine.ledger import JobAccount, Ledger
from tests.support.searches import History


@pytest.fixture
def past():
    history = History(4)
    history.run.apply(Resumed(0, replace(history.run.limits, reuse=True)))
    return history


def start(past, job):
    past.run.apply(JobStarted(0, len(past.run.jobs), job, past.run.next_repeat(job)))
    return past.run.jobs[-1]


def trial(past, candidate, task, usd=1.0, saved_usd=0.0, **scored):
    number = start(past, Trial(candidate, task)).number
    past.run.apply(JobEnded(0, number, result=Scored({task: 1}, **scored), usd=usd, saved_usd=saved_usd))
    return past.state.measurements[-1]


def test_each_candidate_counts_its_own_repeats_on_each_side_of_the_split(past):
    child = past.child("c0")
    jobs = [Trial("c0", "t0"), Trial("c0", "t0"), Trial(child, "t0"), Trial("c0", "t0", held_out=True)]
    assert [start(past, job).repeat for job in jobs] == [0, 1, 0, 0]


def test_a_trial_keeps_its_repeat_through_a_retry_and_frees_it_only_if_it_never_ran(past):
    job = Trial("c0", "t0")
    retried, stopped, _ = (start(past, job) for _ in range(3))
    past.run.apply(JobEnded(0, retried.number, Ending.PROVIDER_DOWN, "retry"))
    past.run.apply(JobStarted(0, retried.number, job))
    past.run.apply(JobEnded(0, stopped.number, Ending.OUT_OF_MONEY, "stop"))
    assert [retried.repeat, start(past, job).repeat, start(past, job).repeat] == [0, 1, 3]


def test_a_try_of_the_final_copy_is_the_childs_first_repeat(past):
    proposal = start(past, Propose("c0"))
    past.job(Try(proposal.number, "copy", "t0"), Scored({"t0": 1}))
    past.run.apply(JobEnded(0, proposal.number, result=Child("final", tried="copy")))
    assert [past.state.measurements[0].repeat, trial(past, "c1", "t0").repeat] == [0, 1]


def test_a_measurement_names_the_first_that_had_its_replies(past):
    first = trial(past, "c0", "t0", draw="a")
    same = trial(past, past.child("c0"), "t0", usd=0.0, saved_usd=1.0, draw="a", replayed=1.0)
    assert (same.same_draw_as, same.replayed, same.usd, same.billed_usd) == (first.job, 1, 1, 0)
    others = [first, trial(past, "c0", "t0", draw="b"), trial(past, "c0", "t1"), trial(past, "c0", "t1")]
    assert [each.same_draw_as for each in others] == [None] * 4


def test_the_likely_bill_follows_what_a_child_has_shared_with_its_parent(past):
    state = past.state
    assert state.likely_bill(state.start, "t0") == 0
    alike, unlike = (state.by_id[past.child("c0")] for _ in range(2))
    for task in ("t0", "t1", "t2"):
        trial(past, "c0", task)
    for task in ("t0", "t1"):
        trial(past, alike.id, task, usd=0.0, saved_usd=1.0)
        trial(past, unlike.id, task)
    assert state.likely_bill(alike, "t2") < 0.1 and state.likely_bill(unlike, "t2") > 0.9
    assert state.likely_bill(alike, "t3") == state.likely_bill(alike, "t0") == 1, "nobody has drawn these"
    trial(past, alike.id, "t3")
    assert state.likely_bill(state.start, "t3") < 0.1


async def test_replayed_calls_count_toward_the_jobs_cap_and_not_the_budget():
    ledger = Ledger(0.0, lambda: 1.0, lambda _: None)
    account = JobAccount(ledger, cap_usd=3)
    account.save(2)
    account.save(2)
    with pytest.raises(JobCapError):
        account.save(2)
    with pytest.raises(JobCapError):
        await account.reserve(0.1)
    assert (account.saved_usd, ledger.spent_usd) == (4, 0)


def test_a_search_that_only_money_would_end_stops_once_it_has_long_cost_nothing(past):
    for _ in range(MOST_UNBILLED_PROPOSALS):
        assert past.state.can_propose
        past.child("c0")
    assert not past.state.can_propose
    trial(past, "c0", "t0")
    assert past.state.can_propose
