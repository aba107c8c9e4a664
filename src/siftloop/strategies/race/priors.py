"""What is assumed before a run has shown anything. Skill and difficulty are in logits."""

from itertools import product
from typing import NamedTuple

import numpy as np


class JudgeKind(NamedTuple):
    spread: float
    """The standard deviation of the logit with which it prefers a child to its parent."""
    correlation: float
    """Between that logit and the child's true gain."""


class PatchKind(NamedTuple):
    step: float
    """The standard deviation of a patch's effect on skill."""
    drift: float
    """The mean effect of a patch to the start, in steps."""
    drift_sd: float = 0.1


PATCHES = {
    PatchKind(0.15, 0.22): 0.7,
    PatchKind(0.38, 0.22): 1.0,
    PatchKind(1.8, -0.1, 0.2): 0.08,
    PatchKind(0.6, -1.0, 0.3): 0.1,  # nearly all do harm
    PatchKind(0.35, 1.0, 0.3): 0.3,  # nearly all help
    PatchKind(0.9, 0.8, 0.3): 0.15,
}
"""With their odds, like the judges."""
JUDGES = {
    JudgeKind(1.05, 0.82): 1.0,  # good
    JudgeKind(0.45, 0.7): 0.25,  # hesitant
    JudgeKind(1.7, 0.42): 0.3,  # opinionated
    JudgeKind(0.0, 0.0): 0.16,  # tosses a coin
    JudgeKind(1.4, -0.4): 0.06,  # wrong
}
STRONG_JUDGE = JudgeKind(1.05, 0.9)
PULL = 0.09
"""The better an agent, the likelier a patch is to hurt: a child loses this share of its parent's gain."""
USERS_STEPS = 6
"""The user's own version may be as far from the start as so many patches."""
LEAN_SD = 0.35
"""How far a judge may favour children as such, as a share of its spread."""
ORDER_SD = 0.7
TASK_SD = 2.2
START_SD = 2.0


class Hypotheses:
    """Every combination of a kind of patch and a kind for each judge. Rows are hypotheses, columns judges."""

    def __init__(self, judges: int) -> None:
        panels = _panels(judges)
        pairs = list(product(PATCHES, panels))
        self.odds = np.array([PATCHES[patch] * panels[panel] for patch, panel in pairs])
        self.step, drift, drift_sd = np.array([patch for patch, _ in pairs]).T
        self.drift, self.drift_sd = drift * self.step, drift_sd * self.step
        kinds = np.array([panel for _, panel in pairs]).reshape(len(pairs), judges, 2)
        self.spread, correlation, step = kinds[:, :, 0], kinds[:, :, 1], self.step[:, None]
        self.gain = self.spread * correlation / step
        """How far a judge's view moves with a child's skill."""
        self.error = self.spread**2 * (1 - correlation**2)
        """The variance of the rest of that move."""
        self.variances = np.hstack([step, self.spread]) ** 2
        """Of a child's true gain, and then of each judge's view of it."""
        self.shared = step * np.hstack([step, self.spread * correlation])
        """The covariance of each of those with the true gain."""


def _panels(judges: int) -> dict[tuple[JudgeKind, ...], float]:
    if judges < 2:
        return {(kind,): odds for kind, odds in JUDGES.items()} if judges else {(): 1.0}
    # The strong judge is either very good, or no better than the cheap one.
    return {
        (kind, strong): odds * share
        for kind, odds in JUDGES.items()
        for strong, share in ((STRONG_JUDGE, 0.75), (kind, 0.25))
    }
