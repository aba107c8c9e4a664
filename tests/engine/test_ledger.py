import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.errors import JobCapError, OutOfMoneyError, StorageError
from siftloop.engine.ledger import JobAccount, Ledger

calls = st.tuples(st.floats(0, 3), st.floats(0, 1), st.integers(0, 4))


@given(st.floats(0.5, 10), st.floats(0.1, 10), st.lists(st.lists(calls, max_size=6), max_size=12))
def test_the_bill_stays_within_the_limit_and_the_journalled_allowance(limit, cap, jobs):
    allowances, exposure = [0.0], [0.0]
    ledger = Ledger(0.0, lambda: limit, allowances.append)

    async def call(account, worst, share, turns):
        try:
            await account.reserve(worst)
        except OutOfMoneyError:
            assert ledger.spent_usd + worst > limit, "a call that fits must be queued, not refused"
            return
        except JobCapError:
            assert account.spent_usd >= cap
            return
        exposure[0] += worst
        assert exposure[0] <= allowances[-1] + 1e-9
        assert allowances[-1] <= limit
        for _ in range(turns):
            await asyncio.sleep(0)
        exposure[0] -= worst * (1 - share)
        account.settle(worst, worst * share)

    async def main():
        accounts = [JobAccount(ledger, cap) for _ in jobs]
        work = [call(account, *each) for account, job in zip(accounts, jobs, strict=True) for each in job]
        await asyncio.wait_for(asyncio.gather(*work), 10)
        return accounts

    accounts = asyncio.run(main())
    assert ledger.spent_usd == pytest.approx(sum(account.spent_usd for account in accounts))
    assert ledger.spent_usd == pytest.approx(exposure[0], abs=1e-9)
    assert ledger.reserved_usd == 0
    assert all(account.spent_usd <= cap + 3 for account in accounts)


async def test_a_runaway_job_stops_at_its_cap():
    account = JobAccount(Ledger(0.0, lambda: 100.0, lambda _: None), cap_usd=3)
    with pytest.raises(JobCapError):
        for _ in range(100):
            await account.reserve(2)
            account.settle(2, 1)
    assert account.spent_usd == 3


async def test_parallel_calls_wait_rather_than_pass_the_jobs_cap_together():
    account = JobAccount(Ledger(0.0, lambda: 100.0, lambda _: None), cap_usd=3)

    async def call():
        await account.reserve(2)
        await asyncio.sleep(0)
        account.settle(2, 2)

    results = await asyncio.gather(*(call() for _ in range(10)), return_exceptions=True)
    assert account.spent_usd == 4
    assert sum(isinstance(result, JobCapError) for result in results) == 8


async def test_nothing_is_reserved_unless_its_allowance_reached_the_disk():
    def full_disk(_):
        raise StorageError("full")

    ledger = Ledger(0.0, lambda: 1.0, full_disk)
    for _ in range(2):
        with pytest.raises(StorageError):
            await JobAccount(ledger, 1).reserve(0.5)
    assert ledger.reserved_usd == 0
