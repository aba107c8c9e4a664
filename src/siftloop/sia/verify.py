"""Executing recorded agents, to see whether they get the scores on record."""

from functools import partial
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from siftloop.api import planning
from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.runtime import as_config, open_runtime
from siftloop.core.config import Config
from siftloop.core.config_file import dump_config, parse_config
from siftloop.core.errors import InputError
from siftloop.engine.evaluation import run_trials
from siftloop.engine.loop import Engine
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
        commits = [runtime.sources.add(with_requirements(each.agent)) for each in loop.generations]
        plan, limits = planning.evaluation_plan(runtime, [task]), planning.make_limits(runtime)
        engine, checks = runtime.evaluation(plan, limits, commits), []
        for generation, candidate in zip(loop.generations, engine.state.search.by_id, strict=True):
            executed, note = await _execute(engine, candidate, task)
            recorded = generation.reading.value if generation.reading else None
            same = recorded is None or (executed is not None and _agrees(recorded, executed))
            checks.append(Check(generation.number, recorded, executed, same, note))
    return checks


def _agrees(recorded: float, executed: float) -> bool:
    is_rounded = round(recorded, 4) == recorded
    return abs(executed - recorded) <= (TOLERANCE if is_rounded else min(TOLERANCE, abs(recorded) / 100))


async def _execute(engine: Engine, candidate: str, task: str) -> tuple[float | None, str]:
    """The score, and what went wrong."""
    state, first = engine.state, len(engine.state.jobs)
    await run_trials(engine, [candidate], [task], repeats=state.plan.repeats)
    ends = [job.end for job in state.jobs[first:] if job.end]
    if not (counted := [end for end in ends if end.sequel == "count"]):
        # What the world did wrong says nothing about the recording.
        why = engine.halt[1] if engine.halt else ends[0].detail
        raise InputError(f"The recordings could not be checked. {why}")
    scores = [fmean(items.values()) for end in counted if (items := state.item_scores(end.result))]
    return state.objective.orient(fmean(scores)) if scores else None, counted[0].detail
