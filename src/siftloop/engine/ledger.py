"""The hard cap: every call reserves its worst case here before it is sent."""

import asyncio
import math
from collections.abc import Callable

from siftloop.core.errors import JobCapError, OutOfMoneyError

ALLOWANCE_STEP = 0.0025
"""The share of the limit that is journalled ahead of need, so that most calls wait for no disk write."""


class Ledger:
    """Keeps `spent + reserved` within both the limit and the last allowance that reached the disk."""

    def __init__(
        self, spent_usd: float, limit_usd: Callable[[], float], allow: Callable[[float], None]
    ) -> None:
        self.spent_usd = spent_usd
        self.reserved_usd = 0.0
        self._limit_usd = limit_usd
        self._allow = allow
        self._allowed_usd = spent_usd
        self._open_reservations = 0
        self._waiters: list[asyncio.Future[None]] = []

    def try_reserve(self, usd: float) -> bool:
        """False where other reservations are in the way."""
        limit = self._limit_usd()
        if usd and self.spent_usd + usd > limit:
            left = max(limit - self.spent_usd, 0)
            raise OutOfMoneyError(f"A call could cost ${usd:.4g}, and ${left:.4g} was left for it.")
        needed = self.spent_usd + self.reserved_usd + usd
        if usd and needed > limit:
            return False
        if usd and needed > self._allowed_usd:
            allowance = min(limit, needed + ALLOWANCE_STEP * limit)
            self._allow(allowance)
            self._allowed_usd = allowance
        self.reserved_usd += usd
        self._open_reservations += 1
        return True

    def settle(self, reserved_usd: float, actual_usd: float) -> None:
        self.spent_usd += actual_usd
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
        self.spent_usd = 0.0
        self._ledger = ledger
        self._cap_usd = cap_usd if callable(cap_usd) else lambda: cap_usd
        self._must_wait = must_wait
        self._reservations: list[float] = []

    async def reserve(self, usd: float) -> None:
        while True:
            in_flight = sum(self._reservations)
            cap_usd = self._cap_usd() if self.spent_usd or in_flight else math.inf
            if usd and self.spent_usd >= cap_usd:
                raise JobCapError(f"The job spent its cap of ${cap_usd:.4g} (search.max_job_usd).")
            has_room = not usd or (self.spent_usd + in_flight < cap_usd and not self._must_wait())
            if has_room and self._ledger.try_reserve(usd):
                self._reservations.append(usd)
                return
            await self._ledger.next_settlement()

    def settle(self, reserved_usd: float, actual_usd: float) -> None:
        self._reservations.remove(reserved_usd)
        self.spent_usd += actual_usd
        self._ledger.settle(reserved_usd, actual_usd)
