"""Small searches through the real engine, in a world whose outcomes a test can bend."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from threadpoolctl import threadpool_limits

from siftloop.core.events import Began, Limits, Plan
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Job, Judge
from siftloop.core.state import JobRecord, RunState
from siftloop.engine.loop import Decide, Engine
from siftloop.simulation.executor import Quote, SimulatedExecutor
from siftloop.simulation.skills import SkillWorld
from siftloop.simulation.spec import load_world

Bend = Callable[[Job, JobOutcome], None]


class BentWorld(SkillWorld):
    """`bend(job, outcome)` may change each outcome in place."""

    def __init__(self, bend: Bend | None = None, seed: int = 0, free: bool = False, **changes: Any) -> None:
        super().__init__(load_world("paper", {"search_tasks": 12, "start_score": 0.4} | changes), seed)
        self.bend, self.free = bend, free

    def quote(self, job: Job) -> Quote:
        quote = super().quote(job)
        return quote._replace(usd=0.0) if self.free else quote

    def perform(self, number: int, job: Job) -> JobOutcome:
        outcome = super().perform(number, job)
        if self.bend:
            self.bend(job, outcome)
        return outcome


def new_state(
    tasks: Iterable[str],
    judges: tuple[Judge, ...] = ("judge",),
    seed: int = 0,
    budget_usd: float = 15.0,
    workers: int = 4,
    **limits: Any,
) -> RunState:
    plan = Plan(strategy="test", seed=seed, tasks=tuple(tasks), judges=judges)
    given = Limits(budget_usd=budget_usd, max_job_usd=1e9, workers=workers, **limits)
    return RunState(Began(0, plan, given, commit=""))


def search(decide: Decide, world: BentWorld | None = None, **options: Any) -> RunState:
    world = world or BentWorld()
    options.setdefault("judges", world.judges)
    state = new_state(world.tasks, **options)
    with threadpool_limits(1, "blas"):  # As in a run. On a busy machine its threads would only spin.
        asyncio.run(Engine(state, None, SimulatedExecutor(world)).drive(decide))
    return state


def jobs_of(state: RunState, kind: str) -> list[JobRecord]:
    return [record for record in state.jobs if record.job.kind == kind]
