"""Strategies side by side: the same seeds for each, summed up as means with standard errors."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from siftloop.core.config import SearchConfig
from siftloop.core.strategy import Strategy
from siftloop.simulation.matrix import Matrix
from siftloop.simulation.search import simulate_matrix, simulate_world
from siftloop.simulation.spec import WorldSpec
from siftloop.strategies.catalog import make_strategy
from siftloop.strategies.uniform import Uniform

Figures = dict[str, float]


class Entry(NamedTuple):
    """One search, in a form that can be sent to another process."""

    arena: WorldSpec | Matrix
    search: SearchConfig
    budget: float
    """Dollars in a world, and trials in a matrix."""
    seed: int


def contestant(search: SearchConfig) -> Strategy:
    return Uniform() if search.strategy == "uniform" else make_strategy(search, Path.cwd())


def play(entry: Entry) -> Figures:
    arena, search, budget, seed = entry
    strategy = partial(contestant, search)
    if isinstance(arena, Matrix):
        return {"regret": simulate_matrix(arena, strategy, int(budget), seed, search.workers).regret}
    run = simulate_world(
        arena,
        strategy,
        budget,
        seed,
        search.workers,
        judge=search.judge,
        max_proposals=search.max_proposals,
        max_minutes=search.max_minutes,
    )
    return {
        "score": run.score,
        "spent_usd": run.state.spent_usd,
        "patch_usd": run.state.spent_by["propose"],
        "hours": run.hours,
        "cpu_hours": run.cpu_hours,
    }


def standard_error(values: Sequence[float]) -> float | None:
    return stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def summarise(searches: Sequence[Mapping[str, float]]) -> dict[str, float | None]:
    """Each figure's mean under its own name, and its standard error as NAME_se."""
    summary: dict[str, float | None] = {}
    for name in searches[0]:
        values = [search[name] for search in searches]
        summary |= {name: fmean(values), f"{name}_se": standard_error(values)}
    return summary
