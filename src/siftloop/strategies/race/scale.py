"""How scores map to skill: as logits for tasks that are passed or failed, and linearly for any others."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from siftloop.stats.two_way import as_table, unexplained
from siftloop.strategies.race.history import Observed


class Scale(NamedTuple):
    """Where `noise` is set, a score is `centre + unit * (skill - difficulty + e)`, and var(e) is `noise`."""

    centre: float = 0.0
    unit: float = 1.0
    noise: float | None = None


def fit_scale(outcomes: Sequence[Observed]) -> Scale:
    """The figures are rounded, since every change in them means that the belief is built anew."""
    ends = sum(outcome.score in (0, 1) for outcome in outcomes)
    if ends >= 0.6 * len(outcomes) and all(0 <= outcome.score <= 1 for outcome in outcomes):
        return Scale()
    _, tasks, rows, columns, scores = as_table([outcome[:3] for outcome in outcomes])
    spread = float(scores.std()) if np.ptp(scores) else abs(float(scores[0])) / 10
    # Across many pass-or-fail tasks, scores spread over about three logits' worth. This matches that.
    unit = _rounded(spread / min(3, math.sqrt(len(tasks))))
    squares, freedom = unexplained(rows, columns, (scores - scores.mean()) / unit)
    guess = 0.1 if len(tasks) == 1 else 2.0
    noise = (squares + guess) / (freedom + 1)
    return Scale(unit * round(float(scores.mean()) / unit), unit, _rounded(noise))


def _rounded(value: float) -> float:
    return 2 ** (round(2 * math.log2(max(value, 1e-100))) / 2)
