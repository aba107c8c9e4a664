"""The four jobs that a strategy can ask for, and what each yields. These are part of the journal's format."""

from typing import Literal

from msgspec import Struct

Judge = Literal["judge", "strong_judge"]
Kind = Literal["propose", "prepare", "trial", "verdict", "judge", "strong_judge"]
"""What a job is priced as."""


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

    @property
    def kind(self) -> Kind:
        return "propose"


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


class Compare(Record, frozen=True):
    """Ask a judge which of two candidates is better, showing `first` first."""

    first: str
    second: str
    judge: Judge = "judge"

    @property
    def kind(self) -> Kind:
        return self.judge


Job = Propose | Prepare | Trial | Compare


class Child(Record, frozen=True):
    commit: str | None = None
    rationale: str = ""
    rejection: str | None = None


class Checked(Record, frozen=True):
    problem: str | None = None


class Scored(Record, frozen=True):
    items: dict[str, float] = {}
    """Scores by item, as the grader gave them. Empty where the agent failed before it could be graded."""
    metrics: dict[str, dict[str, float]] = {}
    """Further measures, by item and then by name."""


class Voted(Record, frozen=True):
    winner: str | None = None
    """None where the reply was no clear vote."""
    reasoning: str = ""


Result = Child | Checked | Scored | Voted
