"""The hard cap: every call reserves its worst case here before it is sent."""

import asyncio
import math
from collections.abc import Callable

from siftloop.core.errors import JobCapError, OutOfMoneyError, UnconfirmedError
from siftloop.core.money import Wait

ALLOWANCE_STEP = 0.0025
"""The share of the limit that is journalled ahead of need, so that most calls wait for no disk write."""
UNCONFIRMED_SHARE = 0.2
"""Of the budget. So much held for dropped calls in one sitting pauses the run."""


class Ledger:
    """Keeps what is spent, unconfirmed and reserved within the limit and the last allowance on the disk."""

    def __init__(
        self,
        spent_usd: float,
        limit_usd: Callable[[], float],
        allow: Callable[[float], None],
        *,
        unconfirmed_usd: float = 0.0,
        budget_usd: float = math.inf,
    ) -> None:
        self.spent_usd = spent_usd
        self.unconfirmed_usd = self._held_before_usd = unconfirmed_usd
        self.reserved_usd = 0.0
        self._most_held_usd = UNCONFIRMED_SHARE * budget_usd
        self._limit_usd = limit_usd
        self._allow = allow
        self._allowed_usd = spent_usd + unconfirmed_usd
        self._open_reservations = 0
        self._waiters: list[asyncio.Future[None]] = []

    def try_reserve(self, usd: float) -> bool:
        """False where other reservations are in the way."""
        limit, used = self._limit_usd(), self.spent_usd + self.unconfirmed_usd
        if usd and 0 < self.unconfirmed_usd - self._held_before_usd >= self._most_held_usd:
            raise UnconfirmedError(
                f"Calls keep being dropped, and ${self.unconfirmed_usd:.4g} is held as unconfirmed "
                "in case they were billed. Check the connection and the provider's bill, then resume."
            )
        if usd and used + usd > limit:
            left = max(limit - used, 0)
            raise OutOfMoneyError(f"A call could cost ${usd:.4g}, and ${left:.4g} was left for it.")
        needed = used + self.reserved_usd + usd
        if usd and needed > limit:
            return False
        if usd and needed > self._allowed_usd:
            allowance = min(limit, needed + ALLOWANCE_STEP * limit)
            self._allow(allowance)
            self._allowed_usd = allowance
        self.reserved_usd += usd
        self._open_reservations += 1
        return True

    def settle(self, reserved_usd: float, actual_usd: float, unconfirmed_usd: float = 0.0) -> None:
        self.spent_usd += actual_usd
        self.unconfirmed_usd += unconfirmed_usd
        self._open_reservations -= 1
        # Rounding must not leave a phantom reservation that someone would wait on for ever.
        self.reserved_usd = self.reserved_usd - reserved_usd if self._open_reservations else 0.0
        self.wake()

    def wake(self) -> None:
        """Has every waiting call ask again."""
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def next_settlement(self) -> None:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        await waiter


class JobAccount:
    """One job's `Account`. It can pass its own cap by one call, but never the ledger's limit."""

    def __init__(
        self, ledger: Ledger, cap_usd: float | Callable[[], float], must_wait: Callable[[], bool] = bool
    ) -> None:
        self.spent_usd = self.saved_usd = self.unconfirmed_usd = 0.0
        self.waits: set[Wait] = set()
        self.queued = 0
        self._ledger = ledger
        self._cap_usd = cap_usd if callable(cap_usd) else lambda: cap_usd
        self._must_wait = must_wait
        self._reservations: list[float] = []

    async def reserve(self, usd: float) -> None:
        while True:
            has_room = not usd or (sum(self._reservations) < self._left_of_cap() and not self._must_wait())
            if has_room and self._ledger.try_reserve(usd):
                self._reservations.append(usd)
                return
            self.queued += 1
            try:
                await self._ledger.next_settlement()
            finally:
                self.queued -= 1

    def settle(self, reserved_usd: float, actual_usd: float, unconfirmed_usd: float = 0.0) -> None:
        self._reservations.remove(reserved_usd)
        self.spent_usd += actual_usd
        self.unconfirmed_usd += unconfirmed_usd
        self._ledger.settle(reserved_usd, actual_usd, unconfirmed_usd)

    def save(self, usd: float) -> None:
        if usd:
            self._left_of_cap()
        self.saved_usd += usd

    def _left_of_cap(self) -> float:
        """Replayed calls count, or an agent could do more where another had gone before it."""
        cost_usd = self.spent_usd + self.saved_usd
        cap_usd = self._cap_usd() if cost_usd or self._reservations else math.inf
        if cost_usd >= cap_usd:
            raise JobCapError(f"The job spent its cap of ${cap_usd:.4g} (search.max_job_usd).")
        return cap_usd - cost_usd
