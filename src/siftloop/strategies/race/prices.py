"""What each kind of job costs, in money and time together, and how much more the run can afford."""

import math
from functools import cached_property
from typing import Literal

from siftloop.core.jobs import Kind
from siftloop.core.search import Candidate, SearchState
from siftloop.strategies.race.history import History

WAGE = 0.01
"""With no time limit, all of a run's time is taken to be worth this share of its money."""
MOST_TRIALS_PER_JOB = 100
"""No proposal or vote counts as dearer than so many trials. Free trials would otherwise never end."""
DEAR_SHARE, USUAL_SHARE, CHEAP_SHARE = 0.45, 0.18, 0.11
"""Of a proposal's price, what its child's trials may cost. The share falls, since the first few tell most."""
BASE_TRIALS, ENOUGH_TRIALS, MOST_ALLOWANCE = 3, 12, 1000
FIRST_SHARE, USUAL_PROPOSAL_USD = 0.05, 0.25
"""Until a proposal has been paid for, one is taken to cost this share of the budget, or the usual price."""
USUAL_PROPOSAL_S, USUAL_PROPOSAL_TRIALS = 180, 3
"""And to take so many seconds, or as long as so many trials."""
DEAR_PROPOSAL_USD = 4
"""But it may cost this much, and the first ones must not use up the budget between them."""
PATIENCE = 10
"""Where proposals are rationed, one is held to be worth at most so many of the dearest job."""
GENERATIONS, TRIAL_ROUNDS = 50, 200
"""While time allows, jobs run side by side only so far that the run could pay for so many rounds of them."""
FEW_ROUNDS = 3
TEST_ROUNDS = 3
"""About so many trials in a row lie between a proposal's end and its change being built on."""
TRIALS_PER_ALLOWANCE = 1.5
"""With those that find its evidence and audit it, a child has so many times its allowance."""
PROPOSALS_PER_VOTE = 8
"""Votes are quick and may make the next job needless, so far fewer of them overlap."""

_GUESSES: dict[Kind, float] = {"propose": 1, "trial": 1, "judge": 0.3, "strong_judge": 1.5}
"""For a kind of job that has never ended, as multiples of the cost of a trial."""


class Prices:
    """Costs are in dollars, with time charged at a wage. While every call is free, they are in seconds."""

    def __init__(self, state: SearchState, history: History) -> None:
        self._state = state
        tallies, limits = state.tallies, state.limits
        usd = sum(tally.usd for tally in tallies.values())
        seconds = max(sum(tally.seconds for tally in tallies.values()), 1e-9)
        money = max(state.remaining_usd, 0.0)
        self._limit_s = 60 * (limits.max_minutes or math.inf)
        self._seconds_left = max(self._limit_s - state.seconds, 1e-9)
        time = self._seconds_left * limits.workers
        wage = max(WAGE * usd / seconds, money / time) if usd else 1.0

        known = (kind for kind in _GUESSES if tallies[kind].count)
        self.of = {kind: state.price(kind) + wage * max(state.duration(kind), 1e-3) for kind in known}
        for kind, guess in _GUESSES.items():
            self.of.setdefault(kind, guess * self.of.get("trial", 1.0))
        dearest = max(self.of["propose"], self.of["judge"]) if usd else 0.0
        self.of["trial"] = max(self.of["trial"], dearest / MOST_TRIALS_PER_JOB)
        for judge in state.judges:  # a reply that is no vote is paid for too
            self.of[judge] *= (tallies[judge].count + 1) / (history.clear_votes[judge] + 1)

        self.spent = usd + wage * seconds
        idle_wage = WAGE * usd / seconds
        if usd and not tallies["propose"].count:  # The first trials alone say little of the pace.
            usd, seconds = usd + self._proposal_usd, seconds + self._proposal_s
        by_money, by_time = money / usd if usd else math.inf, time / seconds
        self.left = (usd + wage * seconds) * min(by_money, by_time)
        """What the run can still buy, at its pace so far, before its money or its time is gone."""
        self.short_of_time = by_time < by_money
        # While slots would stand idle, their time costs nothing that matters.
        self._wage = wage if self.short_of_time or not usd else idle_wage
        self._total = state.spent_usd + (usd + self._wage * seconds) * min(by_money, by_time)
        self._total += self._wage * sum(tally.seconds for tally in tallies.values())

    @property
    def proposal(self) -> float:
        """What making a proposal gives up: more than its cost, where only a few may be made."""
        state, most = self._state, self._state.limits.max_proposals
        if most is None:
            return self.of["propose"]
        ration = 0.4 * self.left / max(1, most - state.proposals)
        return max(self.of["propose"], min(ration, PATIENCE * max(self.of["propose"], self.of["trial"])))

    @cached_property
    def trials_per_proposal(self) -> float:
        """How many trials a proposal is worth. Where few may be made, each is worth its share of all."""
        state, total, most = self._state, self._total, self._state.limits.max_proposals
        if state.tallies["propose"].count:
            price = self._cost("propose")
        else:
            price = max(FIRST_SHARE * total, min(USUAL_PROPOSAL_USD, 4 * FIRST_SHARE * total))
        return max(price, total / most - price if most else 0) / self._cost("trial")

    @property
    def most_trials(self) -> float:
        """If all of the run's money, or all of its time, went to trials."""
        state = self._state
        usd, seconds = state.price("trial"), max(state.duration("trial"), 1e-3)
        by_time = self._limit_s * state.limits.workers / seconds
        return min(state.budget_usd / usd if usd else math.inf, by_time)

    @property
    def allowance(self) -> float:
        """The trials on shown tasks that one child is worth."""
        return _allowance(self.trials_per_proposal)

    def allowance_of(self, child: Candidate, task: str) -> float:
        """With reuse it is more for a child whose calls, as on this task, are answered from the record."""
        if not self._state.limits.reuse:
            return self.allowance
        usual = self._cost("trial")
        own = usual - self._state.price("trial") + self._state.likely_bill(child, task)
        return _allowance(self.trials_per_proposal * usual / max(own, 1e-12))

    @cached_property
    def rounds_left(self) -> float:
        """How many more proposals could follow one another, each with its test."""
        return self._seconds_left / (self._proposal_s + TEST_ROUNDS * self._state.duration("trial"))

    @cached_property
    def proposals_at_once(self) -> float:
        """How many must run side by side if the money is to be spent in the time that is left."""
        state = self._state
        if math.isinf(self.rounds_left):
            return 0.0
        trials = TRIALS_PER_ALLOWANCE * max(self.allowance, BASE_TRIALS)
        usd = self._proposal_usd + trials * state.price("trial")
        affordable = max(state.remaining_usd, 0) / usd if usd else math.inf
        most, proposals = state.limits.workers, state.tallies["propose"]
        if proposals.count:
            affordable += proposals.running / 2
        else:  # The price is only a guess.
            most = min(most, 2 + int(state.budget_usd / DEAR_PROPOSAL_USD))
        return min(affordable / max(self.rounds_left - 0.5, 1), most)

    @property
    def is_hurried(self) -> bool:
        """The time limit leaves no room to wait for one child's test before asking for the next."""
        return self.proposals_at_once > 1 or self.rounds_left < FEW_ROUNDS

    @property
    def _proposal_usd(self) -> float:
        state = self._state
        if state.tallies["propose"].count:
            return state.price("propose")
        return min(USUAL_PROPOSAL_USD, 4 * FIRST_SHARE * state.budget_usd)

    @property
    def _proposal_s(self) -> float:
        state = self._state
        if state.tallies["propose"].count:
            return max(state.duration("propose"), 1e-3)
        # Whoever sets a limit that no usual proposal would meet has a much quicker improver.
        usual = USUAL_PROPOSAL_S if self._limit_s > USUAL_PROPOSAL_S / 2 else self._limit_s / 6
        return max(usual, USUAL_PROPOSAL_TRIALS * state.duration("trial"))

    def _cost(self, kind: Kind) -> float:
        return self._state.price(kind) + self._wage * max(self._state.duration(kind), 1e-3)

    def room_for_children(self, trials: int, then: int = 1) -> bool:
        """One more can be proposed, it and those on their way can each have `trials`, and `then` are left."""
        state = self._state
        rounds = 2 + (trials + then) // state.limits.workers
        trials = trials * (1 + state.tallies["propose"].running) + then
        usd = state.price("propose") + trials * state.price("trial")
        seconds = state.duration("propose") + state.duration("prepare") + rounds * state.duration("trial")
        return state.can_propose and (not usd or usd <= state.remaining_usd) and seconds < self._seconds_left

    def is_crowded(self, kind: Literal["propose", "trial", "judge"]) -> bool:
        """The next job had better wait for what the running ones of this kind will show."""
        tallies = self._state.tallies
        running = tallies[kind].running + (tallies["strong_judge"].running if kind == "judge" else 0)
        if not running or (self.short_of_time and tallies[kind].count):
            return False
        if kind == "trial":
            return running >= max(2, (self.spent + self.left) / self.of["trial"] / TRIAL_ROUNDS)
        breadth = self.expected_proposals / GENERATIONS
        return running >= (
            max(2, breadth, self.proposals_at_once) if kind == "propose" else breadth / PROPOSALS_PER_VOTE
        )

    @property
    def expected_proposals(self) -> float:
        if not (made := self._state.tallies["propose"].count):
            return 0
        each = max(self.spent / made, 2 * self.of["propose"])
        return min((self.spent + self.left) / each, self._state.limits.max_proposals or math.inf)


def _allowance(trials_per_proposal: float) -> float:
    usual = min(BASE_TRIALS + USUAL_SHARE * trials_per_proposal, ENOUGH_TRIALS)
    wide = max(usual, BASE_TRIALS + CHEAP_SHARE * trials_per_proposal)
    return min(DEAR_SHARE * max(trials_per_proposal - 1, 0), wide, MOST_ALLOWANCE)
