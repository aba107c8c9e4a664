"""Quick fits of `score ~ skill of the candidate - difficulty of the task`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from siftloop.stats.mixture import Floats

Indices = NDArray[np.intp]

_ROUNDS = 20


class Effects(NamedTuple):
    mean: Floats
    variance: Floats


class Table(NamedTuple):
    """Scores, each with the index of its candidate (row) and of its task (column)."""

    candidates: list[str]
    tasks: list[str]
    rows: Indices
    columns: Indices
    scores: Floats


def as_table(cells: Sequence[tuple[str, str, float]]) -> Table:
    names: dict[str, int] = {}
    tasks: dict[str, int] = {}
    rows = np.array([names.setdefault(cell[0], len(names)) for cell in cells])
    columns = np.array([tasks.setdefault(cell[1], len(tasks)) for cell in cells])
    return Table(list(names), list(tasks), rows, columns, np.array([cell[2] for cell in cells]))


def fit_effects(
    rows: Indices, columns: Indices, scores: Floats, noise: float | None, row_sd: float, column_sd: float
) -> tuple[Effects, Effects]:
    """The likeliest skills (rows) and difficulties (columns), each with its variance given all the others.

    With `noise` None the difference is the logit of the score; otherwise the score itself, plus noise of
    that variance. Skills are shrunk towards their own mean and difficulties towards 0.
    """
    skill, difficulty = np.zeros(rows.max() + 1), np.zeros(columns.max() + 1)

    def step(index: Indices, sign: int, offset: Floats, sd: float) -> tuple[Floats, Floats]:
        margin = skill[rows] - difficulty[columns]
        if noise is None:
            p = 0.5 + 0.5 * np.tanh(margin / 2)
            pull, weight = scores - p, p * (1 - p)
        else:
            pull, weight = (scores - margin) / noise, np.full(len(rows), 1 / noise)
        variance = 1 / (np.bincount(index, weight) + sd**-2)
        move = (sign * np.bincount(index, pull) - offset / sd**2) * variance
        return move if noise else move.clip(-1, 1), variance

    for _ in range(_ROUNDS):
        move, row_variance = step(rows, 1, skill - skill[rows].mean(), row_sd)
        skill += move
        move, column_variance = step(columns, -1, difficulty, column_sd)
        difficulty += move
        level = difficulty.mean()
        skill, difficulty = skill - level, difficulty - level
    return Effects(skill, row_variance), Effects(difficulty, column_variance)


def unexplained(rows: Indices, columns: Indices, scores: Floats) -> tuple[float, int]:
    """The sum of squares that neither rows nor columns account for, and its degrees of freedom."""
    left = scores.copy()
    groups = [(index, np.bincount(index)) for index in (columns, rows)]
    for _ in range(_ROUNDS):
        for index, counts in groups:
            left -= (np.bincount(index, left) / counts)[index]
    return float(left @ left), max(0, int(len(scores) - rows.max() - columns.max() - 1))
