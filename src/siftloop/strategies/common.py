"""Small steps that several strategies take."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING

from siftloop.core.endings import Ending
from siftloop.core.events import Estimate
from siftloop.core.jobs import Prepare, Trial
from siftloop.core.money import covers
from siftloop.core.search import Candidate, Measurement, SearchState

if TYPE_CHECKING:
    from numpy.random import Generator

FAILURES_SHOWN = 4


def choose_evidence(
    state: SearchState, parent: Candidate, rng: Generator, shown: Container[str] | None = None
) -> tuple[int, ...]:
    """Trials for the improver: a few failures and a pass, of the parent or its nearest ancestor that failed.

    With `shown`, only trials of those tasks are considered.
    """
    passes: list[int] = []
    for candidate in parent.lineage():
        trials = [trial for trial in candidate.trials if shown is None or trial.task in shown]
        latest = list({trial.task: trial for trial in trials}.values())
        latest = [latest[index] for index in rng.permutation(len(latest)).tolist()]
        failures = [trial.job for trial in latest if trial.score < state.highest]
        passes = passes or [trial.job for trial in latest if trial.score >= state.highest]
        if failures:
            return (*failures[:FAILURES_SHOWN], *passes[:1])
    return tuple(passes[:FAILURES_SHOWN])


def startup_check(state: SearchState, child: Candidate) -> Prepare | None:
    """The free check for a child that has not passed it, unless it is running."""
    job = Prepare(child.id)
    return None if job in state.running.values() else job


def next_trial(candidate: Candidate, tasks: Iterable[str], label: str = "") -> Trial | None:
    """A trial on the first of `tasks` that the candidate has not been given."""
    runs = candidate.runs
    return next((Trial(candidate.id, task, label=label) for task in tasks if task not in runs), None)


def results(candidate: Candidate, tasks: Sequence[str]) -> list[Measurement] | None:
    """The candidate's trial on each of `tasks`, once all of them are in."""
    if len(candidate.trials) < len(tasks):
        return None
    by_task = {trial.task: trial for trial in candidate.trials}
    found = [by_task[task] for task in tasks if task in by_task]
    return found if found and len(found) == len(tasks) else None


def standing_trials(state: SearchState) -> dict[Candidate, list[Measurement]]:
    """The trials of each admitted candidate that has any, less those on tasks that were dropped since."""
    tasks = set(state.tasks)
    return {
        each: trials
        for each in state.candidates
        if each.state == "admitted" and (trials := [trial for trial in each.trials if trial.task in tasks])
    }


def original_of(state: SearchState, trial: Measurement) -> Measurement | None:
    """The earlier trial that this one only replays: the same replies gave the same score."""
    first = None if trial.same_draw_as is None else state.by_job[trial.same_draw_as]
    return first if first and first.score == trial.score else None


def all_crashed(trials: Iterable[Measurement]) -> bool:
    return all(trial.ending is not Ending.OK for trial in trials)


def estimate(trials: Sequence[Measurement]) -> Estimate:
    count = len(trials)
    mean = math.fsum(trial.score for trial in trials) / count
    squares = sum((trial.score - mean) ** 2 for trial in trials)
    if all(trial.score in (0, 1) for trial in trials):
        # With two passes and two failures added, so that a few passes in a row do not look certain.
        rate = (count * mean + 2) / (count + 4)
        return Estimate(mean, math.sqrt(rate * (1 - rate) / (count + 1)))
    return Estimate(mean, math.sqrt(squares / (count * (count - 1))) if count > 1 else None)


def can_afford_child(state: SearchState, trials: int) -> bool:
    """Whether one more child, and each that is under way, can be given so many trials."""
    pending = (each for each in state.candidates if each.state == "pending")
    owed = sum(max(trials - len(child.runs), 0) for child in pending)
    owed += (1 + state.tallies["propose"].running) * trials
    usd = state.price("propose") + owed * state.price("trial")
    return state.can_propose and trials > 0 and covers(state.remaining_usd, usd)
