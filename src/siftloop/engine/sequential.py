"""The stopping rule of a verdict: two agents meet task by task, then again, until the answer is clear."""

import math
from collections.abc import Callable
from statistics import NormalDist

from siftloop.core.events import Outcome, Verdict
from siftloop.core.state import RunState
from siftloop.engine.evaluation import run_trials
from siftloop.engine.findings import describe
from siftloop.engine.loop import Engine
from siftloop.engine.pairs import Pairs, Sample, grouped, paired_results
from siftloop.stats.paired import gain_interval, mean_is_above, sign_flip_interval
from siftloop.stats.sequential import Bets

BETS_SHARE, PASS_SHARE = 0.2, 0.08
"""Of the error level: for stopping within the first pass; for stopping after it, and again for all later
passes together. The rest goes to the final test, which six straight wins still pass."""
LOOK_EVERY = 0.02
"""A bet reads all results, so the next waits for this share more."""
LITTLE_NOISE = 1 / 3
"""Where chance between repeats makes up no more of the differences, further repeats would add little."""
REPEATS_TO_GIVE_UP = 4

GainInterval = Callable[[Pairs], tuple[float, float]]


class Match:
    """The run's last look. Results count in its order, so that how long a trial takes decides nothing."""

    def __init__(self, state: RunState) -> None:
        self._state, self._look = state, state.looks[-1]
        self._sides = (state.baseline, self._look.pick)
        self._groups = grouped(state.plan, self._look.tasks)
        self.passes = self._look.repeats or (state.plan.repeats,)
        self._pass = self._finished = 0
        # A label metric's scores depend on all answers, which bets do not allow for.
        self._next_bet = (not state.plan.metric and self._look.earliest) or len(self._groups)
        self._bets_level = BETS_SHARE * self._look.level if self._next_bet < len(self._groups) else 0.0
        self._verdict: Verdict | None = None
        self.stopped_early = False

    async def play(self, engine: Engine, each_turn: Callable[[], None] | None) -> None:
        for number, repeats in enumerate(self.passes):
            tasks = self._look.tasks
            await run_trials(
                engine, self._sides, tasks, repeats=repeats, stop=self.is_over, each_turn=each_turn
            )
            if engine.halt or self.is_over() or self._pass <= number:
                break

    def is_over(self) -> bool:
        while not self._verdict and self._groups and self._has_ended(self._groups[self._finished]):
            self._finished += 1
            if self._finished == len(self._groups):
                self._verdict = self._after_pass()
                self._pass, self._finished = self._pass + 1, 0
            elif self._finished == self._next_bet and not self._pass:
                self._next_bet += 1 + int(LOOK_EVERY * self._finished)
                self._verdict = self._by_bets(only_if_clear=True)
                self.stopped_early = self._verdict is not None
        return self._verdict is not None

    def verdict(self, *, cut_short: bool = False) -> Verdict:
        """`cut_short` is for an end that somebody chose, which the final test does not allow for.

        Where the money ended, what follows the first unfinished task is left out, or else the unfinished
        pass, so that no result decides whether it is kept.
        """
        if not self.is_over() and cut_short and self._bets_level:
            return self._by_bets(only_if_clear=False) or Verdict("unconfirmed")
        if self._verdict:
            return self._verdict
        whole = (self._pass - 1, len(self._groups)) if self._pass else (0, self._finished)
        return self._by_signs(*self._pairs(*whole), self._final_level)

    @property
    def _final_level(self) -> float:
        interims = 0 if self._state.objective.kind == "cost" else min(len(self.passes) - 1, 2)
        return self._look.level * (1 - PASS_SHARE * interims) - self._bets_level

    def _has_ended(self, tasks: list[str]) -> bool:
        ended, repeats = self._state.held_out, self.passes[self._pass]
        return all(
            len(ended.get((side, task), ())) >= repeats for task in reversed(tasks) for side in self._sides
        )

    def _pairs(self, number: int, groups: int) -> tuple[Pairs, Pairs]:
        """As graded, and with the pick's ungraded answers scored worst: tripping a grader must not pay."""
        tasks = [task for group in self._groups[:groups] for task in group]
        given = (self._state, self._look.pick, tasks, self.passes[number])
        pairs = paired_results(*given)
        return pairs, paired_results(*given, ungraded_as_worst=True) if pairs.ungraded else pairs

    def _after_pass(self) -> Verdict | None:
        pairs, doubted = self._pairs(self._pass, self._finished)
        gains, repeats = pairs.scores.gains, self.passes[self._pass]
        totals = [size * gain for size, gain in zip(pairs.scores.sizes, gains, strict=True)]
        spread = sum(total**2 for total in totals)
        noise = sum(size**2 * each for size, each in zip(pairs.scores.sizes, pairs.noise, strict=True))
        # Neither changes if the agents swap places on a task, so the final test need not allow for this stop.
        if repeats == self.passes[-1] or not spread or (repeats > 1 and noise <= LITTLE_NOISE * spread):
            return self._by_signs(pairs, doubted, self._final_level)
        if self._state.objective.kind == "cost":
            return None
        level = PASS_SHARE * self._look.level / (len(self.passes) - 2 if self._pass else 1)
        lead = sum(totals) / math.sqrt(spread)
        is_hopeless = repeats >= REPEATS_TO_GIVE_UP and lead <= 0
        # The test is dear at so small a level, and no lead that is well short of it can pass.
        if not is_hopeless and abs(lead) < -0.85 * NormalDist().inv_cdf(level / 2):
            return None
        verdict = self._by_signs(pairs, doubted, level)
        assert verdict.interval
        return verdict if is_hopeless or verdict.interval[0] > 0 or verdict.interval[1] < 0 else None

    def _by_signs(self, pairs: Pairs, doubted: Pairs, level: float) -> Verdict:
        if not pairs.trials:
            return Verdict("unconfirmed")
        span, objective = pairs.highest - pairs.lowest, self._state.objective
        low, high = _both(
            pairs, doubted, lambda p: gain_interval(p.scores.gains, level, span, p.scores.sizes)
        )
        outcome: Outcome = "worse" if high < 0 else "better" if low > 0 else "inconclusive"
        notes: list[str] = []
        if outcome != "worse" and objective.kind == "cost":
            scores = doubted.scores
            holds_up = low > 0 or mean_is_above(
                scores.gains, -objective.tolerance, -span, level / 2, scores.sizes
            )
            saves = sign_flip_interval(pairs.usd.gains, level, sizes=pairs.usd.sizes)[1] < 0
            if saves and holds_up:
                outcome = "cheaper"
            elif saves:
                notes.append(
                    "The saving is clear, but these tasks do not rule out a loss of more than "
                    f"search.tolerance = {objective.tolerance:g}."
                )
        return describe(self._state, pairs, doubted, outcome, (low, high), notes)

    def _by_bets(self, *, only_if_clear: bool) -> Verdict | None:
        pairs, doubted = self._pairs(0, self._finished)
        if not pairs.trials:
            return None
        outcome, is_clear = self._outcome_of_bets(pairs, doubted)
        if only_if_clear and not is_clear:
            return None
        interval = _both(pairs, doubted, lambda each: self._bets(each.scores).interval())
        return describe(self._state, pairs, doubted, outcome, interval)

    def _outcome_of_bets(self, pairs: Pairs, doubted: Pairs) -> tuple[Outcome, bool]:
        """And whether more tasks could no longer change it."""
        objective, score = self._state.objective, self._bets(doubted.scores)
        if self._bets(pairs.scores).below():
            return "worse", True
        is_better = score.above() and (doubted is pairs or self._bets(pairs.scores).above())
        if objective.kind == "cost":
            cost = self._bets(pairs.usd, top=0)
            if cost.below() and score.above(-objective.tolerance):
                return "cheaper", True
            if is_better and not cost.above():
                return "better", False
        return ("better", True) if is_better else ("inconclusive", False)

    def _bets(self, sample: Sample, top: float = 1.0) -> Bets:
        return Bets(sample.before, sample.after, self._bets_level, top, sample.sizes)


def _both(pairs: Pairs, doubted: Pairs, test: GainInterval) -> tuple[float, float]:
    low, high = test(pairs)
    return low if doubted is pairs else min(low, test(doubted)[0]), high
