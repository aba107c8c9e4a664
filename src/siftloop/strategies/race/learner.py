"""Keeps the belief in step with the history, and builds it anew when the scale of the scores changes."""

from siftloop.strategies.race.belief import Belief
from siftloop.strategies.race.context import DecisionContext
from siftloop.strategies.race.history import Observed
from siftloop.strategies.race.scale import Scale, fit_scale

MOST_REPLAYED = 1500
"""A new belief sees at most so many observations one by one. Of those before, it gets a summary."""


class Learner:
    def __init__(self) -> None:
        self._belief: Belief | None = None
        self._seen = self._fitted_on = 0
        self._scale = Scale()

    def belief(self, context: DecisionContext, refit: bool = True) -> Belief:
        state, history = context.state, context.history
        if (refit or not self._belief) and (count := _checkpoint(len(history.outcomes))) > self._fitted_on:
            self._scale, self._fitted_on = fit_scale(history.outcomes[:count]), count
        if not self._belief or self._belief.scale != self._scale:
            self._belief, self._seen = Belief(state, context.split.order, self._scale), 0
            if len(history.observations) > MOST_REPLAYED:
                self._seen = len(history.observations) - MOST_REPLAYED // 2
                if past := [
                    seen for seen in history.observations[: self._seen] if isinstance(seen, Observed)
                ]:
                    self._belief.summarise(state, past)
        for observation in history.observations[self._seen :]:
            self._belief.see(state, observation)
        self._seen = len(history.observations)
        return self._belief


def _checkpoint(count: int) -> int:
    """Every count up to 8, and from there four counts in each doubling."""
    spare_bits = max(0, count.bit_length() - 3)
    return count >> spare_bits << spare_bits
