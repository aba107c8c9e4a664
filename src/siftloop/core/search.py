"""All that a strategy can see. Nothing held out is ever in here, and only the fold writes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from siftloop.core.bills import Bills
from siftloop.core.endings import Ending
from siftloop.core.events import Limits, Plan
from siftloop.core.jobs import Behaviour, Job, Judge, Kind, Merge, Propose

if TYPE_CHECKING:
    from numpy.random import Generator

START = "c0"
TRY = "try"
"""The label of a trial that the candidate's own improver ran."""
MOST_BARREN_PROPOSALS = 25
"""After so many in a row that yield no child, more would only burn money."""
MOST_UNBILLED_PROPOSALS = 100
"""A free improver whose children share every call would never use up a budget."""


class Measurement(NamedTuple):
    """A trial that counted. Higher is always better: a lower-is-better score `s` stands here as `1 - s`."""

    job: int
    candidate: str
    task: str
    score: float
    usd: float
    """What it would cost on its own, whatever was billed."""
    ending: Ending
    label: str
    behaviour: Behaviour = Behaviour()
    metrics: Mapping[str, float] = {}
    """The grader's further measures, and `usd` and `seconds` where a condition names them."""
    repeat: int = 0
    """A candidate's first trial of a task is 0. Only trials of one task and repeat can share replies."""
    billed_usd: float = 0.0
    replayed: float = 0.0
    """The share of its replies that an earlier trial or try had. At 1 the model's luck is nothing new."""
    same_draw_as: int | None = None
    """The job of the first measurement that got the very same replies, if that is another."""


class Vote(NamedTuple):
    job: int
    judge: Judge
    first: str
    second: str
    winner: str | None
    trials_before: int = 0
    """How many measurements there were when it was cast, so that both lists can be read in one order."""


@dataclass(slots=True, eq=False)
class Candidate:
    id: str
    number: int
    parent: Candidate | None = field(repr=False)
    commit: str | None
    state: Literal["admitted", "rejected", "pending"] = "pending"
    reason: str | None = None
    rationale: str = ""
    job: int | None = None
    """The number of the job that proposed it. None for the start, and for what the user added."""
    made_by: Propose | Merge | None = field(default=None, repr=False)
    donor: Candidate | None = field(default=None, repr=False)
    """A merged child's second parent."""
    size: int = 0
    """Of its files, in bytes; 0 where that is not known."""
    seen: int = 0
    """How many tasks had been shown when it was made."""
    copied: tuple[str, ...] = ()
    """The shown tasks whose text stands in its files."""
    label: str = ""
    """From the strategy's last ruling on it."""
    checked: bool = False
    """A `Prepare` job has found that it starts."""
    children: list[Candidate] = field(default_factory=list, repr=False)
    draws: int = 0
    """How often it was named as a parent, whatever came of it."""
    trials: list[Measurement] = field(default_factory=list, repr=False)
    runs: dict[str, int] = field(default_factory=dict, repr=False)
    """By task, the trials that counted or are still running."""
    total_score: float = 0.0
    total_usd: float = 0.0
    metric_totals: dict[str, tuple[float, int]] = field(default_factory=dict, repr=False)
    """Each metric's sum, and the number of trials that gave it."""
    ancestry: int = 1
    """Bit `n` is set for its own number, and for that of every ancestor through either parent."""

    @property
    def score(self) -> float | None:
        return self.total_score / len(self.trials) if self.trials else None

    @property
    def usd_per_trial(self) -> float | None:
        return self.total_usd / len(self.trials) if self.trials else None

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each."""
        return {name: total / count for name, (total, count) in self.metric_totals.items()}

    @property
    def parents(self) -> list[Candidate]:
        return [each for each in (self.parent, self.donor) if each]

    @property
    def added(self) -> bool:
        """The user entered it, and no job made it."""
        return self.job is None and self.parent is not None

    def descends_from(self, other: Candidate) -> bool:
        """Also true of itself."""
        return bool(self.ancestry >> other.number & 1)

    def lineage(self) -> list[Candidate]:
        """Itself, then its first parents back to the start."""
        line = [self]
        while parent := line[-1].parent:
            line.append(parent)
        return line


class PastRuling(NamedTuple):
    candidate: Candidate
    admits: bool
    label: str


@dataclass(slots=True)
class Tally:
    """The jobs of one kind: how many counted, what those took, and how many are running."""

    count: int = 0
    usd: float = 0.0
    seconds: float = 0.0
    running: int = 0
    skipped_s: float = 0.0
    """How much longer they would have taken without the record."""


class SearchState:
    """`candidates`, `measurements` and `votes` only grow, so a strategy can keep a cursor into each.

    The one exception: a failed trial scores `lowest`, and follows it down when a worse score is seen.
    """

    def __init__(self, plan: Plan, limits: Limits, start: Candidate) -> None:
        self.seed = plan.seed
        self.judges = plan.judges
        self.objective = plan.objective
        self.tolerance = plan.tolerance
        self.goal = plan.goal
        """The objective in full, with its `conditions`."""
        self.limits = limits
        self.max_runs = plan.max_runs
        self.tasks = list(plan.tasks)
        """The search tasks. One whose grader keeps failing is taken out."""
        self.planned_tasks = plan.tasks
        """With those that were taken out."""
        self.groups = {task: plan.groups[task] for task in plan.tasks if task in plan.groups}
        """By task, for those that are related to another: a gain on one says little of unrelated tasks."""
        self.slices = {task: plan.slices[task] for task in plan.tasks if task in plan.slices}
        self.start = start
        self.candidates = [start]
        self.by_id = {start.id: start}
        self.added: list[Candidate] = []
        """The user's own candidates. Each is owed the trials that the start has had."""
        self.measurements: list[Measurement] = []
        self.by_job: dict[int, Measurement] = {}
        self.votes: list[Vote] = []
        self.shown: dict[str, int] = {}
        """The tasks that improvers may see, each with the number that were shown before it."""
        self.ruled: list[PastRuling] = []
        self.conflicts: list[Merge] = []
        """The merges that git could not make."""
        self.running: dict[int, Job] = {}
        self.tallies: dict[Kind, Tally] = {
            kind: Tally() for kind in ("propose", "merge", "prepare", "trial", "judge", "strong_judge")
        }
        self.proposals = 0
        """Proposals made or running."""
        self.barren_proposals = 0
        self.unbilled_proposals = 0
        """Since anything was last billed, in a search that only its budget would end."""
        self.cannot_afford_proposals = False
        """One ran out of money. What is left may still pay for trials, whose calls are smaller."""
        self.budget_usd = limits.budget_usd
        """What the search may spend in all: the run's budget, less what is kept for the verdict."""
        self.spent_usd = 0.0
        self.seconds = 0.0
        self.lowest, self.highest = 0.0, 1.0
        """The range of scores: 0 to 1, widened by any score seen outside it."""
        self.step = 0
        self.bills = Bills()

    def price(self, kind: Kind) -> float:
        """The mean bill for such a job so far; 0 before the first has ended."""
        tally = self.tallies[kind]
        return tally.usd / tally.count if tally.count else 0.0

    def likely_bill(self, candidate: Candidate, task: str) -> float:
        """For its next trial of the task, less what the record is likely to answer; 0 before any trial."""
        priced = candidate if candidate.trials or not candidate.parent else candidate.parent
        return self.bills.likely(candidate.number, task, candidate.runs.get(task, 0), priced.usd_per_trial)

    def duration(self, kind: Kind, *, replayed: bool = True) -> float:
        """With `replayed` off, as if every call had taken its own time, as held-out ones do."""
        tally = self.tallies[kind]
        return (tally.seconds + (0.0 if replayed else tally.skipped_s)) / tally.count if tally.count else 0.0

    @property
    def remaining_usd(self) -> float:
        """What will be left once the running jobs have cost what their kind usually does."""
        due = sum(t.running * t.usd / t.count for t in self.tallies.values() if t.running and t.count)
        return self.budget_usd - self.spent_usd - due

    @property
    def proposed(self) -> int:
        """The proposals that have ended, each with a candidate."""
        return self.proposals - self.tallies["propose"].running

    @property
    def can_propose(self) -> bool:
        most = self.limits.max_proposals
        is_idle = (
            self.barren_proposals >= MOST_BARREN_PROPOSALS
            or self.unbilled_proposals >= MOST_UNBILLED_PROPOSALS
        )
        return (most is None or self.proposals < most) and not (is_idle or self.cannot_afford_proposals)

    @property
    def out_of_time(self) -> bool:
        return self.limits.max_minutes is not None and self.seconds >= 60 * self.limits.max_minutes

    def broken_condition(self, candidate: Candidate) -> str | None:
        """How its trials so far break a condition, if they do. Such a candidate is never the pick."""
        if not (self.goal.conditions and candidate.trials):
            return None
        return "; ".join(self.goal.unmet(candidate.metrics).values()) or None

    def can_run(self, candidate: Candidate, task: str) -> bool:
        """Always true, unless trials replay recorded runs and these are used up."""
        if self.max_runs is None:
            return True
        return candidate.runs.get(task, 0) < self.max_runs.get(candidate.id, {}).get(task, 0)

    def aimed_at(self, proposal: Propose) -> list[str]:
        """The tasks on which its evidence falls short."""
        trials = (self.by_job[number] for number in proposal.evidence if number in self.by_job)
        return list(dict.fromkeys(trial.task for trial in trials if self.fell_short(trial.score)))

    def fell_short(self, score: float) -> bool:
        """On a scale with no top, every trial could have gone better."""
        return score < 1 or self.highest > 1

    def has_seen(self, candidate: Candidate, task: str) -> bool:
        """Whether the task was shown before the candidate was made, which may then have learnt it."""
        return self.shown.get(task, candidate.seen) < candidate.seen

    def own_version(self, candidate: Candidate) -> Candidate:
        """The newest of the user's own versions that it is, or descends from."""
        return next(filter(candidate.descends_from, reversed(self.added)), self.start)

    def unit(self, score: float) -> float:
        """A score on the scale of 0 to 1."""
        return (score - self.lowest) / (self.highest - self.lowest)

    def rng(self) -> Generator:
        """Randomness that depends on the seed and the history alone. Take it once per decision."""
        from numpy.random import default_rng

        return default_rng((self.seed, self.step))
