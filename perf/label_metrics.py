"""How often the verdict's final test calls one of two equal agents better, under each label metric."""

import random

from siftloop.core.labels import LABEL_METRICS, label_scores
from siftloop.stats.paired import gain_interval

VERDICTS, TASKS, RARE_SHARE, RIGHT = 2000, 100, 0.1, 0.8


def is_called_better(metric, draw):
    expected = ["rare" if draw.random() < RARE_SHARE else "common" for _ in range(TASKS)]
    other = {"rare": "common", "common": "rare"}
    before, after = (
        label_scores(
            metric, [(label, label if draw.random() < RIGHT else other[label]) for label in expected]
        )
        for _ in range(2)
    )
    gains = [new - old for old, new in zip(before, after, strict=True)]
    return gain_interval(gains, 0.05, 1 - min(0, *before, *after), [1] * TASKS)[0] > 0


if __name__ == "__main__":
    for metric in LABEL_METRICS:
        draw = random.Random(0)
        count = sum(is_called_better(metric, draw) for _ in range(VERDICTS))
        print(f"{metric}: {count / VERDICTS:.2%} of {VERDICTS}")
