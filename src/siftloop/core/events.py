"""What the journal holds. `at` is seconds of running time since the run began."""

from typing import Any, Literal

from msgspec import Struct

from siftloop.core.endings import Ending, Sequel
from siftloop.core.jobs import Job, Judge, Record, Result
from siftloop.core.labels import LabelMetric
from siftloop.core.objective import Condition, Objective

Outcome = Literal["better", "worse", "cheaper", "inconclusive", "unchanged", "unconfirmed"]
Halt = Literal["paused", "interrupted", "finished"]
STAND_IN = "scripted-stand-in"
"""The name of the demo's model, by which a record shows that its replies came from a script."""


class Limits(Struct, frozen=True, kw_only=True):
    """What a resume may change."""

    budget_usd: float
    max_job_usd: float
    cap_is_fixed: bool = True
    """Else `max_job_usd` is only the least cap, and each job's follows what such jobs have cost."""
    workers: int = 1
    max_proposals: int | None = None
    max_minutes: float | None = None
    reuse: bool = False
    """A model call that was made before, on the same repeat of the task, is answered from the record."""


class Plan(Struct, frozen=True, kw_only=True):
    """What is fixed for the whole of a run."""

    kind: Literal["search", "evaluation", "check"] = "search"
    """An evaluation or a check only runs trials of agents that the user named."""
    strategy: str = ""
    seed: int = 0
    tasks: tuple[str, ...]
    """The search tasks, in the split's random order."""
    held_out: tuple[str, ...] = ()
    sealed_items: frozenset[str] = frozenset()
    """For a task of many items, which stands in both lists: the items that only the verdict may see."""
    groups: dict[str, str] = {}
    """By task, for those that are related to another. A group lies on one side of the split."""
    slices: dict[str, str] = {}
    """By task, for those that have one."""
    labels: dict[str, str] = {}
    """By task, the expected one, where the answers are a few labels."""
    metric: LabelMetric | None = None
    """What takes the place of the share of right labels."""
    repeats: int = 1
    choose_repeats: bool = False
    """The user set none, so a verdict may take more."""
    judges: tuple[Judge, ...] = ()
    lower_is_better: bool = False
    objective: Literal["score", "cost"] = "score"
    tolerance: float = 0.02
    conditions: tuple[Condition, ...] = ()
    tasks_read: int = 0
    """With those that were left out."""
    tasks_digest: str = ""
    data_digest: str = ""
    max_runs: dict[str, dict[str, int]] | None = None
    """Where trials replay recorded runs: how many there are, by candidate and task."""

    @property
    def goal(self) -> Objective:
        return Objective(self.objective, self.lower_is_better, self.tolerance, self.conditions)

    @property
    def needs_only_a_gain(self) -> bool:
        """Else the verdict must also rule out a small or a rare loss, which takes many tasks."""
        return self.objective == "score" and not self.conditions


class Estimate(Struct, frozen=True, array_like=True):
    mean: float
    se: float | None = None


class Standings(Struct, frozen=True):
    """A strategy's view, on the scale that it sees scores in: higher is always better."""

    pick: str
    estimates: dict[str, Estimate] = {}
    other_picks: dict[str, str] = {}
    """Who would win under another rule, by that rule's name."""
    conclusion: str = ""
    """Why the search has nothing more to do, where that is not its money or a limit."""


class Verdict(Struct, frozen=True):
    outcome: Outcome
    tasks: int = 0
    before_score: float | None = None
    after_score: float | None = None
    gain: float | None = None
    interval: tuple[float, float] | None = None
    before_usd_per_task: float | None = None
    after_usd_per_task: float | None = None
    level: float | None = None
    """The two-sided error level of this look at the held-out tasks."""
    total_error: float | None = None
    """The sum of the levels of all looks so far."""
    reason: str | None = None
    """Why there are no figures, or what else it takes to read them."""
    groups: int | None = None
    """The independent units among the tasks."""
    repeats: int | None = None
    worse_labels: dict[str, dict[str, float]] = {}
    """For each label that got clearly worse, the share of its tasks that were right `before` and `after`."""
    blind: bool = True
    """False if the user steered the search after an earlier verdict had shown the held-out tasks."""
    metrics: dict[str, dict[str, float | None]] = {}
    """The mean of each, `before` and `after`."""
    slices: dict[str, dict[str, float]] = {}
    """The score on each, `before` and `after`."""
    unmet: list[str] = []
    """The metrics whose condition the pick breaks."""

    @property
    def confirms(self) -> bool:
        return self.outcome in ("better", "cheaper")


class Began(Record, frozen=True):
    at: float
    plan: Plan
    limits: Limits
    commit: str
    config: dict[str, Any] = {}
    date: str = ""
    size: int = 0
    """Of the start's files, in bytes."""


class Resumed(Record, frozen=True):
    at: float
    limits: Limits
    config: dict[str, Any] = {}
    reopened: bool = False
    """A finished search goes on, because it was given more."""


class JobStarted(Record, frozen=True):
    """A job begins, or begins again under the same number."""

    at: float
    number: int
    job: Job
    repeat: int | None = None
    """Of a trial, from 0, at its first start. By default `RunState.next_repeat`."""


class JobEnded(Record, frozen=True):
    at: float
    number: int
    ending: Ending = Ending.OK
    sequel: Sequel = "count"
    result: Result | None = None
    usd: float = 0.0
    """What was billed."""
    detail: str = ""
    trace: str | None = None
    """The hash of the job's stored `Trace`."""
    saved_usd: float = 0.0
    """What the calls that were answered from the record would have cost."""
    unconfirmed_usd: float = 0.0
    """The worst case of calls that were dropped, and may have been billed."""

    @property
    def nominal_usd(self) -> float:
        """What the job would cost on its own."""
        return self.usd + self.saved_usd


class Added(Record, frozen=True):
    """The user's own version of the agent enters the search, as a child of the start."""

    at: float
    commit: str
    rationale: str = ""
    size: int = 0
    """Of its files, in bytes."""
    key: str = ""
    """Its name in the run's inbox."""


class Noted(Record, frozen=True):
    """The user's advice for every later proposal."""

    at: float
    text: str
    key: str = ""


class Ruled(Record, frozen=True):
    at: float
    candidate: str
    rejection: str | None = None
    label: str = ""


class Allowed(Record, frozen=True):
    """Until the next of these, the run's whole spending stays within `total_usd`."""

    at: float
    total_usd: float


class Ranked(Record, frozen=True):
    """The strategy's standings. Only the estimates that moved are listed."""

    at: float
    standings: Standings


class Warned(Record, frozen=True):
    at: float
    text: str


class LookBegan(Record, frozen=True):
    """The search is over, and `pick` meets the start on these held-out tasks, in this order."""

    at: float
    pick: str
    tasks: tuple[str, ...]
    level: float
    repeats: tuple[int, ...] = ()
    """By the end of each pass over the tasks. By default one pass, of the plan's repeats."""
    earliest: int | None = None
    """From how many groups on the first pass may stop early. By default it never does."""


class Halted(Record, frozen=True):
    at: float
    state: Halt
    reason: str = ""
    verdict: Verdict | None = None
    needed_budget_usd: float | None = None
    """With which to resume, after a pause for want of money."""


Event = (
    Began
    | Resumed
    | JobStarted
    | JobEnded
    | Added
    | Noted
    | Ruled
    | Allowed
    | Ranked
    | Warned
    | LookBegan
    | Halted
)
