"""`race`: buy whichever job would raise the leader's expected skill most for its price."""

from siftloop.core.events import Standings
from siftloop.core.jobs import StrategyJob, Trial
from siftloop.core.search import Candidate, SearchState
from siftloop.core.strategy import Decision
from siftloop.strategies.race import checks
from siftloop.strategies.race.breeding import breed
from siftloop.strategies.race.field import Field
from siftloop.strategies.race.history import History
from siftloop.strategies.race.learner import Learner
from siftloop.strategies.race.thrift import Thrift
from siftloop.strategies.race.turn import Turn

SETTLED, SETTLING_TRIALS = 0.01, (500, 1000)
"""The pick is settled when as much money again, held to this range of trials, would add less skill."""
TRIALS_PER_CHILD = 3
"""A child is proposed only if so many trials could still be paid for."""


class Race:
    def __init__(self) -> None:
        self._read_under: tuple[int, float] | None = None

    def next(self, state: SearchState) -> Decision | None:
        turn = self._turn(state)
        if not state.tasks:
            return None
        if state.objective == "cost":
            return checks.screen(turn) or self._thrift.next(turn)
        job = checks.screen(turn) or _race(turn, Field(turn, self._learner.belief(turn)))
        return None if isinstance(job, Trial) and not job.label and turn.prices.is_crowded("trial") else job

    def standings(self, state: SearchState) -> Standings:
        turn = self._turn(state)
        if state.objective == "cost":
            return self._thrift.standings(turn)
        belief = self._learner.belief(turn, refit=False)
        tried = (c for c in Field(turn, belief).ranking if turn.history.counts[c.id] or c is state.start)
        leader = next(tried, state.start)
        estimates = belief.estimates(turn.history.counts) if turn.history.outcomes else {}
        kept = {name: each for name, each in estimates.items() if state.by_id[name].state != "rejected"}
        return Standings((checks.flawless(turn, leader) or leader).id, kept)

    def _turn(self, state: SearchState) -> Turn:
        # The past is read anew when it changes: one of few tasks is dropped, or failures take a lower score.
        if (terms := (min(len(state.tasks), 100), state.lowest)) != self._read_under:
            self._read_under = terms
            self._history, self._learner, self._thrift = History(state), Learner(), Thrift()
        self._history.read(state)
        return Turn(state, self._history)


def _race(turn: Turn, field: Field) -> StrategyJob | None:
    """Look at each new child, ask what is worth asking about the leader, and otherwise build on it."""
    if job := _first_look(turn, field):
        return job
    if not field.ranking or turn.prices.is_crowded("judge"):
        return None
    leader = field.ranking[0]
    if flawless := checks.flawless(turn, leader):
        return checks.hunt_for_a_failure(turn, flawless)
    if not turn.prices.room_for_children(TRIALS_PER_CHILD):
        return _settle(turn, field, leader)
    question = _audit(turn, field, leader) or field.best_question(above=field.proposal.rate)
    return question or breed(turn, leader)


def _first_look(turn: Turn, field: Field) -> StrategyJob | None:
    for child in turn.history.newcomers:
        if turn.is_contender(child) and child.id not in turn.busy and child.id not in turn.judged:
            judge = field.proposal.judge if child.parent and child.id not in turn.history.unclear else None
            if job := (judge and field.vote(child, judge)) or field.first_trial(child):
                return job
    return None


def _audit(turn: Turn, field: Field, leader: Candidate) -> StrategyJob | None:
    """However good a judge seems, some trials keep measuring the leader against the start."""
    runner = checks.due_for_audit(turn, leader)
    return field.trial([runner], (leader, turn.state.start)) if runner else None


def _settle(turn: Turn, field: Field, leader: Candidate) -> StrategyJob | None:
    """With nothing more to propose, spend only while the pick could still change."""
    if not turn.history.counts[leader.id]:
        return None if leader.id in turn.busy else field.first_trial(leader)
    price, (least, most) = turn.prices.of["trial"], SETTLING_TRIALS
    horizon = max(turn.prices.spent, least * price)
    return field.best_question(
        above=SETTLED / (horizon if turn.state.can_propose else min(horizon, most * price))
    )
