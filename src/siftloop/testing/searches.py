# mypy: ignore-errors
"""Small searches through the real engine, in a world whose outcomes a test can bend."""

import asyncio

from threadpoolctl import threadpool_limits

from siftloop.core.events import Began, Limits, Plan
from siftloop.core.state import RunState
from siftloop.engine.loop import Engine
from siftloop.simulation.executor import SimulatedExecutor
from siftloop.simulation.skills import SkillWorld
from siftloop.simulation.spec import load_world


class BentWorld(SkillWorld):
    """`bend(job, outcome)` may change each outcome in place."""

    def __init__(self, bend=None, seed=0, free=False, **changes):
        super().__init__(load_world("paper", {"search_tasks": 12, "start_score": 0.4} | changes), seed)
        self.bend, self.free = bend, free

    def quote(self, job):
        quote = super().quote(job)
        return quote._replace(usd=0.0) if self.free else quote

    def perform(self, number, job):
        outcome = super().perform(number, job)
        if self.bend:
            self.bend(job, outcome)
        return outcome


def new_state(tasks, judges=("judge",), seed=0, budget_usd=15.0, workers=4, **limits):
    plan = Plan(strategy="test", seed=seed, tasks=tuple(tasks), judges=judges)
    limits = Limits(budget_usd=budget_usd, max_job_usd=1e9, workers=workers, **limits)
    return RunState(Began(0, plan, limits, commit=""))


def search(decide, world=None, **options):
    world = world or BentWorld()
    state = new_state(world.tasks, **{"judges": world.judges} | options)
    with threadpool_limits(1, "blas"):  # As in a run. On a busy machine its threads would only spin.
        asyncio.run(Engine(state, None, SimulatedExecutor(world)).drive(decide))
    return state


def jobs_of(state, kind):
    return [record for record in state.jobs if record.job.kind == kind]
