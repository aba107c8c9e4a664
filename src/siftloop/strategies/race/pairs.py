"""Two candidates, task by task. Most tasks tie, and those that do not say all there is to know."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from siftloop.core.search import Candidate, SearchState
from siftloop.strategies.race.context import DecisionContext
from siftloop.strategies.race.results import Cell

CHEAPER, NEARER = 0.97, 0.8
CARRY_OVER = 0.3
"""The least share of its wins on shown tasks that an honest change is expected to repeat on others."""
CAUTION = 10
"""Losses on a sample of the passed tasks stand for the rest as if so many more had been kept."""


@dataclass(slots=True)
class Difference:
    """`one` less `other`, in units of the range of scores."""

    won: dict[str, float] = field(default_factory=dict)
    lost: dict[str, float] = field(default_factory=dict)
    tasks: int = 0
    failed: int = 0
    """Of those tasks, the ones on which the other fell short."""
    untested_passes: int = 0
    usd: float = 0.0
    other_usd: float = 0.0

    @property
    def net(self) -> float:
        return round(sum(self.won.values()) - sum(self.lost.values()), 9)

    @property
    def expected_net(self) -> float:
        """With the losses that the untested passes are likely to hold."""
        return self.net - self.untested_passes * sum(self.lost.values()) / (
            self.tasks - self.failed + CAUTION
        )

    @property
    def is_clear(self) -> bool:
        """More than chance would make of so many differences."""
        return abs(self.net) > 2 * math.hypot(*self.won.values(), *self.lost.values())


def difference(
    context: DecisionContext, one: Candidate, other: Candidate, tasks: Iterable[str]
) -> Difference:
    state, known, found = context.state, context.results.known, Difference()
    span = state.highest - state.lowest
    for task in tasks:
        if not (theirs := known(other, task)) or not (ours := known(one, task)):
            continue
        if ours is theirs or (ours.score < theirs.score and _is_outdated(context, one, ours, theirs)):
            found.untested_passes += not state.fell_short(theirs.score)
            continue
        found.tasks += 1
        found.failed += state.fell_short(theirs.score)
        found.usd += ours.trials[0].usd
        found.other_usd += theirs.trials[0].usd
        if gain := (ours.score - theirs.score) / span:
            (found.won if gain > 0 else found.lost)[task] = abs(gain)
    return found


def _is_outdated(context: DecisionContext, one: Candidate, worse: Cell, better: Cell) -> bool:
    """A merge has the result of the side that changed it, so it inherits no failure that one side mended."""
    failed, mended = (context.state.by_id[cell.trials[0].candidate] for cell in (worse, better))
    if not one.descends_from(mended) or failed.descends_from(mended):
        return False
    before = context.results.nearest(failed.ancestry & mended.ancestry, worse.trials[0].task)
    return not before or before.score <= worse.score


@dataclass(frozen=True, slots=True)
class Pair:
    one: Candidate
    other: Candidate
    seen: Difference
    """On the tasks that either may have learnt."""
    unseen: Difference
    by_conditions: int
    """1 or -1 where one of them is clearly nearer to meeting the user's conditions, which come first."""

    @classmethod
    def of(cls, context: DecisionContext, one: Candidate, other: Candidate) -> "Pair":
        state, results = context.state, context.results
        newer = max(one, other, key=lambda each: each.seen)
        seen = [task for task in state.shown if state.has_seen(newer, task) and task in context.split.place]
        # Only a candidate's own trials vouch for it.
        shared = results.own(one).keys() & results.own(other).keys() & context.split.place.keys()
        unseen = sorted(task for task in shared if not state.has_seen(newer, task))
        own, theirs = (_violation(state, each) for each in (one, other))
        nearer = (own < NEARER * theirs) - (theirs < NEARER * own) if one.trials and other.trials else 0
        on_seen, on_unseen = (difference(context, one, other, tasks) for tasks in (seen, unseen))
        return cls(one, other, on_seen, on_unseen, nearer)

    @property
    def gain(self) -> float:
        """In tasks. It guides breeding, so wins on shown tasks count, though for less."""
        if self.by_conditions:
            return self.by_conditions * math.inf
        seen = 0.0 if self.memorises else self.seen.expected_net
        return self.unseen.net + (seen / 2 if seen > 0 else seen)

    @property
    def memorises(self) -> bool:
        """It mended shown tasks, and none of the unshown ones, of which it should have mended several."""
        expected = CARRY_OVER * self.unseen.failed * sum(self.seen.won.values()) / max(self.seen.failed, 1)
        return not self.unseen.won and expected >= 2

    @property
    def is_leaner(self) -> bool:
        """The cheaper of the two, or else the smaller."""
        own, theirs = self.seen.usd + self.unseen.usd, self.seen.other_usd + self.unseen.other_usd
        if own < CHEAPER * theirs or theirs < CHEAPER * own:
            return own < theirs
        return self.one.size < self.other.size

    @property
    def is_better(self) -> bool:
        """The rule of the pick: the unshown tasks decide, and the shown ones only break a tie."""
        if self.by_conditions:
            return self.by_conditions > 0
        if self.unseen.net:
            return self.unseen.net > 0
        # The user's own agent gives way only to a gain that carries over.
        if self.gain > 0 and (self.other.made_by or (self.unseen.tasks and not self.unseen.failed)):
            return True
        return self.gain >= 0 and bool(self.unseen.tasks) and self.is_leaner


def _violation(state: SearchState, candidate: Candidate) -> float:
    """How far its trials are from meeting the conditions, as shares of their bounds."""
    means = candidate.metrics if state.broken_condition(candidate) else None
    broken = [
        each for each in state.goal.conditions if means is not None and each.shortfall(means.get(each.metric))
    ]
    gaps = (
        abs((means or {}).get(each.metric, math.inf) - each.bound) / (abs(each.bound) or 1) for each in broken
    )
    return sum(max(gap, 1e-9) for gap in gaps)
