"""`race`: buy whichever job would raise the leader's expected skill most for its price."""

from siftloop.core.events import Standings
from siftloop.core.jobs import Job
from siftloop.core.search import Candidate, SearchState
from siftloop.core.strategy import Decision
from siftloop.strategies.race import checks
from siftloop.strategies.race.breeding import breed
from siftloop.strategies.race.field import Field
from siftloop.strategies.race.history import History
from siftloop.strategies.race.learner import Learner
from siftloop.strategies.race.thrift import Thrift
from siftloop.strategies.race.turn import Turn

SETTLED = 0.02
"""The search ends when spending as much again would add less than this to the leader's skill, in logits."""


class Race:
    def __init__(self) -> None:
        self._task_count = -1

    def next(self, state: SearchState) -> Decision | None:
        turn = self._turn(state)
        if not state.tasks:
            return None
        if state.objective == "cost":
            return checks.screen(turn) or self._thrift.next(turn)
        return checks.screen(turn) or _race(turn, Field(turn, self._learner.belief(turn)))

    def standings(self, state: SearchState) -> Standings:
        turn = self._turn(state)
        if state.objective == "cost":
            return self._thrift.standings(turn)
        belief = self._learner.belief(turn, refit=False)
        tried = (c for c in Field(turn, belief).ranking if turn.history.counts[c.id] or c is state.start)
        return Standings(next(tried, state.start).id, belief.estimates() if turn.history.outcomes else {})

    def _turn(self, state: SearchState) -> Turn:
        # Among few tasks, dropping one changes what the trials so far mean, so they are read anew.
        if (count := min(len(state.tasks), 100)) != self._task_count:
            self._task_count = count
            self._history, self._learner, self._thrift = History(state), Learner(), Thrift()
        self._history.read(state)
        return Turn(state, self._history)


def _race(turn: Turn, field: Field) -> Job | None:
    """Look at each new child, ask what is worth asking about the leader, and otherwise build on it."""
    if job := _first_look(turn, field):
        return job
    if not field.ranking:
        return None
    leader = field.ranking[0]
    flawless = checks.is_flawless(turn, leader)
    if flawless and (job := checks.hunt_for_a_failure(turn, leader)):
        return job
    if flawless or not turn.prices.room_for_a_child:
        return _settle(turn, field, leader)
    job = _audit(turn, field, leader) or field.best_question(above=field.proposal.rate)
    if job or (leader.id in turn.judged and not turn.prices.short_of_time):
        return job
    return breed(turn, leader)


def _first_look(turn: Turn, field: Field) -> Job | None:
    for child in turn.history.newcomers:
        if turn.is_contender(child) and child.id not in turn.busy and child.id not in turn.judged:
            judge = field.proposal.judge if child.parent and child.id not in turn.history.unclear else None
            if job := (judge and field.vote(child, judge)) or field.first_trial(child):
                return job
    return None


def _audit(turn: Turn, field: Field, leader: Candidate) -> Job | None:
    """However good a judge seems, some trials keep measuring the leader against the start."""
    runner = checks.due_for_audit(turn, leader)
    return field.trial([runner], (leader, turn.state.start)) if runner else None


def _settle(turn: Turn, field: Field, leader: Candidate) -> Job | None:
    """With nothing more to propose, spend only while the pick could still change."""
    if not turn.history.counts[leader.id]:
        return None if leader.id in turn.busy else field.first_trial(leader)
    return field.best_question(above=SETTLED / max(turn.prices.spent, 1e-12))
