"""Strengths from pairwise preferences, with P(i beats j) = t[i] / (t[i] + t[j])."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MOST_ROUNDS = 100
TOLERANCE = 1e-6
LONGEST_STEP = 2.0


def strengths(players: int, wins: Sequence[tuple[int, int]], virtual_wins: float) -> NDArray[np.float64]:
    """The likeliest strengths, scaled to a mean of 1, given (winner, loser) pairs.

    Every ordered pair also gets `virtual_wins`, which must be positive and keeps the answer finite. Newton's
    method reaches the same point as the usual fixed-point iteration, in a few rounds at any prior.
    """
    table = np.full((players, players), float(virtual_wins))
    np.add.at(table, tuple(np.array(wins, dtype=np.intp).reshape(-1, 2).T), 1)
    games, won = table + table.T, table.sum(axis=1)
    strength = np.ones(players)
    for _ in range(MOST_ROUNDS):
        chance = strength[:, None] / (strength[:, None] + strength)
        expected = games * chance
        weight = expected * chance.T
        # The likelihood ignores a common factor; the added constant pins it.
        curvature = np.diag(weight.sum(axis=1)) - weight + 1
        step = np.linalg.solve(curvature, won - expected.sum(axis=1))
        longest = float(np.abs(step).max())
        strength *= np.exp(step * (LONGEST_STEP / max(longest, LONGEST_STEP)))
        if longest < TOLERANCE:
            break
    return strength / float(strength.mean())
