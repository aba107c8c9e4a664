"""The jobs that a run is made of, and what each yields. These are part of the journal's format."""

from typing import Literal

from msgspec import Struct

Judge = Literal["judge", "strong_judge"]
Kind = Literal["propose", "merge", "prepare", "trial", "verdict", "judge", "strong_judge"]
"""What a job is priced as."""
REFERENCE, UNTOUCHED = "reference", "untouched"
"""In place of a candidate's commit: each task's own solution, and an agent that does nothing."""
NO_START = "It does not start."
"""Opens the reason of a candidate that failed its `Prepare` job."""


class Record(Struct, frozen=True, tag=True, omit_defaults=True, gc=False):
    """A journal record. Its class name is its stored tag, so renaming one changes the format."""


class Propose(Record, frozen=True):
    """Run the improver on a copy of `parent`, showing it the trials whose job numbers are `evidence`."""

    parent: str
    evidence: tuple[int, ...] = ()
    theme: str = ""
    """What the brief asks for, where it is not the usual diagnosis of failures."""
    donor: str | None = None
    """A second parent, whose changes are merged into the first's."""
    shows: tuple[str, ...] = ()
    """Tasks that are shown from now on, besides those of the evidence."""
    record: bool = True
    """Whether the improver gets every candidate and every trial on a shown task, and may run tries."""
    tries: int | None = None
    """The most trials that the improver may run. They never cost more than one job may."""

    @property
    def kind(self) -> Kind:
        return "propose"


class Merge(Record, frozen=True):
    """Merge `donor`'s changes into `parent` with git, for free. A conflict yields no candidate."""

    parent: str
    donor: str

    @property
    def kind(self) -> Kind:
        return "merge"


class Prepare(Record, frozen=True):
    """Check for free that a candidate installs and starts. One that does not is rejected."""

    candidate: str

    @property
    def kind(self) -> Kind:
        return "prepare"


class Trial(Record, frozen=True):
    candidate: str
    task: str
    held_out: bool = False
    label: str = ""
    """The strategy's own word for why it bought this trial, such as "gate"."""

    @property
    def kind(self) -> Kind:
        return "verdict" if self.held_out else "trial"


class Try(Record, frozen=True):
    """A trial of an improver's working copy. Those of its final copy become trials of the child."""

    proposal: int
    commit: str
    task: str

    @property
    def kind(self) -> Kind:
        return "trial"


class Compare(Record, frozen=True):
    """Ask a judge which of two candidates is better, showing `first` first."""

    first: str
    second: str
    judge: Judge = "judge"

    @property
    def kind(self) -> Kind:
        return self.judge


StrategyJob = Propose | Merge | Prepare | Trial | Compare
Job = StrategyJob | Try


class Child(Record, frozen=True):
    commit: str | None = None
    rationale: str = ""
    rejection: str | None = None
    size: int = 0
    """Of its files, in bytes."""
    tried: str | None = None
    """The commit under which the improver tried these very files."""
    copied: tuple[str, ...] = ()
    """The shown tasks whose text stands in its files, and not in the start's."""
    declined: bool = False
    """The improver changed nothing, and no fault of its model kept it from doing so."""


class Conflict(Record, frozen=True):
    files: tuple[str, ...] = ()


class Checked(Record, frozen=True):
    problem: str | None = None


class Behaviour(Struct, frozen=True, array_like=True, gc=False):
    """Short hashes of what happened in a trial, so that trials can be told apart without their text."""

    symptom: str = ""
    """Alike for failures that look alike."""
    requests: str = ""
    """Empty where no model was called."""
    answer: str = ""
    expected: str = ""


class Scored(Record, frozen=True):
    items: dict[str, float] = {}
    """Scores by item, as the grader gave them. Empty where the agent failed before it could be graded."""
    metrics: dict[str, dict[str, float]] = {}
    """Further measures, by item and then by name."""
    behaviour: Behaviour = Behaviour()
    label: str | None = None
    """The one that the agent gave, for a task that has one."""
    seconds: float | None = None
    """What the agent took, without its installation and its grading."""
    draw: str = ""
    """Equal for trials that got the very same replies. Empty without reuse, or where no model answered."""
    replayed: float = 0.0
    """The share of its replies that an earlier trial or try had already counted with."""
    skipped_s: float = 0.0
    """How much longer it would have taken without the record."""


class Voted(Record, frozen=True):
    winner: str | None = None
    """None where the reply was no clear vote."""
    reasoning: str = ""


Result = Child | Conflict | Checked | Scored | Voted
