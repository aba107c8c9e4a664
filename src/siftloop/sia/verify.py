"""Executing recorded agents, to see whether they get the scores on record."""

from functools import partial
from pathlib import Path
from statistics import fmean

import msgspec
from msgspec import Struct

from siftloop.api import planning
from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.evaluate import unrecorded_engine
from siftloop.api.runtime import Runtime, as_config, open_runtime
from siftloop.core.config import Config
from siftloop.core.config_file import dump_config, parse_config
from siftloop.core.errors import InputError
from siftloop.core.jobs import Scored
from siftloop.core.search import START
from siftloop.engine.verdict import held_out_trials
from siftloop.sia.benchmark.script import Script
from siftloop.sia.benchmark.target import TARGET, agent_table, with_requirements
from siftloop.sia.generations import Loop
from siftloop.sia.project import SiaProject

TOLERANCE = 5e-5 + 1e-12
"""Recordings may give only four decimal places."""


class Check(Struct, frozen=True):
    generation: int
    recorded: float | None
    executed: float | None
    reproduces: bool
    note: str = ""


def verify(project: SiaProject, recordings: Path, loop: Loop) -> list[Check]:
    for each in [] if project.config.models.agent else loop.generations:
        if (path := recordings / each.name / TARGET).is_file() and Script.read(path).calls_a_model:
            raise InputError(
                f"The agent of {each.name} calls a model. To verify it, name one under [models.agent]."
            )
    data = dump_config(project.config)
    data.setdefault("agent", agent_table(project.task, recordings.absolute()))
    data["tasks"].setdefault("lower_is_better", loop.objective.lower_is_better)
    return run_blocking(
        partial(_verify, as_config(parse_config(data, project.config.folder)), recordings, loop)
    )


async def _verify(config: Config, recordings: Path, loop: Loop, _: Interrupts) -> list[Check]:
    async with open_runtime(config, ["agent"], recordings) as runtime:
        [task] = (task.id for task in runtime.task_set.tasks)
        if left_out := await runtime.prepare([task]):
            raise InputError(planning.describe_left_out(left_out)[0])
        checks, left_usd = [], planning.make_limits(runtime, 1).budget_usd
        for generation in loop.generations:
            commit = runtime.sources.add(with_requirements(generation.agent))
            executed, note, usd = await _execute(runtime, task, commit, left_usd)
            left_usd = max(left_usd - usd, 0.0)
            recorded = generation.reading.value if generation.reading else None
            same = recorded is None or (executed is not None and _agrees(recorded, executed))
            checks.append(Check(generation.number, recorded, executed, same, note))
    return checks


def _agrees(recorded: float, executed: float) -> bool:
    is_rounded = round(recorded, 4) == recorded
    return abs(executed - recorded) <= (TOLERANCE if is_rounded else min(TOLERANCE, abs(recorded) / 100))


async def _execute(
    runtime: Runtime, task: str, commit: str, budget_usd: float
) -> tuple[float | None, str, float]:
    """The score, what went wrong, and the cost."""
    limits = msgspec.structs.replace(planning.make_limits(runtime, 1), budget_usd=budget_usd)
    engine = unrecorded_engine(runtime, [task], commit, limits)
    await engine.drive(held_out_trials(engine.state, [START], [task]))
    ends = [job.end for job in engine.state.jobs if job.end and job.end.sequel == "count"]
    if not ends:
        # What the world did wrong says nothing about the recording.
        details = [job.end.detail for job in engine.state.jobs if job.end]
        raise InputError(
            f"The recordings could not be checked. {engine.halt[1] if engine.halt else details[0]}"
        )
    scores = [fmean(e.result.items.values()) for e in ends if isinstance(e.result, Scored) and e.result.items]
    return fmean(scores) if scores else None, ends[0].detail, engine.state.spent_usd
