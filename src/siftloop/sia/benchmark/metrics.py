"""What the names in a `results.json` say: which is the metric, which way is better, what it is a mean of."""

import re
from collections.abc import Collection

HEADLINES = ("score", "accuracy", "accuracy_percent")
TOTALS = ("n_samples", "total_questions", "n_total", "total", "num_samples", "n")
RIGHT = ("correct", "n_correct", "num_correct")
UNANSWERED = ("missing", "invalid", "failed_inference")
_REMARKS = ("incorrect", "error", "status", "message", "timestamp", "summary", "lower_is_better")
_SHARES = ("exact_match", "em", "pass_rate", "pass@1", "success_rate", "solve_rate")
_VERDICTS = ("is_correct", "correct", "passed", "success", "solved", "status")
_PARTS = {"mae": ("abs_error", "absolute_error"), "mse": ("squared_error", "sq_error")}
_LOSS = re.compile(
    r"(^|[\W_])(loss|logloss|error|r?msl?e|mae|s?mape|[wc]er|perplexity|ppl|nll|bpb|entropy|brier|regret"
    r"|distance|cost|latency|runtime|time|seconds|ms)($|[\W_])"
)


def is_accuracy(name: str) -> bool:
    return _plain(name) in ("accuracy", "accuracy_percent", "acc")


def is_share(name: str) -> bool:
    """Whether it is the share of right answers, so that a missing one can count as wrong."""
    return is_accuracy(name) or _plain(name) in _SHARES


def is_loss(name: str) -> bool:
    return bool(_LOSS.search(name.lower())) and not re.search(
        r"score|accuracy|speedup|neg_|free", name.lower()
    )


def is_row_list(key: str) -> bool:
    return bool(
        re.fullmatch(
            r"details|results|rows|(per_)?(item|sample|example|question|case|prediction)s?(_results|_scores)?",
            key,
        )
    )


def row_fields(name: str) -> tuple[str, ...]:
    """The fields of a sample's result that this metric may be the mean of."""
    name = _plain(name)
    if is_share(name):
        return (*_VERDICTS, name, "score")
    return (re.sub(r"^(mean|avg|average)_|_(mean|avg)$", "", name), *_PARTS.get(name, ()))


def possible_metrics(keys: Collection[str]) -> list[str]:
    """The usual name, or else each key that is no count and no remark."""
    aside = (*TOTALS, *RIGHT, *UNANSWERED, *_REMARKS)
    usual = [key for key in HEADLINES if key in keys]
    others = [key for key in keys if key not in aside and not is_row_list(key)]
    return usual[:1] or others or ["error"] * ("error" in keys)


def _plain(name: str) -> str:
    return name.rpartition(".")[2].lower()
