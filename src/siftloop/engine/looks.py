"""Planning a look at the held-out tasks: whom it tests, on which tasks, and how often at most."""

import math
from statistics import fmean, pvariance

from siftloop.core.events import LookBegan, Plan
from siftloop.core.labels import tasks_to_see
from siftloop.core.power import (
    DISAGREEMENT,
    FEWEST_TO_CONFIRM,
    FEWEST_TO_STOP,
    VERDICT_SHARE,
    items_per_task,
    pairs_needed,
)
from siftloop.core.search import Candidate
from siftloop.core.state import RunState
from siftloop.engine.pairs import grouped

FIRST_LEVEL = 0.05
PRICE_MARGIN = 1.1
PASSES = (1, 2, 4, 8, 16)
RARE_LABEL_TO_NOTICE, MOST_FOR_LABELS, RARE_LABEL_TO_SCORE = 8, 150, 30
"""Tasks of the rarest label: to see that it was lost, within so many in all; and to weigh it as a class."""
FEWEST_PLANNED = 480
"""Pairs of trials, which confirm 7 points: even a clear gain in the search may be mostly overfitting."""
FEWEST_WITH_SLICES, FEWEST_WITH_CONDITIONS = 150, 300
ROWS_PER_GROUP = 10
"""On average. More rows of the same groups would say little more."""
TIME_FOR_REPEATS_S = 3600
FEWEST_TO_MEASURE = 8
"""Of tasks that both agents had, or that one had twice, before the search tells anything of the noise."""
WORTH_ANOTHER_LOOK = 1.5


def plan_look(state: RunState, at: float) -> LookBegan:
    """Fixed before any of its trials runs. One with no tasks leaves the run's last word as it is."""
    level, pick = FIRST_LEVEL / 2 ** sum(bool(look.tasks) for look in state.looks), _contender(state)
    no_look = LookBegan(at, pick, (), level)
    earlier, verdict = state.verdicts.get(pick, (None, None))
    if pick == state.baseline or (verdict and verdict.outcome != "inconclusive"):
        return no_look
    planner = _Planner(state, state.search.by_id[state.baseline], state.search.by_id[pick])
    tasks = planner.tasks()
    look = LookBegan(at, pick, tasks, level, planner.passes(tasks), planner.earliest)
    return no_look if earlier and _size(state, look) < WORTH_ANOTHER_LOOK * _size(state, earlier) else look


def earliest_stop(plan: Plan, fewest: int = FEWEST_TO_STOP) -> int:
    """A clear gain in the mean may still hide a part of the set that got worse."""
    labels = [plan.labels[task] for task in plan.held_out if task in plan.labels]
    for_labels = min(tasks_to_see(labels, RARE_LABEL_TO_NOTICE), MOST_FOR_LABELS)
    if plan.metric:
        for_labels = tasks_to_see(labels, RARE_LABEL_TO_SCORE)
    return max(
        fewest,
        for_labels,
        FEWEST_WITH_SLICES * bool(plan.slices),
        FEWEST_WITH_CONDITIONS * bool(plan.conditions),
    )


def _contender(state: RunState) -> str:
    """The strategy's pick, unless it has done no better in the search than one that is confirmed."""
    if not (holder := state.confirmed) or state.pick == state.baseline:
        return holder or state.pick
    old, new = state.search.by_id[holder], state.search.by_id[state.pick]
    is_cheaper = state.objective.kind == "cost" and (new.usd_per_trial or 0) < (old.usd_per_trial or 0)
    gains = _gains(old, new)
    return state.pick if is_cheaper or not gains or fmean(gains) > 1e-9 else holder


def _size(state: RunState, look: LookBegan) -> int:
    return len(look.tasks) * max(look.repeats or [state.plan.repeats])


class _Planner:
    def __init__(self, state: RunState, start: Candidate, pick: Candidate) -> None:
        self._state, self._plan, self._sides = state, state.plan, (start, pick)
        search = state.search
        self._prices = {
            side.id: PRICE_MARGIN * (side.usd_per_trial or search.price("trial")) for side in self._sides
        }
        self._left_usd = self._usd = state.limits.budget_usd - state.used_usd + 1e-9
        # The user may well raise such a limit and go on.
        if search.out_of_time or not (search.can_propose or search.cannot_afford_proposals):
            self._usd = max(self._usd / 2, min(self._usd, VERDICT_SHARE * state.limits.budget_usd))
        seconds = max(search.seconds, min(TIME_FOR_REPEATS_S, 60 * (state.limits.max_minutes or math.inf)))
        pair_s = 2 * search.duration("trial", replayed=False)
        self._pairs_in_time = seconds * state.limits.workers / (pair_s or 1e-9)
        self.earliest = earliest_stop(state.plan)
        self._pairs = max(self._pairs_needed(), FEWEST_PLANNED, self.earliest) / items_per_task(state.plan)

    def tasks(self) -> tuple[str, ...]:
        """Whole groups in the split's order, or the same share of each where groups are large."""
        repeats, search = self._plan.repeats, self._state.search
        most = max(self._pairs_in_time / repeats, FEWEST_TO_STOP) if search.out_of_time else math.inf
        groups = grouped(self._plan, self._plan.held_out)[: math.ceil(min(self._pairs, most))]
        rows = min(max(self._pairs, ROWS_PER_GROUP * len(groups)), most)
        if usd := sum(self._cost(group, repeats) for group in groups):
            rows = min(rows, sum(map(len, groups)) * self._usd / usd)
        share, spent = rows / max(sum(map(len, groups)), 1), 0.0
        chosen: list[str] = []
        for number, group in enumerate(groups):
            members = group[: max(int(share * len(group)), 1)]
            spent += self._cost(members, repeats)
            if spent > (self._usd if number >= FEWEST_TO_CONFIRM + 2 else self._left_usd):
                break
            chosen += members
        return tuple(chosen)

    def passes(self, tasks: tuple[str, ...]) -> tuple[int, ...]:
        """How many repeats each task has had by the end of each pass."""
        is_too_few = len(grouped(self._plan, tasks)) * items_per_task(self._plan) < FEWEST_TO_CONFIRM
        if not self._plan.choose_repeats or is_too_few or self._is_steady():
            return (self._plan.repeats,)
        most = min(math.ceil(self._pairs / len(tasks)), int(self._pairs_in_time / len(tasks)), PASSES[-1])
        last = next((n for n in range(most, 1, -1) if self._cost(tasks, n) <= self._usd), 1)
        return (*(repeats for repeats in PASSES if repeats < last), last)

    def _pairs_needed(self) -> float:
        """For a third of the search's gain, which was chosen for being high and may not carry over.

        That is cheap to plan for, since a look ends as soon as its answer is clear.
        """
        gains = _gains(*self._sides)
        if len(gains) < FEWEST_TO_MEASURE or self._state.objective.kind == "cost":
            return pairs_needed(0, DISAGREEMENT)
        gain, se = fmean(gains), math.sqrt(pvariance(gains) / len(gains))
        old, new = map(_by_task, self._sides)
        variance = pvariance([new[task][0] - scores[0] for task, scores in old.items() if task in new])
        return pairs_needed(min(gain / 3, gain - 2 * se), variance)

    def _is_steady(self) -> bool:
        """Whether the two have often had a task again in the search, and always scored the same."""
        again = [scores for side in self._sides for scores in _by_task(side).values() if len(scores) > 1]
        return len(again) >= FEWEST_TO_MEASURE and all(len(set(scores)) == 1 for scores in again)

    def _cost(self, tasks: list[str] | tuple[str, ...], repeats: int) -> float:
        done = self._state.held_out
        return sum(
            price * max(repeats - len(done.get((side, task), ())), 0)
            for task in tasks
            for side, price in self._prices.items()
        )


def _by_task(candidate: Candidate) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {}
    for trial in candidate.trials:
        scores.setdefault(trial.task, []).append(trial.score)
    return scores


def _gains(before: Candidate, after: Candidate) -> list[float]:
    """On each search task that both have had."""
    old, new = _by_task(before), _by_task(after)
    return [fmean(new[task]) - fmean(scores) for task, scores in old.items() if task in new]
