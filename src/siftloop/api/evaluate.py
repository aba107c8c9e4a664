"""Scoring one agent, or the tasks' own solutions, on all tasks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from siftloop.api import planning
from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.predictions import Predictions
from siftloop.api.runtime import ConfigSource, Watch, as_config, open_runtime
from siftloop.core.config import Config
from siftloop.core.errors import InputError
from siftloop.core.events import Halt, JobEnded
from siftloop.core.jobs import REFERENCE, Scored, Trial
from siftloop.core.labels import label_scores
from siftloop.core.search import START
from siftloop.core.state import RunState
from siftloop.engine.evaluation import run_trials, trial_scores


class TaskScore(Struct, frozen=True):
    id: str
    score: float | None
    error: str | None = None
    """Why there is no score."""
    note: str | None = None
    """How the agent failed, where it crashed or ran out of time."""


class Evaluation(Struct, frozen=True, kw_only=True):
    score: float | None
    """The mean over the tasks that have a score, or the label metric over them."""
    spent_usd: float
    unconfirmed_usd: float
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
        commit = REFERENCE if reference else runtime.sources.add(runtime.read_agent(agent))
        note = Predictions(predictions, runtime, reference).note if predictions else None
        left_out = await runtime.prepare(ids)
        gradable = tuple(task for task in ids if task not in left_out)
        if not reference:
            await runtime.require_start(commit, gradable)
        engine = runtime.evaluation(
            planning.evaluation_plan(runtime, held_out=gradable), limits, [commit], note
        )
        with interrupts.handled_by(engine.interrupt):
            each_turn = watch and partial(watch, engine)
            await run_trials(engine, [START], gradable, repeats=config.tasks.repeats, each_turn=each_turn)
    state = engine.state
    halt, reason = engine.halt or ("finished", None)
    short = next((f" {job.end.detail}" for job in state.jobs if job.end and job.end.sequel == "stop"), "")
    not_run = reason or f"The budget ran out before it was scored.{short} Raise search.budget_usd."
    scored = task_scores(state, START)
    tasks = [scored.get(task) or TaskScore(task, None, left_out.get(task, not_run)) for task in ids]
    scores = [task.score for task in tasks if task.score is not None]
    if metric := state.plan.metric:
        counted = [(task, record.end) for (_, task), records in state.held_out.items() for record in records]
        scores = label_scores(
            metric, [state.answer(task, end) for task, end in counted if end and end.sequel == "count"]
        )
    return Evaluation(
        score=fmean(scores) if scores else None,
        spent_usd=state.spent_usd,
        unconfirmed_usd=state.unconfirmed_usd,
        tasks=tasks,
        state=halt,
        reason=reason,
        warnings=list(dict.fromkeys(runtime.warnings + state.warnings)),
    )


def task_scores(state: RunState, candidate: str) -> dict[str, TaskScore]:
    """On the tasks' own scale, for each task of which a trial has ended."""
    ends: dict[str, list[JobEnded]] = {}
    for record in state.jobs:
        job, end = record.job, record.end
        if isinstance(job, Trial) and job.candidate == candidate and end and end.sequel != "stop":
            ends.setdefault(job.task, []).append(end)
    graded = any(isinstance(e.result, Scored) and e.result.items for each in ends.values() for e in each)
    scores = trial_scores(state) if graded or state.objective.has_worst else {}

    def score(task: str) -> TaskScore:
        detail = next((end.detail for end in ends[task] if end.detail), None)
        if own := [scores[end.number] for end in ends[task] if end.number in scores]:
            return TaskScore(task, state.objective.orient(fmean(own)), note=detail)
        return TaskScore(task, None, detail)

    return {task: score(task) for task in ends}
