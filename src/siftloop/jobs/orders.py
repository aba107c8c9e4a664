"""What passes between the coordinator and whoever runs sandboxes, here or on another machine."""

from dataclasses import dataclass, field
from typing import Protocol

from siftloop.core.endings import Ending
from siftloop.core.sandbox import Files
from siftloop.core.tasks import Task
from siftloop.core.trace import Trace


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    commit: str | None
    """The candidate. None stands for the tasks' own solutions."""
    ancestor: str | None = None
    """Where a model wrote the candidate, the user's own agent that it comes from."""
    model: str = ""
    env: dict[str, str] = field(default_factory=dict)
    """The job's tokens. `{gateway}` in a value stands for the gateway's address inside the box."""
    start_only: bool = False
    """Only see whether the command starts."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TrialOrder(Order):
    task: Task


@dataclass(frozen=True, slots=True, kw_only=True)
class EditOrder(Order):
    brief: str
    evidence: Files
    command: list[str]
    tools: Files
    """The improver's own files, which `command` finds under `/improver`."""


@dataclass(slots=True)
class Report:
    ending: Ending = Ending.OK
    detail: str = ""
    trace: Trace = field(default_factory=Trace)
    items: dict[str, float] = field(default_factory=dict)
    files: Files = field(default_factory=dict)
    """What an improver left."""
    warnings: list[str] = field(default_factory=list)


class Line(Protocol):
    """A running job's line back to the coordinator."""

    async def excused_s(self) -> float:
        """How long the agent has waited on providers so far."""

    async def ask(self, system: str, user: str) -> str:
        """Ask the grader's model."""


class Worker(Protocol):
    async def perform(self, order: TrialOrder | EditOrder, line: Line) -> Report:
        """Carry an order out. What goes wrong is in the report; cancelling ends all its processes."""
