"""Which tasks the improver may see, and which of their trials it is shown.

A child can learn the answers that it was shown, so trials on those tasks never count towards the pick.
"""

from siftloop.core.jobs import Trial
from siftloop.core.search import Candidate, Measurement, SearchState
from siftloop.strategies.race.history import SHOWN, History
from siftloop.strategies.race.prices import Prices

MOST_SHOWN_TASKS = 200
FAILURES_SHOWN = 4
EVIDENCE_SHARE = 0.3
"""What may be spent on a parent's evidence, as a share of what is spent on its children."""


def split_tasks(state: SearchState, history: History) -> tuple[list[str], list[str]]:
    """The tasks that may be shown, a third of all, and those that decide. A lone task has to be both."""
    if len(state.tasks) <= 1:
        return list(state.tasks), list(state.tasks)
    count = 0 if state.limits.max_proposals == 0 else min(max(1, len(state.tasks) // 3), MOST_SHOWN_TASKS)
    # Dropping a task moves the line between the two, but a task that was once shown stays so.
    seen = {job.task for job in state.running.values() if isinstance(job, Trial) and job.label == SHOWN}
    seen.update(history.last_shown, state.tasks[:count])
    unshown = [task for task in state.tasks if task not in seen]
    return [task for task in state.tasks if task in seen], unshown or list(state.tasks)


def evidence_trial(
    state: SearchState, history: History, prices: Prices, shown: list[str], parent: Candidate
) -> Trial | None:
    """Another trial for the improver to read, if the parent has too few failures to show."""
    own = history.shown[parent.id]
    failures = sum(_failed(state, trial) for trial in own)
    allowance = EVIDENCE_SHARE * (1 + parent.draws) * prices.of["propose"] / prices.of["trial"]
    if failures >= FAILURES_SHOWN + parent.draws or len(own) + 1 > max(allowance, 1 if failures else 3):
        return None
    tried = {trial.task for trial in own}

    def promise(task: str) -> tuple[int, int]:
        """Likely failures come first, and of those the one that was shown longest ago."""
        last = history.last_shown.get(task)
        if last is None:
            return (0 if len(history.last_shown) < 2 * FAILURES_SHOWN else 1), -1
        return (0 if _failed(state, last) else 2), last.job

    task = min((task for task in shown if task not in tried), key=promise, default=None)
    return Trial(parent.id, task, label=SHOWN) if task is not None else None


def evidence(state: SearchState, history: History, parent: Candidate) -> tuple[int, ...]:
    """The parent's failures, in turn if there are many, then those of its ancestors that may still stand."""
    latest: dict[str, Measurement] = {}
    for relative in reversed(parent.lineage()[:8]):
        latest.update((trial.task, trial) for trial in history.shown.get(relative.id, ()))
    failures = sorted((t for t in latest.values() if _failed(state, t)), key=lambda t: (t.score, -t.job))
    own = [trial for trial in failures if trial.candidate == parent.id]
    turn = parent.draws % max(1, len(own))
    chosen = own[turn:] + own[:turn] + [trial for trial in failures if trial.candidate != parent.id]
    return tuple(trial.job for trial in (chosen or history.shown[parent.id])[:FAILURES_SHOWN])


def _failed(state: SearchState, trial: Measurement) -> bool:
    return trial.score < state.highest or state.highest > 1
