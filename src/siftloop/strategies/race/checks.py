"""The jobs that are bought by rule, because the belief cannot be left to vouch for itself."""

from siftloop.core.jobs import Prepare, Trial
from siftloop.core.search import Candidate
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.race.context import DecisionContext

AUDIT_SHARE = 0.1
"""At least this share of the spending goes to trials that count. Without them no judge is found out."""
START_SHARE = 0.15
"""The start's share of all such trials, until it has run each task."""
OWED_TRIALS = 12, 30
SUSPICIOUS_STREAK = 12
FLAWLESS_TRIALS = 30, 100
"""A candidate cannot be bettered once it has passed every task, in at least and at most so many trials."""


def screen(context: DecisionContext, pending: list[Candidate]) -> Decision | None:
    """Find broken children: for nothing if they do not start, and otherwise by their first crashes."""
    for child in pending:
        if child.id not in context.busy:
            return Ruling(child.id) if child.checked else Prepare(child.id)
    for name in context.history.crashes:
        child = context.state.by_id[name]
        if child.state == "admitted" and name not in context.busy:
            if context.history.is_broken(name):
                return Ruling(name, "It crashed in every trial.")
            if trial := context.least_run(child, context.unshown):
                return trial
    return None


def owed_to_the_user(context: DecisionContext) -> Trial | None:
    """The user's own version is never left to a judge or a first impression."""
    least, most = OWED_TRIALS
    owed = min(max(len(context.state.start.trials), least), most, len(context.unshown))
    short = (each for each in context.state.added if context.is_contender(each) and len(each.runs) < owed)
    return next((context.least_run(each, context.unshown) for each in short), None)


def due_for_audit(context: DecisionContext, leader: Candidate) -> Candidate | None:
    history, start = context.history, context.state.start
    bought = history.counts.total() + context.state.tallies["trial"].running - len(context.showings)
    least_start, least_all = (
        START_SHARE * bought,
        AUDIT_SHARE * context.prices.spent / context.prices.of["trial"],
    )
    for runner, is_due in ((start, history.counts[start.id] < least_start), (leader, bought < least_all)):
        is_free = context.is_contender(runner) and runner.id not in context.busy
        if is_due and is_free and history.counts[runner.id] < len(context.unshown):
            return runner
    return None


def flawless(context: DecisionContext, leader: Candidate) -> Candidate | None:
    """The start or the leader, if it has never lost a mark and nor has anyone of late."""
    state = context.state
    if state.highest > 1 or context.history.streak < min(SUSPICIOUS_STREAK, len(state.tasks)):
        return None
    perfect = (
        c
        for c in (state.start, leader)
        if c.trials and c.total_score >= len(c.trials) and not state.broken_condition(c)
    )
    return next(filter(context.is_contender, perfect), None)


def hunt_for_a_failure(context: DecisionContext, leader: Candidate) -> Trial | None:
    tasks, (least, most) = context.state.tasks, FLAWLESS_TRIALS
    wanted = min(max(len(tasks), least if context.results.repeats_tell else 0), most)
    if sum(leader.runs.values()) >= wanted:
        return None
    return context.least_run(leader, tasks) if context.busy[leader.id] < len(leader.trials) else None
