"""How whoever spends money asks the ledger for it."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(slots=True, eq=False)
class Wait:
    """A call that a job is waiting on."""

    what: str
    since: float
    """When it began or was last heard from, by `time.monotonic`."""
    is_silence: bool
    """The call has been sent."""
    longest_s: float | None
    """The longest that this model has taken to answer, if it ever has."""


class Account(Protocol):
    """One job's access to the run's budget. Every `reserve` that returns is followed by one `settle`."""

    spent_usd: float
    saved_usd: float
    """What the calls that were answered from the record would have cost."""
    waits: set[Wait]
    queued: int
    """How many of its calls wait for money, or for another job's call."""

    async def reserve(self, usd: float) -> None:
        """Set aside a call's worst-case cost, waiting while only other reservations are in the way.

        Raises `OutOfMoneyError` where the run can never cover it, `JobCapError` where this job has had its
        share, `UnconfirmedError` where too much is held for dropped calls, and `StorageError`
        where the allowance could not be journalled.
        """

    def settle(self, reserved_usd: float, actual_usd: float, unconfirmed_usd: float = 0.0) -> None:
        """Give back a reservation, and charge what the call cost, or hold apart what it may have cost."""

    def save(self, usd: float) -> None:
        """Count a call that is answered from the record. Raises `JobCapError` just where `reserve` would."""


def covers(available_usd: float, usd: float) -> bool:
    """What is free is always affordable, and rounding does not decide."""
    return not usd or usd <= available_usd + 1e-9
