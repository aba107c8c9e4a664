"""A verdict that may come early: two agents meet task by task until the answer is clear."""

from collections.abc import Sequence

from msgspec.structs import replace

from siftloop.core.events import Outcome, Verdict
from siftloop.core.search import START
from siftloop.core.state import RunState
from siftloop.engine.verdict import FIRST_LEVEL, Pairs, describe, paired_results
from siftloop.stats.paired import sign_flip_interval
from siftloop.stats.sequential import Bets

EARLY_LEVEL = 0.01
"""The part of the error level that pays for stopping early. The rest goes to a run's own test, at the end."""
LOOK_EVERY = 0.02
"""A look reads all results, so the next waits for this share more."""


class Match:
    """Results count in the order of `tasks`, so that how long a trial takes decides nothing."""

    def __init__(self, state: RunState, rival: str, tasks: Sequence[str]) -> None:
        self._state, self._rival, self._tasks = state, rival, tasks
        self._finished = 0
        self._next_look = 1
        self._early: Verdict | None = None

    @property
    def complete(self) -> bool:
        return self._finished == len(self._tasks)

    def is_clear(self) -> bool:
        while not self._early and not self.complete and self._has_ended(self._tasks[self._finished]):
            self._finished += 1
            if self._finished == self._next_look and not self.complete:
                self._next_look += 1 + int(LOOK_EVERY * self._finished)
                pairs = self._pairs()
                if pairs.before and (outcome := self._clear_outcome(pairs)):
                    self._early = self._at_any_time(pairs, outcome)
        return self._early is not None

    def verdict(self, *, cut_short: bool = False) -> Verdict:
        """`cut_short` is for an end that somebody chose, which the final test does not allow for."""
        self.is_clear()
        if self._early:
            return self._early
        if not (pairs := self._pairs()).before:
            return Verdict("unconfirmed")
        if cut_short and not self.complete:
            bets = Bets(pairs.before, pairs.after, EARLY_LEVEL)
            so_far: Outcome = "better" if bets.above() else "inconclusive"
            return self._at_any_time(pairs, self._clear_outcome(pairs) or so_far)
        level = FIRST_LEVEL - EARLY_LEVEL
        verdict = describe(self._state, pairs, sign_flip_interval(pairs.gains, level), level, FIRST_LEVEL)
        return replace(verdict, level=FIRST_LEVEL)

    def _has_ended(self, task: str) -> bool:
        ended = (self._state.held_out.get((side, task), ()) for side in (START, self._rival))
        return min(map(len, ended)) >= self._state.plan.repeats

    def _pairs(self) -> Pairs:
        return paired_results(self._state, self._rival, self._tasks[: self._finished])

    def _clear_outcome(self, pairs: Pairs) -> Outcome | None:
        score, plan = Bets(pairs.before, pairs.after, EARLY_LEVEL), self._state.plan
        if score.below():
            return "worse"
        if plan.objective == "cost":
            saving = Bets(pairs.after_usd, pairs.before_usd, EARLY_LEVEL, top=0)
            if saving.above() and score.above(-plan.tolerance):
                return "cheaper"
            if not saving.below():
                return None
        return "better" if score.above() else None

    def _at_any_time(self, pairs: Pairs, outcome: Outcome) -> Verdict:
        interval = Bets(pairs.before, pairs.after, EARLY_LEVEL).interval()
        return replace(describe(self._state, pairs, interval, FIRST_LEVEL, FIRST_LEVEL), outcome=outcome)
