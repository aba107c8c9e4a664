"""What counts as a better agent."""

import operator
import re
from collections.abc import Mapping
from typing import Literal, Self

from msgspec import Struct

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_CONDITION = re.compile(r"\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)\s*", re.ASCII)


class Condition(Struct, frozen=True, array_like=True):
    """On the mean of a grader's metric, or of a trial's `usd` or `seconds`."""

    metric: str
    comparison: str
    bound: float

    @classmethod
    def parse(cls, metric: str, text: str) -> Self:
        if not (found := _CONDITION.fullmatch(text.replace("\u2265", ">=").replace("\u2264", "<="))):
            raise ValueError(f'{metric} takes >=, <=, > or < and a plain number, as in ">= 0.99"')
        return cls(metric, found[1], float(found[2]))

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {self.bound:g}"

    def shortfall(self, mean: float | None) -> str | None:
        """Why this mean does not meet it. None stands for a metric that was never measured."""
        if mean is None:
            return f"{self} is required, and no trial gave {self.metric}"
        if _COMPARISONS[self.comparison](float(f"{mean:.12g}"), self.bound):
            return None
        return f"{self} is required, and its mean is {mean:.4g}"


class Objective(Struct, frozen=True):
    kind: Literal["score", "cost"] = "score"
    lower_is_better: bool = False
    tolerance: float = 0.02
    """The score that a cheaper agent may lose."""
    conditions: tuple[Condition, ...] = ()

    def unmet(self, means: Mapping[str, float]) -> dict[str, str]:
        """By metric, why each condition that these means break is broken."""
        found = ((each.metric, each.shortfall(means.get(each.metric))) for each in self.conditions)
        return {metric: why for metric, why in found if why}

    def orient(self, score: float) -> float:
        """A task's own score on the scale where higher is better, or the other way round."""
        return 1 - score if self.lower_is_better else score

    def prefers(self, score: float, other: float) -> bool:
        """Whether one score on a task's own scale is better than another."""
        return score < other if self.lower_is_better else score > other

    @property
    def has_worst(self) -> bool:
        """A loss has no worst value until one is seen, and a made-up one could pass for a good score."""
        return not self.lower_is_better

    @property
    def remark(self) -> str:
        """What follows a score's name wherever a reader could take it the wrong way."""
        return " (lower is better)" if self.lower_is_better else ""
