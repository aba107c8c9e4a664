"""The Benchmark seam."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from siftloop.core.sandbox import Box, BoxSpec, Downloads, Exit, Files, Network, Sandbox

SHARED = "shared/"
"""Starts the name of an asset that is no secret, so that the agent's own folder may hold it too."""

Message = dict[str, Any]
"""With a `role` and a `content`."""

Turn = Callable[[str], Awaitable[Exit]]
"""Runs the agent once in its workspace, on a list of messages as JSON."""


class Ask(Protocol):
    async def __call__(self, system: str, user: str, schema: dict[str, Any] | None = None, /) -> str:
        """A model's reply, at the job's expense, in the form of a JSON `schema` where its server offers that.

        Raises `GraderFaultError` if there is none, as when a content filter refuses the request.
        """


class Activity(NamedTuple):
    """What an agent did on its way to the answer."""

    calls: Sequence[dict[str, Any]] = ()
    """The tools that its model called: each one's `name`, `arguments` and any `result`."""
    usd: float = 0.0
    seconds: float = 0.0


async def _no_activity() -> Activity:
    return Activity()


class Task(Struct, frozen=True, kw_only=True):
    """All that is needed to pose and grade one task, on this machine or another."""

    id: str
    instruction: str
    expected: str | None = None
    """An answer that the improver may be shown, for a search task. Never a hidden test or a solution."""
    data: dict[str, Any] = {}
    """The benchmark's own facts, as JSON values. No path of the host belongs here."""
    assets: dict[str, Path] = {}
    """The host's files and folders that the task needs. A cluster copies them and rewrites these paths."""
    items: tuple[str, ...] = ()
    """For a task that is scored in many parts, their ids, unique across tasks. Else the task is the item."""
    group: str | None = None
    """Tasks of one group stay on one side of the split."""
    era: tuple[str, int] | None = None
    """A history's name and a place in it. A later task may show an earlier one's solution."""
    timeout_s: float | None = None
    """The task's own limit for the agent; `tasks.timeout_s` overrides it."""
    cpus: float | None = None
    memory_mb: int | None = None
    needs_image: bool = False
    related: tuple[str, ...] = ()
    """Tasks that share any of these keys, such as a customer's id, join one group."""
    slice: str | None = None
    """The part of the set, such as a category, that it is also reported under."""
    input_is_json: bool = False
    """`instruction` is a JSON object, or a list of messages."""
    label: str | None = None
    """The expected one, in a set whose answers are a few labels."""


@dataclass(frozen=True, slots=True)
class Setting:
    """Where the agent meets a task."""

    box: BoxSpec = field(default_factory=BoxSpec)
    files: Files | Path | None = None
    """What the working directory starts with."""
    furnish: Callable[[Box], Awaitable[None]] | None = None
    """Further set-up in the open box, before the agent starts."""
    network: Network = "gateway"
    user: str | None = None
    graded_after_failure: bool = False
    """Grade what a crashed or timed-out agent left, instead of failing it outright."""
    downloads: Downloads | None = None
    interact: Callable[[Turn, Ask], Awaitable[list[Message]]] | None = None
    """Holds a conversation in place of the one run, and gives its messages. Its `Ask` is `[models.user]`."""


@dataclass(frozen=True, slots=True)
class Attempt:
    """What an agent left. Its processes are gone, and nothing in `box` is to be trusted."""

    box: Box
    exit: Exit
    sandbox: Sandbox
    """For grading in a fresh box."""
    ask: Ask
    """Reaches `[models.grader]`."""
    activity: Callable[[], Awaitable[Activity]] = _no_activity
    messages: Sequence[Message] = ()
    """What `Setting.interact` gave."""
    by_user: bool = False
    """The agent is the user's own, and no model's change to it."""


@dataclass(frozen=True, slots=True)
class Grade:
    items: Mapping[str, float]
    """Finite scores on the task's own scale: `{task.id: score}`, or one for each of `task.items`."""
    feedback: str = ""
    """Shown to the improver: so no hidden test's source, no solution, no private label, no sealed total."""
    work: Mapping[str, str] = field(default_factory=dict)
    """What the agent handed in, as text by name, such as a diff. Shown to the improver too."""
    private: Mapping[str, str] = field(default_factory=dict)
    """Kept in the trace for the user alone, such as an evaluator's whole output."""
    failure: str = ""
    """Why the agent's work has no score, through its own fault. It then counts as the worst score known."""
    metrics: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Further measures beside the score, by item and then by name."""
    label: str | None = None
    """The one that the agent gave, for a task that has one."""


@dataclass(frozen=True, slots=True)
class Readiness:
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Why each task that cannot be graded on this machine cannot, by id."""
    warnings: Sequence[str] = ()


class Benchmark(Protocol):
    """One kind of task set, built as `Class(config.tasks)`.

    Only `load` reads the set. The other methods use nothing but the task that they are given, the
    configuration and the machine's cache, so that they also work on another machine.

    These attributes are optional, and `tasks/catalog.py` reads most of them:

    - `Settings`: a `Section` that is read from `[tasks.custom]`, and given as a second argument.
    - `config_keys`: the grading keys of `[tasks]` that it reads. The rest are then refused.
    - `asks_model`: true if grading calls `Attempt.ask`.
    - `asks_user`: true if `Setting.interact` asks a simulated user.
    - `grades_time`: true if grading may read `Activity.seconds`. Reused replies then take their real time.
    - `sources`: further files that hold its tasks, and that no agent may see. It is read after `load`.
    - `reveals(tasks, files, folder)`: the names of those of an agent's files that give solutions away.
    - `prepares_together`: true if `prepare` must see all tasks at once, also on a cluster's node.
    - `config_folder`: if present, it is set to the configuration's folder.
    - `complete(config)`: a static method that adds what a set in a folder implies, such as its own agent.
    """

    def load(self, path: Path) -> list[Task]:
        """Read every task, or raise `InputError`."""

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        """Do the work that these tasks share. Quick where it was done before."""

    async def pose(self, task: Task) -> Setting: ...

    async def solve(self, task: Task, box: Box) -> Exit:
        """Act as an agent that knows the reference solution, or raise `GradingError` if there is none."""

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        """Score an attempt, or raise `GradingError`. Never make a score up."""
