"""What counts as a better agent."""

from typing import Literal

from msgspec import Struct


class Objective(Struct, frozen=True):
    kind: Literal["score", "cost"] = "score"
    lower_is_better: bool = False
    tolerance: float = 0.02
    """The score that a cheaper agent may lose."""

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
