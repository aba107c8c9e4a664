"""The jobs that are bought by rule, because the belief cannot be left to vouch for itself."""

from siftloop.core.jobs import Prepare, Trial
from siftloop.core.search import Candidate
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.race.turn import Turn

AUDIT_SHARE = 0.1
"""At least this share of the spending goes to trials that count. Without them no judge is found out."""
START_SHARE = 0.3
"""The start's share of all such trials, until it has run each task."""
SUSPICIOUSLY_GOOD = 8
FLAWLESS_TRIALS = 30, 100


def screen(turn: Turn) -> Decision | None:
    """Find broken children: for nothing if they do not start, and otherwise by their first crashes."""
    for child in turn.history.newcomers:
        if child.state == "pending" and child.id not in turn.busy:
            return Ruling(child.id) if child.checked else Prepare(child.id)
    for name in turn.history.crashes:
        child = turn.state.by_id[name]
        if child.state == "admitted" and name not in turn.busy:
            if turn.history.is_broken(name):
                return Ruling(name, "It crashed in every trial.")
            if trial := turn.least_run(child, turn.unshown):
                return trial
    return None


def due_for_audit(turn: Turn, leader: Candidate) -> Candidate | None:
    history, start = turn.history, turn.state.start
    bought = len(history.outcomes) + turn.state.tallies["trial"].running - len(turn.showings)
    if bought * turn.prices.of["trial"] >= AUDIT_SHARE * turn.prices.spent:
        return None
    runner = start if history.counts[start.id] < min(START_SHARE * bought, len(turn.unshown)) else leader
    is_due = runner.id not in turn.busy and history.counts[runner.id] < len(turn.unshown)
    return runner if is_due and turn.is_contender(runner) else None


def is_flawless(turn: Turn, leader: Candidate) -> bool:
    """It has had full marks in every trial, so nothing is known that a child could do better."""
    enough = min(SUSPICIOUSLY_GOOD, len(turn.state.tasks))
    return turn.state.highest == 1 and leader.total_score >= len(leader.trials) >= enough


def hunt_for_a_failure(turn: Turn, leader: Candidate) -> Trial | None:
    tasks, (least, most) = turn.state.tasks, FLAWLESS_TRIALS
    wanted = min(max(len(tasks), 0 if turn.history.deterministic else least), most)
    if not turn.state.can_propose or sum(leader.runs.values()) >= wanted:
        return None
    return turn.least_run(leader, tasks) if turn.busy[leader.id] < len(leader.trials) else None
