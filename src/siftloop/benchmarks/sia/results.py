"""Reading `results.json` in any of SIA's shapes, so that skipped and repeated samples gain nothing."""

import math
import re
from contextlib import suppress
from typing import Any

from msgspec import Struct

from siftloop.benchmarks.sia.samples import Samples, id_key, plain_id
from siftloop.core.errors import GradingError, SiftloopError, suggest

ROW_LISTS = ("details", "results", "items", "samples", "per_sample")
VERDICT_KEYS = ("is_correct", "correct", "status")
_ROUNDING = 0.0051
_HEADLINES = ("score", "accuracy", "accuracy_percent")
_TOTALS = ("n_samples", "total_questions", "n_total", "total")
_RIGHT = ("correct", "n_correct")
_UNANSWERED = ("missing", "invalid", "failed_inference")
_LOSS = re.compile(
    r"(^|[\W_])(loss|logloss|error|r?msl?e|mae|s?mape|[wc]er|perplexity|brier|latency)($|[\W_])"
)


class NoScoreError(SiftloopError):
    """The submission, not the evaluator, is why there is no score. The message holds no private label."""


class Row(Struct, frozen=True):
    correct: bool
    answered: bool
    domain: str | None = None


class Reading(Struct, frozen=True):
    """Numbers and ids alone: no label and none of the evaluator's free text."""

    name: str
    value: float
    """Over all of the task's samples. An accuracy runs from 0 to 1, unless it came as `metric_value`."""
    n_samples: int | None
    reported: float
    """The evaluator's own figure, on its own scale."""
    unanswered: int = 0
    lower_is_better: bool | None = None
    rows: dict[str, Row] = {}


def is_accuracy(name: str) -> bool:
    return name.rpartition(".")[2].lower() in ("accuracy", "accuracy_percent", "acc")


def is_loss(name: str) -> bool:
    return bool(_LOSS.search(name.lower()))


def read_results(results: object, samples: Samples | None = None, metric: str | None = None) -> Reading:
    """`metric` is a key, dotted where it is nested. Raises `GradingError` where there is no such number."""
    if not isinstance(results, dict):
        raise GradingError("results.json is not a JSON object. Make the evaluator write one.")
    summary = results.get("summary")
    flat = (summary if isinstance(summary, dict) else {}) | results
    name, key = _headline(flat, metric)
    reported = _number(_at(flat, key))
    if reported is None:
        raise NoScoreError(f"The evaluator gave no finite {name}.")
    if flat.get("error") and isinstance(flat["error"], str):
        raise NoScoreError("The evaluator reported an error.")
    stated = flat.get("lower_is_better")
    lower = stated if isinstance(stated, bool) else (is_loss(name) or None)
    total = _count(flat, _TOTALS)
    expected = len(samples.ids) if samples else total
    if not is_accuracy(name):
        if total is not None and total != expected:
            raise NoScoreError(f"It gave {total} answers for {expected} samples. Give one for each.")
        return Reading(name, reported, expected, reported, lower_is_better=lower)
    if samples and (rows := _rows(flat, samples, reported)):
        right, answered = sum(r.correct for r in rows.values()), sum(r.answered for r in rows.values())
        return Reading("accuracy", right / len(rows), len(rows), reported, len(rows) - answered, lower, rows)
    value, unanswered = _accuracy(flat, key, reported, total, expected)
    return Reading("accuracy", value, expected, reported, unanswered, lower)


def _accuracy(
    flat: dict[str, Any], key: str, reported: float, total: int | None, expected: int | None
) -> tuple[float, int]:
    in_percent = key.endswith("percent") or str(_at(flat, key)).strip().endswith("%") or reported > 1
    value = reported / 100 if in_percent and key != "metric_value" else reported
    if total is None or not expected:
        return value, 0
    if total > expected:
        raise NoScoreError(f"It gave {total} answers for {expected} samples. Give one for each.")
    unanswered = expected - total + sum(_count(flat, (name,)) or 0 for name in _UNANSWERED)
    # Counts settle both the scale and the denominator, unless the figure is of some part of the samples.
    if (right := _count(flat, _RIGHT)) is not None and "." not in key.removeprefix("summary."):
        return right / expected, unanswered
    return value * (total / expected), unanswered


def _headline(flat: dict[str, Any], metric: str | None) -> tuple[str, str]:
    """The metric's name, and the key that holds it."""
    own = flat.get("metric_name")
    if "metric_value" in flat and metric in (None, own, "metric_value"):
        return own if isinstance(own, str) and own else "metric", "metric_value"
    numbers = [key for key, value in flat.items() if _number(value) is not None]
    if metric:
        if _at(flat, metric) is None:
            raise GradingError(f"tasks.metric: results.json has no {metric!r}. {suggest(metric, numbers)}")
        return metric.rpartition(".")[2], metric
    others = [key for key in numbers if key not in (*_TOTALS, *_RIGHT, *_UNANSWERED, "incorrect")]
    known = [key for key in _HEADLINES if key in flat] or others * (len(others) == 1)
    if not known:
        raise GradingError(
            f"It is not clear which number in results.json is the metric ({', '.join(numbers) or 'none'}). "
            "Name it with tasks.metric, and set tasks.lower_is_better if that holds."
        )
    return known[0], known[0]


def _rows(flat: dict[str, Any], samples: Samples, reported: float) -> dict[str, Row]:
    """A row for each sample, from its first result. Empty if the evaluator lists none that can be matched."""
    listed: list[Any] = next((flat[key] for key in ROW_LISTS if isinstance(flat.get(key), list)), [])
    rows = [
        (plain_id(row[key]), verdict)
        for row in listed
        if isinstance(row, dict) and (key := id_key(row, samples.key)) and (verdict := _verdict(row))
    ]
    first = dict(reversed(rows))
    if first.keys().isdisjoint(samples.ids):
        return {}
    # Some evaluators list only their mistakes, or weigh the samples. Then the rows are not the metric.
    right = sum(row.correct for _, row in rows)
    totals = {len(rows), len(samples.ids), sum(row.answered for _, row in rows) or 1}
    if not any(abs(right / total - reported / scale) < _ROUNDING for total in totals for scale in (1, 100)):
        return {}
    return {id: first.get(id, Row(False, False)) for id in samples.ids}


def _verdict(row: dict[str, Any]) -> Row | None:
    given = next((row[key] for key in VERDICT_KEYS if key in row), None)
    if given is None:
        return None
    correct = given.lower() == "correct" if isinstance(given, str) else given == 1
    domain = row.get("domain")
    return Row(correct, str(row.get("status")).lower() not in _UNANSWERED, str(domain) if domain else None)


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
