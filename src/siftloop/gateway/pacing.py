"""Slowing all jobs' calls to one model down to what its provider accepts."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from typing import NamedTuple

MINUTE_S = 60.0
LONG_REFUSAL_S = 2.0
"""A provider that refuses for less, and seldom, is busy for a moment. That says nothing about its limit."""
LONGEST_GAP_S = 30.0
_SPEED_UP = 0.0005
"""Each call since the last refusal adds this to the share by which the next one shortens the gap."""
_MOST_SLOWING = 2.5
"""Against the best minute so far, which under a token bucket holds twice the limit."""
_NO_GAP_S = 0.01
_MARGIN = 1.01
"""Calls do not all take equally long to arrive."""


class RateLimit(NamedTuple):
    """What a status 429 says."""

    wait_s: float = 0.0
    """0 where no wait is stated."""
    per_minute: bool = False


class Pacer:
    """Lets calls through in order, with a gap between two and a most at once. Refusals teach it both."""

    def __init__(self) -> None:
        self.passed = 0
        self.rounds = 0
        """The refusals so far, where those of calls that were sent together count as one."""
        self._least_gap_s = self._gap_s = self._proven_gap_s = 0.0
        self._most_at_once, self.at_once = math.inf, 0
        self._raise_after, self._raise_by = 0, 1
        self._turns = asyncio.Lock()
        self._left = asyncio.Event()
        self._open_at = self._last_sent = -math.inf
        self._stagger_s = 0.0
        self._accepted: deque[float] = deque()
        """When the recent calls were sent, less those that were refused."""
        self._recoveries: deque[float] = deque(maxlen=64)
        """When calls were accepted again after refusals."""
        self._refusals: deque[bool] = deque(maxlen=20)
        self._refused_since = self._refused_at = -math.inf
        self._calm = self._first_round = 0
        self._best_minute = 1

    def limit(self, requests_per_minute: float) -> None:
        self._least_gap_s = max(self._least_gap_s, _MARGIN * MINUTE_S / requests_per_minute)

    async def enter(self) -> float:
        """Wait for a turn, which `leave` must end. Gives the time."""
        clock = asyncio.get_running_loop().time
        async with self._turns:
            while True:
                gap_s = max(self._least_gap_s, self._gap_s, self._stagger_s)
                if (wait_s := max(self._open_at, self._last_sent + gap_s) - clock()) > 1e-6:
                    await asyncio.sleep(wait_s)
                elif self.at_once >= self._most_at_once:
                    self._left.clear()
                    await self._left.wait()
                else:
                    break
        self.at_once += 1
        self._last_sent = now = clock()
        self._accepted.append(now)
        while self._accepted[0] < now - 3 * MINUTE_S:
            self._accepted.popleft()
        return now

    def leave(self, sent: float, refusal: RateLimit | None = None) -> None:
        self.at_once -= 1
        self._left.set()
        self._refusals.append(refusal is not None)
        if refusal is None:
            self.passed += 1
            self._speed_up(sent)
            return
        with suppress(ValueError):
            self._accepted.remove(sent)
        now = asyncio.get_running_loop().time()
        if self.at_once and not (refusal.per_minute or self._gap_s) and refusal.wait_s < 5:
            self._most_at_once = min(self._most_at_once, self.at_once)
            self._raise_after, self._raise_by = max(10, 2 * self.at_once), 1
            self._open_at = max(self._open_at, now + refusal.wait_s)
        elif sent >= self._open_at:
            self._most_at_once = math.inf
            self._slow_down(now, refusal.wait_s)

    def pause(self, seconds: float, stagger_s: float) -> None:
        """After the pause calls go `stagger_s` apart, so that one refusal can hold back the rest."""
        if self._most_at_once == math.inf:
            self._open_at = max(self._open_at, asyncio.get_running_loop().time() + seconds)
            self._stagger_s = stagger_s

    def _speed_up(self, sent: float) -> None:
        if sent > self._refused_at:
            self._calm += 1
            self._gap_s *= 1 - min(_SPEED_UP * self._calm, 0.1)
            if self._gap_s < max(_NO_GAP_S, self._proven_gap_s / 2):  # The limit has been lifted.
                self._gap_s = self._proven_gap_s = 0.0
            if self._calm >= 10:
                self._stagger_s = 0.0
        if self.at_once + 1 >= self._most_at_once:
            self._raise_after -= 1
            if self._raise_after <= 0:
                self._most_at_once += self._raise_by
                self._raise_after, self._raise_by = max(10, 2 * self.at_once), 2 * self._raise_by

    def _slow_down(self, now: float, wait_s: float) -> None:
        """Set the gap to what the provider has lately accepted, counted up to the end of its refusals."""
        recovered = next((sent for sent in self._accepted if sent > self._refused_at), None)
        if recovered is not None or not self.rounds:
            if recovered is not None and self.rounds:
                self._recoveries.append(recovered)
            self._refused_since, self._first_round = now, self.rounds
        self.rounds += 1
        self._refused_at, self._calm = now, 0
        until, rounds = now + wait_s, self.rounds - self._first_round
        lasted_s, minute_ago = until - self._refused_since, until - 1.05 * MINUTE_S
        since = next((at for at in self._recoveries if at > minute_ago), minute_ago)
        calls = [sent for sent in self._accepted if sent >= since]
        self._best_minute = max(self._best_minute, sum(sent > now - MINUTE_S for sent in self._accepted))
        # One refusal among a few calls may never come again.
        if calls and (self._recoveries or (len(calls) >= 10 and lasted_s > MINUTE_S / 8)):
            # Refusals that come at any speed must not slow the calls further and further.
            slowest_s = min(LONGEST_GAP_S, _MOST_SLOWING * MINUTE_S / self._best_minute)
            gap_s = min((until - calls[0]) / len(calls), slowest_s)
            is_long = wait_s >= LONG_REFUSAL_S if wait_s else lasted_s >= LONG_REFUSAL_S and rounds >= 4
            if is_long or self._proven_gap_s:
                self._gap_s = self._proven_gap_s = gap_s
            elif sum(self._refusals) > len(self._refusals) / 4:
                self._gap_s = min(gap_s, lasted_s, 1.0)
        if not wait_s:
            self._open_at = now + max(self._proven_gap_s, min(lasted_s, MINUTE_S / 8))
