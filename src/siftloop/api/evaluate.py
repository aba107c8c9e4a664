"""Scoring one agent, or the tasks' own solutions, on all tasks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from siftloop.api import planning
from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.predictions import Predictions
from siftloop.api.runtime import ConfigSource, Runtime, as_config, open_runtime
from siftloop.api.search import Watch
from siftloop.core.config import Config
from siftloop.core.errors import InputError
from siftloop.core.events import Began, Halt, Limits, Plan
from siftloop.core.jobs import Scored
from siftloop.core.search import START, Candidate
from siftloop.core.state import JobRecord, RunState
from siftloop.engine.loop import Engine
from siftloop.engine.verdict import held_out_trials
from siftloop.jobs.runner import Note

RIVAL = "c1"


class TaskScore(Struct, frozen=True):
    id: str
    score: float | None
    error: str | None = None
    """Why there is no score."""
    note: str | None = None
    """How the agent failed, where it crashed or ran out of time."""


class Evaluation(Struct, frozen=True, kw_only=True):
    score: float | None
    """The mean over the tasks that have a score."""
    spent_usd: float
    tasks: list[TaskScore]
    state: Halt
    reason: str | None
    warnings: list[str]


def evaluate(
    config: ConfigSource = "siftloop.toml",
    agent: Path | str | None = None,
    *,
    reference: bool = False,
    overrides: Sequence[str] = (),
    watch: Watch | None = None,
    predictions: Path | str | None = None,
) -> Evaluation:
    """`agent` is a folder to use in place of `agent.path`. The budget holds here too.

    `predictions` is a file for the patches of SWE-bench tasks, in the official harness's format.
    """
    folder, file = (Path(path) if path else None for path in (agent, predictions))
    return run_blocking(partial(_evaluate, as_config(config, overrides), folder, reference, watch, file))


def unrecorded_engine(
    runtime: Runtime,
    tasks: Sequence[str],
    commit: str,
    limits: Limits,
    rival: str = "",
    note: Note | None = None,
) -> Engine:
    """An engine with no run folder, for held-out trials of `commit`, or of the solutions if that is empty.

    `rival` is a second agent's commit, which then runs as `RIVAL`.
    """
    config = runtime.config
    plan = Plan(
        strategy="",
        tasks=(),
        held_out=tuple(tasks),
        repeats=config.tasks.repeats,
        lower_is_better=config.tasks.lower_is_better,
        objective=config.search.objective,
        tolerance=config.search.tolerance,
    )
    state = RunState(Began(0.0, plan, limits, commit))
    state.searching = False
    if rival:
        state.search.by_id[RIVAL] = Candidate(RIVAL, 1, state.search.start, rival, "admitted")
    return Engine(state, None, runtime.executor(state, note=note))


async def _evaluate(
    config: Config,
    agent: Path | None,
    reference: bool,
    watch: Watch | None,
    predictions: Path | None,
    interrupts: Interrupts,
) -> Evaluation:
    if agent and not agent.is_dir():
        raise InputError(f"{agent} is not a folder. Name the agent's source folder.")
    if agent and config.agent:
        config = config.model_copy(update={"agent": config.agent.in_version(agent.resolve())})
    async with open_runtime(config, [] if reference else ["agent"]) as runtime:
        ids = [task.id for task in runtime.task_set.tasks]
        limits = planning.make_limits(runtime, len(ids))
        commit = "" if reference else runtime.sources.add(runtime.read_agent(agent))
        note = Predictions(predictions, runtime, reference).note if predictions else None
        left_out = await runtime.prepare(ids)
        gradable = [task for task in ids if task not in left_out]
        if commit:
            await runtime.require_start(commit, gradable)
        engine = unrecorded_engine(runtime, gradable, commit, limits, note=note)
        with interrupts.handled_by(engine.interrupt):
            await engine.drive(
                held_out_trials(engine.state, [START], gradable), watch and partial(watch, engine)
            )
    state = engine.state
    halt, reason = engine.halt or ("finished", None)
    trials = {task: state.held_out.get((START, task), []) for task in ids}
    known = [
        state.objective.orient(s)
        for each in trials.values()
        for trial in each
        if (s := _score(trial)) is not None
    ]
    # A loss has no worst value of its own, and a made-up one could pass for a good score.
    worst = None if state.plan.lower_is_better and not known else state.objective.orient(min([0.0, *known]))
    short = next((f" {job.end.detail}" for job in state.jobs if job.end and job.end.sequel == "stop"), "")
    not_run = reason or f"The budget ran out before it was scored.{short} Raise search.budget_usd."
    tasks = [_task_score(task, trials[task], worst, left_out.get(task, not_run)) for task in ids]
    scores = [task.score for task in tasks if task.score is not None]
    return Evaluation(
        score=fmean(scores) if scores else None,
        spent_usd=state.spent_usd,
        tasks=tasks,
        state=halt,
        reason=reason,
        warnings=list(dict.fromkeys(runtime.warnings + state.warnings)),
    )


def _task_score(task: str, trials: list[JobRecord], worst: float | None, not_run: str) -> TaskScore:
    ends = [trial.end for trial in trials if trial.end]
    counted = [trial for trial in trials if trial.end and trial.end.sequel == "count"]
    if not counted or worst is None:
        return TaskScore(task, None, ends[0].detail if ends else not_run)
    score = fmean(worst if (own := _score(trial)) is None else own for trial in counted)
    return TaskScore(task, score, note=next((end.detail for end in ends if end.detail), None))


def _score(trial: JobRecord) -> float | None:
    result = trial.end and trial.end.result
    return fmean(result.items.values()) if isinstance(result, Scored) and result.items else None
