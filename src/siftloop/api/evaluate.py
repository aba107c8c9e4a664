"""Scoring one agent, or the tasks' own solutions, on all tasks or a few."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct

from siftloop.api import planning
from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.predictions import Predictions
from siftloop.api.runtime import ConfigSource, Runtime, Watch, as_config, open_runtime
from siftloop.core.config import Config, Role
from siftloop.core.endings import Ending
from siftloop.core.errors import InputError
from siftloop.core.events import Halt, Halted, JobEnded, Ranked, Standings
from siftloop.core.excerpt import shorten
from siftloop.core.executor import JobOutcome
from siftloop.core.failures import GradedTrial, describe_ending
from siftloop.core.jobs import REFERENCE, Job, Scored, Trial
from siftloop.core.labels import label_scores
from siftloop.core.objective import Objective
from siftloop.core.phrases import count
from siftloop.core.search import START
from siftloop.engine.evaluation import run_trials, trial_scores
from siftloop.engine.loop import Engine
from siftloop.store.folder import RunFolder
from siftloop.tasks.split import split_tasks

MOST_CHARS = 1000


class TaskScore(Struct, frozen=True):
    id: str
    score: float | None
    error: str | None = None
    """Why there is no score."""
    note: str | None = None
    """How the agent failed, where it crashed or ran out of time."""
    held_out: bool = False
    """A search would keep it for the verdict."""
    answer: str | None = None
    """This and the next two are given where a trial could have gone better, unless it is held out."""
    expected: str | None = None
    feedback: str | None = None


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
    out: Path | str | None = None,
    limit: int | None = None,
    show_held_out: bool = False,
) -> Evaluation:
    """`agent` is a folder to use in place of `agent.path`. The budget holds here too.

    `predictions` is a file for the patches of SWE-bench tasks, in the official harness's format. `out` is a
    new folder that keeps the trials as a run. `limit` tries only so many tasks, search tasks first.
    """
    if limit is not None and limit < 1:
        raise InputError("--limit takes a number of tasks, from 1 up.")
    loaded, folder = as_config(config, overrides), Path(agent) if agent else None
    if folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the agent's source folder.")
    if folder and loaded.agent:
        loaded = loaded.model_copy(update={"agent": loaded.agent.in_version(folder.resolve())})
    run, file = RunFolder(out) if out else None, Path(predictions) if predictions else None
    if run:
        run.require_unused()
    return run_blocking(
        partial(_evaluate, loaded, _Request(folder, reference, file, run, limit, show_held_out), watch)
    )


class _Request(NamedTuple):
    agent: Path | None
    reference: bool
    predictions: Path | None
    run: RunFolder | None
    limit: int | None
    show_held_out: bool


async def _evaluate(
    config: Config, asked: _Request, watch: Watch | None, interrupts: Interrupts
) -> Evaluation:
    roles: list[Role] = [] if asked.reference else ["agent"]
    async with open_runtime(config, roles, asked.run.path if asked.run else None) as runtime:
        ids, held_out = _choose_tasks(runtime, asked.limit)
        limits = planning.make_limits(runtime)
        files = {} if asked.reference else runtime.read_agent(asked.agent)
        commit = REFERENCE if asked.reference else runtime.sources.add(files)
        patches = Predictions(asked.predictions, runtime, asked.reference) if asked.predictions else None
        left_out = await runtime.prepare(ids)
        gradable = [task for task in ids if task not in left_out]
        if not asked.reference:
            await runtime.require_start(commit, gradable)
        sealed = set() if asked.show_held_out else held_out
        plan = planning.evaluation_plan(
            runtime, [t for t in gradable if t not in sealed], [t for t in gradable if t in sealed]
        )
        worst_trials = _WorstTrials(config.objective)

        def note(job: Job, outcome: JobOutcome) -> None:
            worst_trials.note(job, outcome)
            if patches:
                patches.note(job, outcome)

        with asked.run.creating() if asked.run else nullcontext() as journal:
            if asked.run and journal:
                journal.append(planning.begin(runtime, asked.run.archive, files, plan, limits))
            engine = runtime.evaluation(plan, limits, [commit], note, journal)
            with interrupts.handled_by(engine.interrupt):
                each_turn = watch and partial(watch, engine)
                await run_trials(engine, [START], gradable, repeats=plan.repeats, each_turn=each_turn)
            for warning in runtime.warnings:
                engine.warn(warning)
            result = _result(engine, ids, left_out, held_out, worst_trials)
            engine.record(Ranked(engine.now(), Standings(START, conclusion=score_sentence(result))))
            engine.record(Halted(engine.now(), result.state, result.reason or ""))
            engine.flush()
    return result


def score_sentence(result: Evaluation) -> str:
    scored, total = sum(task.score is not None for task in result.tasks), len(result.tasks)
    tasks = count(total, "task")
    if result.score is None:
        return f"No score: 0 of {tasks} could be scored."
    return f"Score {result.score:.4f} on {scored:,} of {tasks}."


def _choose_tasks(runtime: Runtime, limit: int | None) -> tuple[list[str], set[str]]:
    """In the set's own order; and those among them that a search would hold out."""
    task_set, ids = runtime.task_set, [task.id for task in runtime.task_set.tasks]
    try:
        split = split_tasks(task_set.tasks, task_set.others, runtime.config.tasks)
    except InputError:  # No search could use this set, so none has anything to hide.
        return ids[:limit], set()
    own = set(ids)
    chosen = set(
        [task for task in dict.fromkeys([*split.search, *split.held_out, *ids]) if task in own][:limit]
    )
    return [task for task in ids if task in chosen], set(split.held_out).difference(split.search)


class _WorstTrials:
    """For each task that is not sealed, what its worst trial answered."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self.by_task: dict[str, tuple[float, dict[str, str | None]]] = {}

    def note(self, job: Job, outcome: JobOutcome) -> None:
        if not isinstance(job, Trial) or job.held_out or not isinstance(result := outcome.result, Scored):
            return
        score = self._objective.orient(fmean(result.items.values())) if result.items else -math.inf
        if score < self.by_task.get(job.task, (math.inf,))[0] and outcome.trace:
            trace = outcome.decoded_trace()
            trial = GradedTrial(job.task, score).with_trace(trace)
            texts = {
                "answer": trial.answer.strip(),
                "expected": trial.expected,
                "feedback": trace.feedback or None,
            }
            self.by_task[job.task] = (
                score,
                {key: text and shorten(text, MOST_CHARS) for key, text in texts.items()},
            )


def _result(
    engine: Engine,
    ids: Sequence[str],
    left_out: Mapping[str, str],
    held_out: set[str],
    worst_trials: _WorstTrials,
) -> Evaluation:
    state = engine.state
    halt, reason = engine.halt or ("finished", None)
    short = next((f" {job.end.detail}" for job in state.jobs if job.end and job.end.sequel == "stop"), "")
    not_run = reason or f"The budget ran out before it was scored.{short} Raise search.budget_usd."
    ends: dict[str, list[JobEnded]] = {}
    for record in state.jobs:
        if isinstance(record.job, Trial) and record.end and record.end.sequel != "stop":
            ends.setdefault(record.job.task, []).append(record.end)
    counted = [(task, end) for task, each in ends.items() for end in each if end.sequel == "count"]
    by_job = trial_scores(state, (end for _, end in counted))
    if not (state.objective.has_worst or any(state.item_scores(end.result) for _, end in counted)):
        by_job = {}

    sealed = set(state.plan.held_out)

    def describe(task: str, end: JobEnded) -> str:
        """A crash's last line may quote the task, or be the agent's answer. A limit's message is safe."""
        is_limit = end.ending in (Ending.OVER_JOB_CAP, Ending.TIMED_OUT)
        is_sealed = task in sealed and end.sequel == "count" and not is_limit
        return f"It {describe_ending(end.ending)}." if is_sealed else end.detail

    def score(task: str) -> TaskScore:
        if task not in ends:
            return TaskScore(task, None, left_out.get(task, not_run), held_out=task in held_out)
        detail = next((describe(task, end) for end in ends[task] if end.detail), None)
        if not (own := [by_job[end.number] for end in ends[task] if end.number in by_job]):
            return TaskScore(task, None, detail, held_out=task in held_out)
        worst, texts = worst_trials.by_task.get(task, (0, {}))
        texts = texts if state.search.fell_short(worst) else {}
        return TaskScore(task, state.objective.orient(fmean(own)), None, detail, task in held_out, **texts)

    tasks = list(map(score, ids))
    scores = [task.score for task in tasks if task.score is not None]
    if metric := state.plan.metric:
        scores = label_scores(metric, [state.answer(task, end) for task, end in counted])
    return Evaluation(
        score=fmean(scores) if scores else None,
        spent_usd=state.spent_usd,
        unconfirmed_usd=state.unconfirmed_usd,
        tasks=tasks,
        state=halt,
        reason=reason,
        warnings=list(state.warnings),
    )
