"""Holding a search to `search.require`, whatever its strategy."""

import math

from siftloop.core.errors import suggest
from siftloop.core.events import Standings
from siftloop.core.search import Candidate, SearchState
from siftloop.core.state import RunState

TRIALS_TO_MISS_A_METRIC = 20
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


def unknown_metric(search: SearchState, trials: int = TRIALS_TO_MISS_A_METRIC) -> str | None:
    """A condition that nothing can meet, as after a slip of the keyboard."""
    if not search.goal.conditions or len(search.measurements) < min(trials, len(search.tasks)):
        return None
    known = {name for candidate in search.candidates for name in candidate.metric_totals} | {"usd", "seconds"}
    if not (missing := [each.metric for each in search.goal.conditions if each.metric not in known]):
        return None
    if len({trial.task for trial in search.measurements if trial.ending == "ok"}) < min(
        trials, len(search.tasks)
    ):
        return None
    advice = suggest(missing[0], known)
    return f"search.require names '{missing[0]}', which the grader has given in no trial. {advice}"
