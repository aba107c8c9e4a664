"""One simulated search, and many of them spread over processes."""

import asyncio
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

from threadpoolctl import threadpool_limits

from siftloop.core.events import Began, JobEnded, JobStarted, Limits, Plan, Ruled
from siftloop.core.jobs import Child, Propose
from siftloop.core.search import START
from siftloop.core.state import RunState
from siftloop.core.strategy import Strategy
from siftloop.engine.loop import Engine
from siftloop.simulation.causes import CauseWorld
from siftloop.simulation.executor import SimulatedExecutor
from siftloop.simulation.matrix import Matrix, Pool
from siftloop.simulation.skills import SkillWorld
from siftloop.simulation.spec import CauseSpec, WorldSpec
from siftloop.simulation.world import World

Argument = TypeVar("Argument")
Value = TypeVar("Value")


class WorldSearch(NamedTuple):
    score: float
    """The pick's true pass rate on the held-out tasks."""
    hours: float
    cpu_hours: float
    state: RunState
    world: World[Any]


class MatrixSearch(NamedTuple):
    regret: float
    state: RunState


def make_world(spec: WorldSpec, seed: int) -> World[Any]:
    return CauseWorld(spec, seed) if isinstance(spec, CauseSpec) else SkillWorld(spec, seed)


def simulate_world(
    spec: WorldSpec,
    make_strategy: Callable[[], Strategy],
    budget_usd: float,
    seed: int,
    workers: int = 1,
    *,
    judge: bool = True,
    max_proposals: int | None = None,
    max_minutes: float | None = None,
) -> WorldSearch:
    world = make_world(spec, seed)
    plan = Plan(strategy="simulated", seed=seed, tasks=world.tasks, judges=world.judges if judge else ())
    limits = Limits(
        budget_usd=budget_usd,
        max_job_usd=float("inf"),
        workers=workers,
        max_proposals=max_proposals,
        max_minutes=max_minutes,
        reuse=bool(spec.reuse_share),
    )
    state, executor = RunState(Began(0, plan, limits, commit="")), SimulatedExecutor(world)
    pick = _search(state, executor, make_strategy())
    return WorldSearch(
        world.true_score(pick), executor.now() / 3600, executor.busy_seconds / 3600, state, world
    )


def simulate_matrix(
    matrix: Matrix, make_strategy: Callable[[], Strategy], trials: int, seed: int, workers: int = 1
) -> MatrixSearch:
    """The pool stands as admitted children of a start that cannot be run or picked. A trial costs $1."""
    pool = Pool(matrix, seed)
    plan = Plan(strategy="simulated", seed=seed, tasks=pool.tasks, max_runs=pool.runs)
    limits = Limits(budget_usd=trials, max_job_usd=float("inf"), workers=workers, max_proposals=0)
    state = RunState(Began(0, plan, limits, commit=""))
    state.apply(Ruled(0, START, "It only stands for what the pool has in common."))
    for number, agent in enumerate(pool.agents):
        state.apply(JobStarted(0, number, Propose(START)))
        state.apply(JobEnded(0, number, result=Child(commit="")))
        state.apply(Ruled(0, agent))
    pick = _search(state, SimulatedExecutor(pool), make_strategy())
    # A strategy that names no agent of the pool does as well as a random pick.
    return MatrixSearch(pool.regret.get(pick, pool.regret[pool.agents[0]]), state)


def _search(state: RunState, executor: SimulatedExecutor, strategy: Strategy) -> str:
    asyncio.run(Engine(state, None, executor).drive(strategy.next))
    return strategy.standings(state.search).pick


def in_processes(
    function: Callable[[Argument], Value], items: Sequence[Argument], processes: int | None = None
) -> Iterator[Value]:
    """`map` over fresh processes, each with one BLAS thread. The function must be picklable."""
    processes = min(processes or os.cpu_count() or 1, len(items))
    if processes <= 1:
        with threadpool_limits(1, "blas"):
            yield from map(function, items)
        return
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(function, items)
    finally:
        pool.shutdown(cancel_futures=True)
