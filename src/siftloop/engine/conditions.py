"""Holding a search to `search.require`, whatever its strategy."""

import math

from siftloop.core.endings import Ending
from siftloop.core.errors import suggest
from siftloop.core.events import Standings
from siftloop.core.search import Candidate, SearchState
from siftloop.core.state import RunState

TASKS_TO_MISS_A_METRIC = 20
"""A grader may give a metric only on the tasks that it applies to."""


def allowed_pick(state: RunState, standings: Standings) -> str:
    """The strategy's, or else the surest of those that meet every condition, or else the start."""
    search, start = state.search, state.search.by_id[state.baseline]
    if not search.broken_condition(search.by_id[standings.pick]):
        return standings.pick

    def merit(candidate: Candidate) -> tuple[bool, float]:
        # One lucky trial shows little of a score, and less of a condition.
        span, score = search.highest - search.lowest, candidate.score or 0.0
        holds_up = (
            score >= (start.score or 0.0) - search.tolerance and 2 * len(candidate.trials) >= most_trials
        )
        if state.objective.kind == "cost" and holds_up:
            return True, -(candidate.usd_per_trial or 0.0)
        return False, score - span / (2 * math.sqrt(len(candidate.trials)))

    tried = (each for each in search.candidates if each.trials and each.state != "rejected")
    allowed = [each for each in tried if not search.broken_condition(each)]
    most_trials = max((len(each.trials) for each in allowed), default=0)
    return max(allowed, key=merit, default=start).id


def unknown_metric(search: SearchState) -> str | None:
    """Why to pause, if a condition names a metric that no trial gives, as after a typing mistake."""
    if not search.goal.conditions:
        return None
    known = {name for candidate in search.candidates for name in candidate.metric_totals} | {"usd", "seconds"}
    if not (missing := [each.metric for each in search.goal.conditions if each.metric not in known]):
        return None
    graded = {trial.task for trial in search.measurements if trial.ending == Ending.OK}
    if len(graded) < min(TASKS_TO_MISS_A_METRIC, len(search.tasks)):
        return None
    advice = suggest(missing[0], known)
    return f"search.require names '{missing[0]}', which the grader has given in no trial. {advice}"
