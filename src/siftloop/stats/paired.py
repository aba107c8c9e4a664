"""Inference on paired differences, one for each task, or the mean of each group of related tasks."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MOST_ENUMERATED = 13
MOST_WIDENED = 2_000
"""Among more distinct differences than this, one that was not seen changes nothing."""
_CHUNK = 2_000_000

Sizes = Sequence[int] | None
"""How many tasks each difference stands for. By default, one."""


def gain_interval(
    differences: Sequence[float], level: float, span: float, sizes: Sizes = None
) -> tuple[float, float]:
    """An interval for the mean that excludes zero exactly where the sign-flip test does.

    That test's own interval shrinks to a point where all tasks come out alike, so each end also allows for
    a difference that the sample has missed: as large as any seen, or the scores' whole `span` where most tie.
    """
    values = np.abs(differences)
    unseen = span if 2 * np.count_nonzero(values > 1e-12) <= len(values) else float(values.max())
    low, high = sign_flip_interval(differences, level, sizes=sizes)
    wide_low, wide_high = _allowing_for(unseen, *_distinct(differences, sizes), level)
    low = min(low, max(wide_low, low / 2) if low > 0 else wide_low)
    high = max(high, min(wide_high, high / 2) if high < 0 else wide_high)
    return max(low, -span), min(high, span)


def sign_flip_interval(
    differences: Sequence[float], level: float = 0.05, seed: int = 0, sizes: Sizes = None
) -> tuple[float, float]:
    """The shifts that a two-sided sign-flip test at `level` does not reject. Its ends may be infinite.

    Flipping the signs of a subset moves the total of `d - shift` down exactly when the subset's mean is above
    `shift`, so the test inverts into order statistics of subset means (Hartigan, 1969). Random subsets keep
    the test valid, since the observed signs count as one more draw.
    """
    if len(differences) <= MOST_ENUMERATED:
        sums, tasks = _all_subsets(_totals(differences, sizes)).T
    else:
        sums, tasks = _some_subsets(*_distinct(differences, sizes), level, seed).T
    rank = math.floor(level / 2 * (len(sums) + 1) + 1e-9)
    # A flip of nothing ties with the observed total at every shift, and so counts against both ends.
    means = np.sort(np.round(sums[tasks > 0] / tasks[tasks > 0], 12))
    rank -= len(sums) - len(means)
    if rank < 1:
        return -math.inf, math.inf
    return float(means[rank - 1]) + 0.0, float(means[-rank]) + 0.0


def mean_is_above(
    differences: Sequence[float], floor: float, worst: float, level: float, sizes: Sizes = None
) -> bool:
    """Whether the mean is shown to exceed `floor`, given that no difference can be below `worst`.

    A sign-flip test takes a few ties for proof that nothing was lost. This one asks how likely the sample
    would be under the closest distribution with mean `floor`, which may hide rare large losses.
    """
    if floor <= worst:
        return True
    totals, weights = _totals(differences, sizes).T
    gains = (totals - weights * floor) / (weights.max() * (floor - worst))
    stakes = np.linspace(0, 1 - 1e-9, 201)
    evidence = max(float(np.log1p(stake * gains).sum()) for stake in stakes)
    return evidence >= -math.log(level)


Totals = NDArray[np.float64]
"""Rows of a sum of differences and the number of tasks in it."""


def _totals(differences: Sequence[float], sizes: Sizes) -> Totals:
    weights = np.ones(len(differences)) if sizes is None else np.asarray(sizes, dtype=float)
    return np.column_stack([np.round(weights * differences, 14), weights])


def _distinct(differences: Sequence[float], sizes: Sizes) -> tuple[Totals, NDArray[np.intp]]:
    return np.unique(_totals(differences, sizes), axis=0, return_counts=True)


def _all_subsets(totals: Totals) -> Totals:
    chosen = (np.arange(1, 2 ** len(totals))[:, None] >> np.arange(len(totals))) & 1
    return chosen @ totals


def _some_subsets(distinct: Totals, counts: NDArray[np.intp], level: float, seed: int) -> Totals:
    rng, draws = np.random.default_rng(seed), min(max(9_999, math.ceil(200 / level) - 1), 999_999)
    return np.concatenate(
        [rng.binomial(counts, 0.5, size) @ distinct for size in _chunks(draws, len(counts))]
    )


def _allowing_for(
    unseen: float, distinct: Totals, counts: NDArray[np.intp], level: float
) -> tuple[float, float]:
    """Gaffke's (2005) bounds: quantiles of the mean under random weights, with one extreme difference added.

    Where differences are 0 or 1, the upper one is Clopper and Pearson's.
    """
    if len(counts) > MOST_WIDENED:
        return math.inf, -math.inf
    rng, draws = np.random.default_rng(0), min(max(4_000, math.ceil(40 / level)), 200_000)
    weighted = [rng.standard_gamma(counts, size) @ distinct for size in _chunks(draws, len(counts))]
    sums, tasks = np.concatenate(weighted).T
    added = rng.standard_exponential(draws) * np.average(distinct[:, 1], weights=counts)
    low = np.quantile((sums - unseen * added) / (tasks + added), level / 2)
    high = np.quantile((sums + unseen * added) / (tasks + added), 1 - level / 2)
    return round(float(low), 12), round(float(high), 12)


def _chunks(rows: int, columns: int) -> list[tuple[int, int]]:
    most = max(_CHUNK // columns, 1)
    return [(min(most, rows - done), columns) for done in range(0, rows, most)]
