"""The last phase of every run: the pick against the start, paired, on tasks that the search never touched."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from siftloop.core.events import LookBegan, Outcome, Verdict
from siftloop.core.state import JobRecord, RunState

FIRST_LEVEL = 0.05
PRICE_MARGIN = 1.1


def plan_look(state: RunState, at: float) -> LookBegan:
    """Fix, before any of them runs, how many held-out tasks the money covers. Their order is the split's."""
    search, plan = state.search, state.plan
    level = FIRST_LEVEL / 2 ** sum(bool(look.tasks) for look in state.looks)
    if state.pick == state.baseline:
        return LookBegan(at, state.pick, (), level)
    sides = (state.baseline, state.pick)
    prices = {side: search.by_id[side].usd_per_trial or search.price("trial") for side in sides}
    left, tasks = state.limits.budget_usd - state.spent_usd, []
    for task in plan.held_out:
        for side, price in prices.items():
            left -= PRICE_MARGIN * price * max(plan.repeats - len(state.held_out.get((side, task), ())), 0)
        if left < -1e-9:
            break
        tasks.append(task)
    return LookBegan(at, state.pick, tuple(tasks), level)


@dataclass(frozen=True, slots=True)
class Pairs:
    """Scores by item, on the scale where higher is better, and dollars by task."""

    before: list[float]
    after: list[float]
    before_usd: list[float]
    after_usd: list[float]
    lowest: float
    highest: float

    @property
    def gains(self) -> list[float]:
        return [after - before for before, after in zip(self.before, self.after, strict=True)]


def paired_results(state: RunState, pick: str, tasks: Iterable[str]) -> Pairs:
    """Up to the first task that the money did not finish, so that no result decides whether it is kept."""
    runs: list[list[list[JobRecord]]] = []
    for task in tasks:
        sides = [state.held_out.get((side, task), []) for side in (state.baseline, pick)]
        if any(len(records) < state.plan.repeats for records in sides):
            break
        counted = [[r for r in records if r.end and r.end.sequel == "count"] for records in sides]
        if all(counted):
            runs.append(counted)
    scored = [
        [[state.item_scores(r.end.result, held_out=True) for r in side if r.end] for side in task]
        for task in runs
    ]
    known = [score for task in scored for side in task for items in side for score in items.values()]
    lowest, highest = min([state.search.lowest, *known]), max([state.search.highest, *known])
    pairs = Pairs([], [], [], [], lowest, highest)
    for (before, after), records in zip(scored, runs, strict=True):
        for item in dict.fromkeys(item for items in before + after for item in items) or [""]:
            pairs.before.append(fmean(items.get(item, lowest) for items in before))
            pairs.after.append(fmean(items.get(item, lowest) for items in after))
        for side, usd in zip(records, (pairs.before_usd, pairs.after_usd), strict=True):
            usd.append(fmean(record.end.usd for record in side if record.end))
    return pairs


def give_verdict(state: RunState) -> Verdict:
    from siftloop.stats.paired import sign_flip_interval

    look = state.looks[-1]
    if look.pick == state.baseline:
        return Verdict("unchanged", reason=_why_unchanged(state))
    pairs = paired_results(state, look.pick, look.tasks)
    if not pairs.before:
        return Verdict("unconfirmed", reason=_why_unconfirmed(state))
    low, high = sign_flip_interval(pairs.gains, look.level)
    total_error = sum(each.level for each in state.looks if each.tasks)
    return describe(state, pairs, (low, high), look.level, total_error)


def _why_unchanged(state: RunState) -> str:
    children = [each for each in state.search.candidates if each.parent and each.id != state.baseline]
    if not children:
        return "The search ended before it made a candidate."
    if all(child.state == "rejected" for child in children):
        last = (children[-1].reason or "").partition("\n")[0]
        return f"Every candidate was rejected. The last one: {last}"
    if not any(child.trials for child in children):
        return "The search ended before any candidate had a trial."
    return "No candidate beat the starting agent in the search."


def _why_unconfirmed(state: RunState) -> str:
    if not state.plan.held_out:
        return "No task was held out (tasks.holdout)."
    ends = (record.end for records in state.held_out.values() for record in records)
    if any(end and end.sequel == "drop" for end in ends):
        return "No held-out task could be graded for both agents."
    return "No money was left for the held-out tasks. A resume with a higher --budget runs them."


def describe(
    state: RunState, pairs: Pairs, interval: tuple[float, float], level: float, total_error: float
) -> Verdict:
    span = pairs.highest - pairs.lowest
    return Verdict(
        outcome=_outcome(state, pairs, interval, level),
        tasks=len(pairs.before),
        before_score=state.objective.orient(fmean(pairs.before)),
        after_score=state.objective.orient(fmean(pairs.after)),
        gain=fmean(pairs.gains),
        interval=(max(interval[0], -span), min(interval[1], span)),
        before_usd_per_task=fmean(pairs.before_usd),
        after_usd_per_task=fmean(pairs.after_usd),
        level=level,
        total_error=total_error,
    )


def _outcome(state: RunState, pairs: Pairs, interval: tuple[float, float], level: float) -> Outcome:
    from siftloop.stats.paired import mean_is_above, sign_flip_interval

    if interval[1] < 0:
        return "worse"
    if state.plan.objective == "cost":
        savings = [before - after for before, after in zip(pairs.before_usd, pairs.after_usd, strict=True)]
        holds_up = interval[0] > 0 or mean_is_above(
            pairs.gains, -state.plan.tolerance, pairs.lowest - pairs.highest, level / 2
        )
        if holds_up and sign_flip_interval(savings, level)[0] > 0:
            return "cheaper"
    return "better" if interval[0] > 0 else "inconclusive"
