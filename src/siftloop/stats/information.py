"""What it is worth to measure something before choosing between two options."""

import numpy as np

from siftloop.stats.mixture import Floats


def shift(shared: Floats, variance: Floats, information: Floats) -> Floats:
    """The standard deviation of the move in a quantity's mean, when a signal is measured with this precision.

    `variance` is the signal's own, and `shared` its covariance with the quantity.
    """
    moves: Floats = shared * np.sqrt(information / (1 + variance * information))
    return moves


def expected_gain(lead: Floats | float, moves: Floats) -> Floats:
    """The gain from being free to switch, once a `lead` has moved by a normal amount with this deviation."""
    z = np.abs(lead) / (moves + 1e-12)
    # The normal loss function, which numpy lacks, to within 2% as far as z = 3.
    gains: Floats = 0.3989 * moves * np.exp(-z * (1.253 + z * (0.293 + 0.021 * z)))
    return gains
