"""How whoever spends money asks the ledger for it."""

from typing import Protocol


class Account(Protocol):
    """One job's access to the run's budget. Every `reserve` that returns is followed by one `settle`."""

    spent_usd: float

    async def reserve(self, usd: float) -> None:
        """Set aside a call's worst-case cost, waiting while only other reservations are in the way.

        Raises `OutOfMoneyError` where the run can never cover it, `JobCapError` where this job has had its
        share, and `StorageError` where the allowance could not be journalled.
        """

    def settle(self, reserved_usd: float, actual_usd: float) -> None:
        """Give back a reservation, and charge what the call really cost."""


def covers(available_usd: float, usd: float) -> bool:
    """What is free is always affordable, and rounding does not decide."""
    return not usd or usd <= available_usd + 1e-9
