"""Inference on paired scores that stays valid however often one looks, and whenever one stops."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

_STAKES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.99])
_HALVINGS = 40


class Bets:
    """Bets on each difference in turn, at several stakes (Waudby-Smith and Ramdas, 2024).

    Where the mean gain is `shift` the bets are fair, so by Ville's inequality their wealth ever reaches
    `2 / level` with a chance of at most `level / 2` a side. That needs no assumption while scores stay
    between 0 and `top`. Beyond that, the range seen so far scales each bet, which is still exact for
    interchangeable agents. A group's stake follows its number of tasks, `sizes`.
    """

    def __init__(
        self, before: ArrayLike, after: ArrayLike, level: float, top: float = 1.0, sizes: ArrayLike = (1,)
    ) -> None:
        scores = np.array([before, after], dtype=float)
        highest = np.maximum.accumulate(scores.max(axis=0).clip(min=top))
        lowest = np.minimum.accumulate(scores.min(axis=0).clip(max=0))
        self._spans = (highest - lowest).clip(min=1e-12)
        self._gains = scores[1] - scores[0]
        self._weights = np.asarray(sizes) / np.maximum.accumulate(sizes)
        self._needed = np.log(2 / level * len(_STAKES))

    def above(self, shift: float = 0.0) -> bool:
        return self._wins(self._gains, shift)

    def below(self, shift: float = 0.0) -> bool:
        return self._wins(-self._gains, -shift)

    def interval(self) -> tuple[float, float]:
        """The shifts that are shown to be neither too low nor too high."""
        return self._lower_end(self._gains), -self._lower_end(-self._gains)

    def _wins(self, gains: NDArray[np.float64], shift: float) -> bool:
        returns = self._weights * (gains - shift) / (self._spans + max(shift, 0.0))
        wealth = np.log1p(np.outer(_STAKES, returns)).sum(axis=1)
        return bool(np.logaddexp.reduce(wealth) >= self._needed)

    def _lower_end(self, gains: NDArray[np.float64]) -> float:
        # The first midpoint is zero, so the interval always agrees with the test of no gain.
        high = float(self._spans[-1])
        low = -high
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if self._wins(gains, middle) else (low, middle)
        return high if low == 0 else low
