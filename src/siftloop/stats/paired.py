"""Inference on paired differences, one per task."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MOST_ENUMERATED = 13
_CHUNK = 2_000_000


def sign_flip_interval(
    differences: Sequence[float], level: float = 0.05, seed: int = 0
) -> tuple[float, float]:
    """The shifts that a two-sided sign-flip test at `level` does not reject. Its ends may be infinite.

    Flipping the signs of a subset moves the total of `d - shift` down exactly when the subset's mean is above
    `shift`, so the test inverts into order statistics of subset means (Hartigan, 1969). Random subsets keep
    the test valid, since the observed signs count as one more draw.
    """
    values = np.asarray(differences, dtype=float)
    sums, sizes = (
        _all_subsets(values) if len(values) <= MOST_ENUMERATED else _some_subsets(values, level, seed)
    )
    rank = math.floor(level / 2 * (len(sums) + 1) + 1e-9)
    # A flip of nothing ties with the observed total at every shift, and so counts against both ends.
    means = np.sort(np.round(sums[sizes > 0] / sizes[sizes > 0], 12))
    rank -= len(sums) - len(means)
    if rank < 1:
        return -math.inf, math.inf
    return float(means[rank - 1]) + 0.0, float(means[-rank]) + 0.0


def mean_is_above(differences: Sequence[float], floor: float, worst: float, level: float) -> bool:
    """Whether the mean is shown to exceed `floor`, given that no difference can be below `worst`.

    A sign-flip test takes a few ties for proof that nothing was lost. This one asks how likely the sample
    would be under the closest distribution with mean `floor`, which may hide rare large losses.
    """
    if floor <= worst:
        return True
    gains = (np.asarray(differences, dtype=float) - floor) / (floor - worst)
    stakes = np.linspace(0, 1 - 1e-9, 201)
    evidence = max(float(np.log1p(stake * gains).sum()) for stake in stakes)
    return evidence >= -math.log(level)


Subsets = tuple[NDArray[np.float64], NDArray[np.int64]]


def _all_subsets(values: NDArray[np.float64]) -> Subsets:
    chosen = (np.arange(1, 2 ** len(values))[:, None] >> np.arange(len(values))) & 1
    return chosen @ values, chosen.sum(axis=1)


def _some_subsets(values: NDArray[np.float64], level: float, seed: int) -> Subsets:
    distinct, counts = np.unique(values, return_counts=True)
    draws = min(max(9_999, math.ceil(200 / level) - 1), 999_999)
    rng, rows = np.random.default_rng(seed), max(_CHUNK // len(distinct), 1)
    sums, sizes = [], []
    for done in range(0, draws, rows):
        chosen = rng.binomial(counts, 0.5, size=(min(rows, draws - done), len(distinct)))
        sums.append(chosen @ distinct)
        sizes.append(chosen.sum(axis=1))
    return np.concatenate(sums), np.concatenate(sizes)
