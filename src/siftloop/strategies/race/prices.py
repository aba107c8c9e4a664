"""What each kind of job costs, in money and time together, and how many more the run can afford."""

import math

from siftloop.core.jobs import Kind
from siftloop.core.search import SearchState
from siftloop.strategies.race.history import History

WAGE = 0.01
"""With no time limit, all of a run's time is taken to be worth this share of its money."""
PATIENCE = 10
"""Where proposals are rationed, one is held to be worth at most so many of the dearest job."""

_GUESSES: dict[Kind, float] = {"propose": 1, "trial": 1, "judge": 0.3, "strong_judge": 1.5}
"""For a kind of job that has never ended, as multiples of the cost of a trial."""


class Prices:
    def __init__(self, state: SearchState, history: History) -> None:
        tallies, limits = state.tallies, state.limits
        usd = sum(tally.usd for tally in tallies.values())
        seconds = sum(tally.seconds for tally in tallies.values())
        money = max(state.remaining_usd, 0.0) if usd else math.inf
        time = math.inf
        if limits.max_minutes is not None:
            time = max(60 * limits.max_minutes - state.seconds, 1e-9) * limits.workers
        wage = max(WAGE * usd / max(seconds, 1e-9), money / time) if usd else 1.0

        self.of: dict[Kind, float] = {
            kind: state.price(kind) + wage * max(state.duration(kind), 1e-3)
            for kind in _GUESSES
            if tallies[kind].count
        }
        for kind, guess in _GUESSES.items():
            self.of.setdefault(kind, guess * self.of.get("trial", 1.0))
        for judge in state.judges:  # a reply that is no vote is paid for too
            self.of[judge] *= (tallies[judge].count + 1) / (history.clear_votes[judge] + 1)
        self.spent = usd + wage * seconds
        self.left = min(_within(money, usd, self.spent), _within(time, seconds, self.spent))
        """What the run can still buy, in the units of `of`, before its money or its time is gone."""
        self.short_of_time = time * usd < money * seconds if usd else time < math.inf
        self.proposal = self.of["propose"]
        """What making a proposal gives up: more than its price, where only a few may be made."""
        if limits.max_proposals is not None and state.can_propose:
            ration = 0.4 * self.left / (limits.max_proposals - state.proposals)
            self.proposal = max(self.proposal, min(ration, PATIENCE * max(self.of.values())))


def _within(left: float, used: float, spent: float) -> float:
    return spent * left / used if used else math.inf
