"""Asking for a child, with failures of its parent for the improver to read."""

from siftloop.core.jobs import Propose, StrategyJob, Trial
from siftloop.core.search import Candidate, Measurement
from siftloop.strategies.race.turn import Turn

FAILURES_SHOWN = 4
EVIDENCE_SHARE = 0.15
"""What may go to a parent's evidence beyond its first trial, as a share of what goes to its children."""
MOST_TRIES = 3
"""Whatever they cost, so many trials may be bought when there is no failure to show."""
ANCESTORS = 8


def breed(turn: Turn, parent: Candidate) -> StrategyJob | None:
    """A proposal, or a trial that it needs. None while either has to wait."""
    gathering = any(job.candidate == parent.id for job in turn.showings)
    if gathering or turn.prices.is_crowded("propose"):
        return None
    failures = _failures(turn, parent)
    if trial := _evidence_trial(turn, parent, failures):
        return trial
    evidence = (failures or turn.history.shown[parent.id])[:FAILURES_SHOWN]
    return Propose(parent.id, tuple(trial.job for trial in evidence))


def _failures(turn: Turn, parent: Candidate) -> list[Measurement]:
    """The parent's own, taking turns to come first; then those of its ancestors that may still stand."""
    latest: dict[str, Measurement] = {}
    for relative in reversed(parent.lineage()[:ANCESTORS]):
        latest.update((trial.task, trial) for trial in turn.history.shown[relative.id])
    failures = sorted((t for t in latest.values() if _failed(turn, t)), key=lambda t: (t.score, -t.job))
    own = [trial for trial in failures if trial.candidate == parent.id]
    first = parent.draws % max(1, len(own))
    return own[first:] + own[:first] + [trial for trial in failures if trial.candidate != parent.id]


def _evidence_trial(turn: Turn, parent: Candidate, failures: list[Measurement]) -> Trial | None:
    history, prices = turn.history, turn.prices.of
    tried = {trial.task for trial in history.shown[parent.id]}
    affordable = EVIDENCE_SHARE * (1 + parent.draws) * prices["propose"] / prices["trial"]
    enough = sum(trial.candidate == parent.id for trial in failures) >= FAILURES_SHOWN + parent.draws
    if enough or len(tried) + 1 > max(affordable, 1 if failures else MOST_TRIES):
        return None

    def promise(task: str) -> tuple[int, int]:
        """Likely failures come first, and of those the one that was shown longest ago."""
        if last := history.last_shown.get(task):
            return 0 if _failed(turn, last) else 2, last.job
        return 0 if len(history.last_shown) < 2 * FAILURES_SHOWN + len(turn.state.candidates) // 4 else 1, -1

    task = min((task for task in turn.shown if task not in tried), key=promise, default=None)
    return None if task is None else turn.trial(parent, task)


def _failed(turn: Turn, trial: Measurement) -> bool:
    """On a scale with no top, every trial could have gone better."""
    return trial.score < 1 or turn.state.highest > 1
