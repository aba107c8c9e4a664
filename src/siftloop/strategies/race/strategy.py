"""`race`: buy whichever job would raise the leader's expected skill most for its price."""

from functools import cached_property

from siftloop.core.events import Standings
from siftloop.core.jobs import Job, Prepare, Propose, Trial
from siftloop.core.search import Candidate, SearchState
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.race.history import SHOWN, History
from siftloop.strategies.race.learner import Learner
from siftloop.strategies.race.prices import Prices
from siftloop.strategies.race.showing import evidence, evidence_trial, split_tasks
from siftloop.strategies.race.thrift import Thrift
from siftloop.strategies.race.worth import Field

AUDIT_SHARE = 0.12
"""At least this share of the spending goes to trials that count, or nobody could tell that a judge is wrong."""
SETTLED = 0.02
"""The search ends when spending as much again would add less than this to the leader's skill."""
GENERATIONS = 30
"""Proposals run side by side only so far that the run has room for so many, one upon another."""
FLAWLESS_TRIALS = 100
CLOSING_TRIALS = 4


class Race:
    def __init__(self) -> None:
        self._history: History | None = None
        self._learner = Learner()
        self._thrift = Thrift()

    def next(self, state: SearchState) -> Decision | None:
        turn = self._turn(state)
        if not state.tasks:
            return None
        if state.objective == "cost":
            return turn.screen() or turn.economise(self._thrift)
        belief = self._learner.belief(state, turn.history, turn.unshown)
        return turn.screen() or turn.race(Field(state, turn.history, belief, turn.unshown))

    def standings(self, state: SearchState) -> Standings:
        turn = self._turn(state)
        history = turn.history
        if state.objective == "cost":
            return self._thrift.standings(state, history, turn.unshown)
        belief = self._learner.belief(state, history, turn.unshown, refit=False)
        estimates = belief.estimates() if history.outcomes else {}
        ranking = Field(state, history, belief, turn.unshown).ranking
        tried = (name for name in ranking if history.counts[name] or name == state.start.id)
        return Standings(next(tried, state.start.id), estimates)

    def _turn(self, state: SearchState) -> "Turn":
        self._history = self._history or History(state)
        self._history.read(state)
        return Turn(state, self._history)


class Turn:
    """One decision."""

    def __init__(self, state: SearchState, history: History) -> None:
        self.state, self.history = state, history
        self.shown, self.unshown = split_tasks(state, history)
        self.busy = {job.candidate for job in state.running.values() if isinstance(job, Prepare | Trial)}

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.state, self.history)

    def screen(self) -> Decision | None:
        """Find broken children: for nothing if they do not start, and otherwise by their first crashes."""
        for child in self.history.newcomers:
            if child.state == "pending" and child.id not in self.busy:
                return Ruling(child.id) if child.checked else Prepare(child.id)
        for name, crashes in self.history.crashes.items():
            child = self.state.by_id[name]
            if child.state == "admitted" and name not in self.busy:
                if self.history.is_broken(name):
                    return Ruling(name, f"It crashed in every trial ({len(crashes)}).")
                if trial := self._any_trial(child):
                    return trial
        return None

    def race(self, field: Field) -> Job | None:
        state, prices = self.state, self.prices
        rate, kind = field.proposal_rate(prices)
        if job := self._first_look(field, kind):
            return job
        if not field.ranking:
            return None
        leader = state.by_id[field.ranking[0]]
        flawless = self._is_flawless(leader)
        growing = state.can_propose and not flawless and prices.left >= self._room_for_a_child()
        if self._needs_audit(leader, growing, flawless) and (job := self._any_trial(leader)):
            return job if leader.id not in self.busy or self.history.counts[leader.id] else None
        bar = rate if growing else SETTLED / max(prices.spent, 1e-12)
        for question in field.questions(prices):
            if question.rate <= bar:
                break
            if state.price(question.kind) > state.remaining_usd:
                continue
            if question.kind == "judge" or question.kind == "strong_judge":
                job = field.vote(question.challenger, question.kind) if self._may_vote() else None
            else:
                job = field.trial([question.challenger, leader.id], leader.id)
            if job:
                return job
        return self._breed(leader) if growing else None

    def economise(self, thrift: Thrift) -> Job | None:
        state, history = self.state, self.history
        leader, challengers = (
            thrift.leader(state, history, self.unshown),
            thrift.challengers(state, history, self.unshown),
        )
        for runner in challengers[:2]:
            if job := thrift.trial(state, history, self.unshown, runner):
                return job
        if state.can_propose and self.prices.left >= self._room_for_a_child():
            return None if len(challengers) > 1 else self._breed(leader)
        return None if leader is state.start else thrift.trial(state, history, self.unshown, leader)

    def _first_look(self, field: Field, kind: str) -> Job | None:
        for child in self.history.newcomers:
            if (
                child.state != "admitted"
                or child.id in self.busy | field.judged
                or child.id in self.history.crashes
            ):
                continue
            if (
                child.parent
                and (kind == "judge" or kind == "strong_judge")
                and child.id not in self.history.unclear
            ):
                if self._may_vote() and (vote := field.vote(child.id, kind)):
                    return vote
            if trial := self._any_trial(child):
                return trial
        return None

    def _breed(self, parent: Candidate) -> Job | None:
        state, history = self.state, self.history
        if state.tallies["propose"].running >= self._breadth():
            return None
        gathering = any(
            isinstance(job, Trial) and job.candidate == parent.id and job.label == SHOWN
            for job in state.running.values()
        )
        if gathering:
            return None
        return evidence_trial(state, history, self.prices, self.shown, parent) or Propose(
            parent.id, evidence(state, history, parent)
        )

    def _breadth(self) -> float:
        state, prices = self.state, self.prices
        if prices.short_of_time:
            return state.limits.workers
        made = state.tallies["propose"].count
        expected = (prices.spent + prices.left) / max(prices.spent / max(made, 1), 3 * prices.of["propose"])
        if state.limits.max_proposals is not None:
            expected = min(expected, state.limits.max_proposals)
        return max(2, expected // GENERATIONS) if made else 2

    def _room_for_a_child(self) -> float:
        return self.prices.of["propose"] + CLOSING_TRIALS * self.prices.of["trial"]

    def _may_vote(self) -> bool:
        return self.prices.left >= 2 * self.prices.of["trial"]

    def _is_flawless(self, leader: Candidate) -> bool:
        """Nothing is known that a child could do better."""
        state = self.state
        return (
            bool(leader.trials)
            and state.highest == 1
            and leader.total_score >= len(leader.trials) >= min(8, len(state.tasks))
        )

    def _needs_audit(self, leader: Candidate, growing: bool, flawless: bool) -> bool:
        state, history, prices = self.state, self.history, self.prices
        if flawless:
            return len(leader.runs) < min(len(state.tasks), FLAWLESS_TRIALS) and any(
                t not in leader.runs for t in self.unshown
            )
        if not growing:
            return not history.counts[leader.id]
        bought = len(history.outcomes) + state.tallies["trial"].running
        return (
            bought * prices.of["trial"] < AUDIT_SHARE * prices.spent
            and leader.id not in self.busy
            and history.counts[leader.id] < len(self.unshown)
        )

    def _any_trial(self, candidate: Candidate) -> Trial | None:
        """On the unshown task that it has run least."""
        tasks = (task for task in self.unshown if self.state.can_run(candidate, task))
        task = min(tasks, key=lambda task: candidate.runs.get(task, 0), default=None)
        return Trial(candidate.id, task) if task is not None else None
