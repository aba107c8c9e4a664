"""Two agents' held-out trials, set side by side. Related tasks form one unit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from siftloop.core.events import JobEnded, Plan
from siftloop.core.labels import LabelMetric, label_scores
from siftloop.core.state import RunState

Sides = tuple[list[JobEnded], list[JobEnded]]
"""The start's trials of one task and the pick's, by repeat."""


@dataclass(frozen=True, slots=True)
class Sample:
    """For each unit: its mean before and after, and how many values that mean stands for."""

    before: list[float] = field(default_factory=list)
    after: list[float] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)

    def add(self, values: Sequence[tuple[float, float]]) -> None:
        self.before.append(fmean([before for before, _ in values]))
        self.after.append(fmean([after for _, after in values]))
        self.sizes.append(len(values))

    def mean(self, by_unit: Sequence[float]) -> float:
        return fmean(by_unit, self.sizes)

    @property
    def gains(self) -> list[float]:
        return [after - before for before, after in zip(self.before, self.after, strict=True)]


@dataclass(frozen=True, slots=True)
class Pairs:
    """Scores are on the scale where higher is better. Costs are what a trial would cost on its own."""

    trials: dict[str, Sides]
    lowest: float
    highest: float
    ungraded: int
    """The tasks on which the start was graded, and some answer of the pick's was not."""
    scores: Sample = field(default_factory=Sample)
    usd: Sample = field(default_factory=Sample)
    by_task: dict[str, list[tuple[float, float]]] = field(default_factory=dict)
    """Each item's score before and after."""
    noise: list[float] = field(default_factory=list)
    """For each unit, the variance that its gain owes to chance between repeats."""


def grouped(plan: Plan, tasks: Sequence[str]) -> list[list[str]]:
    """A group takes the place of one fixed member, so that large groups do not tend to come first."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for task in tasks:
        groups.setdefault(_unit(plan, task, task), []).append(task)
    led_by = {min(members): members for members in groups.values()}
    return [led_by[task] for task in tasks if task in led_by]


def paired_results(
    state: RunState, pick: str, tasks: Iterable[str], repeats: int, *, ungraded_as_worst: bool = False
) -> Pairs:
    """What could not be graded is left out, unless it is the pick's and `ungraded_as_worst` is set."""
    trials, ungraded = _trials(state, pick, tasks, repeats, ungraded_as_worst)
    scored = {
        task: [[state.item_scores(end.result, held_out=True) for end in side] for side in sides]
        for task, sides in trials.items()
    }
    if state.plan.metric:
        scored = _by_label_metric(state, state.plan.metric, trials)
    known = [score for sides in scored.values() for side in sides for run in side for score in run.values()]
    lowest = min([state.search.lowest, *known])
    pairs = Pairs(trials, lowest, max([state.search.highest, *known]), ungraded)
    scores: dict[tuple[bool, str], list[tuple[list[float], list[float]]]] = {}
    costs: dict[tuple[bool, str], list[tuple[float, float]]] = {}
    for task, (before, after) in scored.items():
        for item in dict.fromkeys(item for run in before + after for item in run) or [task]:
            old, new = [run.get(item, lowest) for run in before], [run.get(item, lowest) for run in after]
            scores.setdefault(_unit(state.plan, task, item), []).append((old, new))
            if state.plan.metric:  # The weights are those of the whole sample, and fit no part of it.
                old, new = ([float(score == 1) for score in side] for side in (old, new))
            pairs.by_task.setdefault(task, []).append((fmean(old), fmean(new)))
        old_usd, new_usd = (fmean([end.nominal_usd for end in side]) for side in trials[task])
        costs.setdefault(_unit(state.plan, task, task), []).append((old_usd, new_usd))
    for items in scores.values():
        pairs.scores.add([(fmean(old), fmean(new)) for old, new in items])
        pairs.noise.append(sum(_noise(old, new) for old, new in items) / len(items) ** 2)
    for each in costs.values():
        pairs.usd.add(each)
    return pairs


def _by_label_metric(
    state: RunState, metric: LabelMetric, trials: dict[str, Sides]
) -> dict[str, list[list[dict[str, float]]]]:
    scored: dict[str, list[list[dict[str, float]]]] = {task: [[], []] for task in trials}
    for side in (0, 1):
        ends = [(task, end) for task, sides in trials.items() for end in sides[side]]
        scores = label_scores(metric, [state.answer(task, end) for task, end in ends])
        for (task, _), score in zip(ends, scores, strict=True):
            scored[task][side].append({task: score})
    return scored


def _trials(
    state: RunState, pick: str, tasks: Iterable[str], repeats: int, keep_ungraded: bool
) -> tuple[dict[str, Sides], int]:
    def ends(candidate: str, task: str) -> list[JobEnded]:
        records = sorted(state.held_out[candidate, task], key=lambda record: record.repeat)
        return [record.end for record in records[:repeats] if record.end]

    trials, ungraded, baseline = {}, 0, state.baseline
    for task in tasks:
        before, answers = [end for end in ends(baseline, task) if end.sequel == "count"], ends(pick, task)
        graded = [end for end in answers if end.sequel == "count"]
        ungraded += bool(before) and len(graded) < len(answers)
        if before and (after := answers if keep_ungraded else graded):
            trials[task] = before, after
    return trials, ungraded


def _unit(plan: Plan, task: str, item: str) -> tuple[bool, str]:
    return task in plan.groups, plan.groups.get(task, item)


def _noise(before: list[float], after: list[float]) -> float:
    """Repeat by repeat, since agents that share a model's replies also share their luck."""
    gains = [new - old for old, new in zip(before, after, strict=False)]
    mean = fmean(gains)
    return sum((gain - mean) ** 2 for gain in gains) / max(len(gains) - 1, 1) / len(gains)
