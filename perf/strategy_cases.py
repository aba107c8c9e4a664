"""Running a simulated case over many seeds, each only once for a given version of the code."""

import ast
import json
import sqlite3
import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np

import siftloop
from siftloop.core.cache import cache_folder, digest
from siftloop.core.config import SearchConfig
from siftloop.simulation.contest import Entry, play
from siftloop.simulation.matrix import load_matrix
from siftloop.simulation.search import in_processes
from siftloop.simulation.spec import WorldSpec

SOURCE = Path(siftloop.__file__).parent
WORLD_FILES = ("world", "skills", "causes")
TOP_SHARE = 0.4
"""Pools come from a matrix's best agents, which are the hard ones to tell apart."""


@dataclass(frozen=True)
class Case:
    arena: WorldSpec | Path
    strategy: str
    budget: float
    workers: int = 1
    judge: bool = True
    settings: tuple = ()
    max_minutes: float | None = None


def case(arena, strategy, budget, workers=1, judge=True, **settings):
    return Case(arena, strategy, float(budget), workers, judge, tuple(sorted(settings.items())))


class Runner:
    """The cache knows the strategy's and the world's source, not the engine's: `fresh` ignores it."""

    def __init__(self, seeds, processes, fresh):
        self.seeds, self._processes, self._fresh = seeds, processes, fresh
        self._played = set()
        cache_folder().mkdir(parents=True, exist_ok=True)
        self._db = sqlite3.connect(cache_folder() / "simulated-searches.db", timeout=60, isolation_level=None)
        self._db.execute("pragma synchronous = off")
        self._db.execute("create table if not exists searches (key text primary key, figures text)")

    def __call__(self, cases, seeds=None):
        """For each case, each figure as an array over the seeds."""
        cases, seeds = list(cases), seeds or self.seeds
        keys = {(each, seed): f"{_key(each)} {seed}" for each in cases for seed in seeds}
        missing = [item for item, key in keys.items() if self._stored(key) is None]
        if missing:
            print(f"[{len(missing)} searches to run]", file=sys.stderr, flush=True)
        for item, figures in zip(missing, in_processes(_play, missing, self._processes), strict=True):
            self._db.execute("replace into searches values (?, ?)", (keys[item], json.dumps(figures)))
            self._played.add(keys[item])
        found = {each: [self._stored(keys[each, seed]) for seed in seeds] for each in cases}
        return {
            each: {name: np.array([row[name] for row in rows]) for name in rows[0]}
            for each, rows in found.items()
        }

    def _stored(self, key):
        if self._fresh and key not in self._played:
            return None
        row = self._db.execute("select figures from searches where key = ?", (key,)).fetchone()
        return row and json.loads(row[0])


def _play(item):
    each, seed = item
    if each.strategy == "gepa":
        from gepa_rival import Setup, play_gepa

        return play_gepa(each.arena, Setup(**dict(each.settings)), each.budget, seed)
    table = {each.strategy: dict(each.settings)} if each.settings else {}
    strategy = each.strategy
    if strategy == "hill-climber":
        strategy, table = "hill_climber:HillClimber", {"custom": dict(each.settings)}
    search = SearchConfig(
        strategy=strategy, workers=each.workers, judge=each.judge, max_minutes=each.max_minutes, **table
    )
    arena = _matrix(each.arena) if isinstance(each.arena, Path) else each.arena
    return play(Entry(arena, search, each.budget, seed))


@cache
def _matrix(file):
    matrix = load_matrix(file)
    return matrix.top(round(TOP_SHARE * len(matrix.runs)))


@cache
def _key(each):
    if isinstance(each.arena, Path):
        arena = digest(each.arena, str(TOP_SHARE), _code(SOURCE / "simulation/matrix.py"))
    else:
        arena = digest(
            each.arena.model_dump_json(), *(_code(SOURCE / f"simulation/{n}.py") for n in WORLD_FILES)
        )
    limit = f" {each.max_minutes}" if each.max_minutes else ""
    options = repr((each.budget, each.workers, each.judge, each.settings)) + limit
    return digest(_source(each.strategy), arena, options)


def _source(strategy):
    if strategy == "gepa":
        return digest(version("gepa"), _code(Path(__file__).with_name("gepa_rival.py")))
    if strategy == "hill-climber":
        return digest(_code(Path(__file__).with_name("hill_climber.py")))
    own = SOURCE / "strategies" / strategy.replace("-", "_")
    files = sorted(own.glob("*.py")) or [own.with_suffix(".py")]
    if strategy == "sift":
        files.append(SOURCE / "stats/bradley_terry.py")
    if strategy == "race":
        files += [SOURCE / f"stats/{name}.py" for name in ("information", "mixture", "two_way")]
    return digest(*map(_code, [*files, SOURCE / "strategies/common.py"]))


@cache
def _code(file):
    """The file's code, without its comments and layout."""
    return ast.dump(ast.parse(file.read_bytes()))
