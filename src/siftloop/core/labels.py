"""Scores for tasks whose answer is one of a few labels, where the plain mean hides a rare one."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, get_args

LabelMetric = Literal["balanced_accuracy", "macro_f1"]
LABEL_METRICS: tuple[LabelMetric, ...] = get_args(LabelMetric)

Answer = tuple[str, str | None]
"""The expected label and the one given. An answer that is no label may be None."""

_PRIOR_TRIALS = 2
_CLEAR = 0.025


def label_scores(metric: LabelMetric, answers: Sequence[Answer]) -> list[float]:
    """A score for each answer, whose mean is the metric over the labels that are expected here.

    A right answer scores 1. A wrong one scores less the rarer its label is, which may be below 0.
    """
    expected = _shares(label for label, _ in answers)
    given = _shares(label for _, label in answers)
    return [1 - _loss(metric, answer, expected, given) for answer in answers]


class RunningLabelScore:
    """`label_scores` for trials that arrive one by one, when only the set's own shares are known."""

    def __init__(self, metric: LabelMetric, labels: Iterable[str]) -> None:
        self._metric, self._expected = metric, _shares(labels)
        self._given: dict[str, Counter[str | None]] = {}

    def count(self, candidate: str, label: str | None) -> None:
        self._given.setdefault(candidate, Counter())[label if label in self._expected else None] += 1

    def score(self, candidate: str, answer: Answer) -> float:
        counts = self._given.get(candidate, Counter())
        trials = counts.total() + _PRIOR_TRIALS
        given = {
            label: (counts[label] + _PRIOR_TRIALS * self._expected.get(label, 0.0)) / trials
            for label in answer
        }
        return 1 - _loss(self._metric, answer, self._expected, given)


def tasks_to_see(labels: Collection[str], times: int) -> int:
    """How many of these tasks it takes to meet the rarest label so often."""
    return math.ceil(times * len(labels) / min(Counter(labels).values())) if labels else 0


def worse_labels(rows: Iterable[tuple[str, float, float]]) -> dict[str, dict[str, float]]:
    """The share of right answers before and after, for each label that fell by more than chance would.

    A row is a task's label, and how often each agent got it right. A label that is lost outright is
    named from three tasks on, since a rare one may never have enough for the sign test.
    """
    by_label: dict[str, list[tuple[float, float]]] = {}
    for label, before, after in rows:
        by_label.setdefault(label, []).append((before, after))
    worse = {}
    for label, pairs in sorted(by_label.items()):
        lost, won = sum(b > a for b, a in pairs), sum(b < a for b, a in pairs)
        before, after = (sum(side) / len(pairs) for side in zip(*pairs, strict=True))
        if after < before and (_at_most(won, won + lost) <= _CLEAR or (after == 0 and lost >= 3)):
            worse[label] = {"before": before, "after": after}
    return worse


def _at_most(heads: int, tosses: int) -> float:
    """The chance of so few heads from a fair coin."""
    ways = (
        math.lgamma(tosses + 1) - math.lgamma(k + 1) - math.lgamma(tosses - k + 1) for k in range(heads + 1)
    )
    return sum(math.exp(each - tosses * math.log(2)) for each in ways)


def _loss(
    metric: LabelMetric,
    answer: Answer,
    expected: Mapping[str | None, float],
    given: Mapping[str | None, float],
) -> float:
    if answer[0] == answer[1]:
        return 0.0
    if metric == "balanced_accuracy":
        return 1 / (len(expected) * expected[answer[0]])
    # 1 - F1 is a label's misses and false alarms, over how often it is expected plus how often it is given.
    weights = (1 / (expected[label] + given.get(label, 0.0)) for label in answer if label in expected)
    return sum(weights) / len(expected)


def _shares(labels: Iterable[str | None]) -> dict[str | None, float]:
    counts = Counter(labels)
    total = counts.total()
    return {label: count / total for label, count in counts.items()}
