"""Reading `results.json` in any of SIA's shapes, so that skipped and repeated samples gain nothing."""

import math
from contextlib import suppress
from statistics import fmean
from typing import Any

from msgspec import Struct

from siftloop.core.errors import GradingError, SiftloopError, suggest
from siftloop.sia.benchmark import metrics
from siftloop.sia.benchmark.metrics import RIGHT, TOTALS, UNANSWERED
from siftloop.sia.benchmark.samples import Samples, id_key, plain_id

_ROUNDING = 0.0051


class NoScoreError(SiftloopError):
    """The submission, not the evaluator, is why there is no score. The message holds no private label."""


class SampleResult(Struct, frozen=True):
    score: float
    answered: bool
    domain: str | None = None


class Reading(Struct, frozen=True):
    """Numbers and ids alone: no label and none of the evaluator's free text."""

    name: str
    value: float
    """Over all of the task's samples. A share runs from 0 to 1 wherever its scale is beyond doubt."""
    n_samples: int | None
    reported: float
    """The evaluator's own figure, on its own scale."""
    unanswered: int = 0
    lower_is_better: bool | None = None
    rows: dict[str, SampleResult] = {}


def read_results(
    results: object, samples: Samples | None = None, metric: str | None = None, answers: int | None = None
) -> Reading:
    """`metric` is a key, dotted where it is nested. Raises `GradingError` where there is no such number.

    `answers` is how many samples the submission itself answers, if that is known.
    """
    if not isinstance(results, dict):
        raise GradingError("results.json is not a JSON object. Make the evaluator write one.")
    summary = results.get("summary")
    flat = (summary if isinstance(summary, dict) else {}) | results
    if flat.get("error") and isinstance(flat["error"], str):
        raise NoScoreError("The evaluator reported an error.")
    name, key = _headline(flat, metric)
    reported = _number(_at(flat, key))
    if reported is None:
        raise NoScoreError(f"The evaluator gave no finite {name}.")
    stated = flat.get("lower_is_better")
    lower = stated if isinstance(stated, bool) else (metrics.is_loss(name) or None)
    total = _count(flat, TOTALS)
    expected = len(samples.ids) if samples else total
    rows = _rows(flat, samples, name, reported) if samples else {}
    if rows:
        value, unanswered = fmean(r.score for r in rows.values()), sum(not r.answered for r in rows.values())
    elif metrics.is_share(name) and total is not None and expected:
        value, unanswered = _share(flat, key, reported, total, expected)
    else:
        # Nothing says what the evaluator made of a skipped sample, so none may be skipped.
        value, unanswered = _unless_percent(flat, key, reported) if metrics.is_share(name) else reported, 0
        _require_one_each(total, expected)
        _require_one_each(answers, expected)
    if not metrics.is_share(name):
        _require_one_each(expected and expected - unanswered, expected)
    name = "accuracy" if metrics.is_accuracy(name) else name
    return Reading(name, value, expected, reported, unanswered, lower, rows)


def _require_one_each(answers: int | None, expected: int | None) -> None:
    if answers not in (None, expected):
        raise NoScoreError(f"It gave {answers} answers for {expected} samples. Give one for each.")


def _share(flat: dict[str, Any], key: str, reported: float, total: int, expected: int) -> tuple[float, int]:
    _require_one_each(max(total, expected), expected)
    answered = total - sum(_count(flat, (name,)) or 0 for name in UNANSWERED)
    # Counts settle both the scale and the denominator, unless the figure is weighted or of some part.
    right = _count(flat, RIGHT)
    if right is not None and _scale(right, {total, answered, expected}, reported):
        return right / expected, expected - answered
    return _unless_percent(flat, key, reported) * (total / expected), expected - answered


def _unless_percent(flat: dict[str, Any], key: str, reported: float) -> float:
    """Its size says nothing: read by that, 0.9% would beat 50%."""
    return (
        reported / 100 if key.endswith("percent") or str(_at(flat, key)).strip().endswith("%") else reported
    )


def _scale(amount: float, totals: set[int], reported: float) -> int | None:
    """1 or 100, where the evaluator's figure is `amount` over one of the totals on that scale."""
    gaps = [(abs(scale * amount / (total or 1) - reported), scale) for total in totals for scale in (1, 100)]
    return next((scale for gap, scale in sorted(gaps) if gap < _ROUNDING * scale), None)


def _headline(flat: dict[str, Any], metric: str | None) -> tuple[str, str]:
    """The metric's name, and the key that holds it."""
    own = flat.get("metric_name")
    if "metric_value" in flat and metric in (None, own, "metric_value"):
        return own if isinstance(own, str) and own else "metric", "metric_value"
    if metric and (metric in flat or _at(flat, metric) is not None):
        return metric.rpartition(".")[2], metric
    numbers = [key for key, value in flat.items() if _number(value) is not None]
    known = metrics.possible_metrics([*numbers, *(key for key in metrics.HEADLINES if key in flat)])
    if not known and not any(isinstance(value, dict) for value in flat.values()):
        raise NoScoreError("The evaluator gave no score.")
    if metric:
        raise GradingError(f"tasks.metric: results.json has no {metric!r}. {suggest(metric, numbers)}")
    if len(known) != 1:
        raise GradingError(
            f"It is not clear which number in results.json is the metric ({', '.join(known or flat)}). "
            "Name it with tasks.metric, and set tasks.lower_is_better if that holds."
        )
    return known[0], known[0]


def _rows(flat: dict[str, Any], samples: Samples, name: str, reported: float) -> dict[str, SampleResult]:
    """A row for each sample, from its first result. Empty unless the metric is the mean of listed results."""
    for key, listed in flat.items():
        if not (metrics.is_row_list(key) and isinstance(listed, list)):
            continue
        for field in metrics.row_fields(name):
            rows = [
                (plain_id(row[id]), _row(row, field))
                for row in listed
                if isinstance(row, dict) and field in row and (id := id_key(row, samples.key))
            ]
            first = dict(reversed(rows))
            # Some evaluators list only their mistakes, or weigh the samples.
            totals = {len(rows), len(samples.ids), sum(row.answered for _, row in rows)}
            scale = _scale(sum(row.score for _, row in rows), totals, reported)
            if scale and not first.keys().isdisjoint(samples.ids):
                scale = 1 if metrics.is_share(name) else scale
                found = {id: first.get(id, SampleResult(0.0, False)) for id in samples.ids}
                return {
                    id: SampleResult(scale * row.score, row.answered, row.domain) for id, row in found.items()
                }
    return {}


def _row(row: dict[str, Any], field: str) -> SampleResult:
    given, domain = row[field], row.get("domain")
    score = _number(given)
    if score is None and isinstance(given, bool | str):
        score = float(str(given).lower() in ("true", "correct", "pass", "passed", "success"))
    answered = score is not None and str(row.get("status")).lower() not in UNANSWERED
    return SampleResult(score or 0.0, answered, str(domain) if domain else None)


def _at(flat: dict[str, Any], key: str) -> Any:
    value: Any = flat
    for part in [key] if key in flat else key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    return value


def _number(value: object) -> float | None:
    if isinstance(value, int | float | str) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            number = float(value.strip().removesuffix("%") if isinstance(value, str) else value)
            return number if math.isfinite(number) else None
    return None


def _count(flat: dict[str, Any], keys: tuple[str, ...]) -> int | None:
    return next((int(n) for key in keys if (n := _number(flat.get(key))) is not None and n >= 0), None)
