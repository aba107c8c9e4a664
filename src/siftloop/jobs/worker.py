"""Whoever runs sandboxes, here or on another machine, and what passes between it and the coordinator."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from siftloop.core.config import Config, Role
from siftloop.core.endings import Ending
from siftloop.core.errors import GradingError, SandboxError, SiftloopError, TooLargeError, describe_bug
from siftloop.core.jobs import Result
from siftloop.core.sandbox import BoxSpec, Downloads, Files, Sandbox
from siftloop.core.tasks import Activity, Benchmark
from siftloop.core.trace import Trace
from siftloop.environments.agent import AgentEnvironment
from siftloop.environments.cache import EnvironmentCache
from siftloop.environments.installer import SetupError
from siftloop.gateway.server import Gateway
from siftloop.tasks.catalog import TaskSet

ReadCommit = Callable[[str], Awaitable[Files]]


@dataclass(slots=True)
class Report:
    """How a job's work ended."""

    ending: Ending = Ending.OK
    detail: str = ""
    trace: Trace = field(default_factory=Trace)
    result: Result | None = None
    files: Files = field(default_factory=dict)
    """What an improver left."""
    warnings: list[str] = field(default_factory=list)


class SessionClient(Protocol):
    """What a running job may ask of the coordinator."""

    async def excused_s(self) -> float:
        """How long the agent has waited on providers so far."""

    async def allow(self, downloads: Downloads) -> None:
        """Let the agent fetch these through the gateway's proxy."""

    async def ask(
        self, system: str, user: str, schema: dict[str, Any] | None = None, role: Role = "grader"
    ) -> str:
        """Ask the grader's model, or the simulated user's."""

    async def activity(self) -> Activity:
        """The agent's tool calls and its cost so far, and the seconds that replayed calls have spared it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Order:
    """The part of a job that needs a sandbox. It can be pickled, and so sent to a node."""

    commit: str | None
    """The candidate. None where no agent runs."""
    ancestor: str | None = None
    """Where a model wrote the candidate, the user's own agent that it comes from."""
    model: str = ""
    env: dict[str, str] = field(default_factory=dict)
    """The job's tokens. `{gateway}` in a value stands for the gateway's address inside the box."""
    start_only: bool = False
    """Only see whether the command starts."""

    async def execute(self, worker: LocalWorker, client: SessionClient) -> Report:
        raise NotImplementedError


class Worker(Protocol):
    """The seam that `search.executor` chooses."""

    async def perform(self, order: Order, client: SessionClient) -> Report:
        """Carry an order out. What goes wrong is in the report; cancelling ends all its processes."""


@dataclass(frozen=True, slots=True)
class WorkerConfig:
    """What the coordinator offers to a worker."""

    config: Config
    task_set: TaskSet
    gateway: Gateway
    sandbox: Sandbox
    read_commit: ReadCommit
    scratch: Path
    warn: Callable[[str], None]
    hidden: tuple[Path, ...] = ()
    """What no box may see, on any machine that has these paths."""


class LocalWorker:
    """Runs sandboxes on the machine that it stands on."""

    def __init__(
        self, config: Config, benchmark: Benchmark, sandbox: Sandbox, read_commit: ReadCommit, scratch: Path
    ) -> None:
        self.config, self.benchmark, self.sandbox = config, benchmark, sandbox
        self.read_commit, self.scratch = read_commit, scratch
        self._environments = EnvironmentCache(config, sandbox, read_commit, scratch)

    async def perform(self, order: Order, client: SessionClient) -> Report:
        try:
            async with self._environments.holding(order.commit, order.ancestor):
                return await order.execute(self, client)
        except SetupError as error:
            warnings = [f"A child could not be installed. {warning}" for warning in error.warnings]
            return Report(Ending.CRASHED, str(error), warnings=warnings if order.ancestor else [])
        except (GradingError, TooLargeError) as error:
            return Report(Ending.GRADER_FAILED, str(error))
        except (SandboxError, OSError) as error:
            return Report(Ending.SANDBOX_FAILED, f"The sandbox failed: {error}")
        except SiftloopError:
            raise
        except Exception as error:
            # As in a user's own benchmark. No score comes of it, and the other jobs go on.
            return Report(Ending.SANDBOX_FAILED, f"A job raised {describe_bug(error)}. Mend that.")

    async def environment(self, order: Order, task: BoxSpec) -> AgentEnvironment:
        """The order's candidate, installed. Raises `SetupError`."""
        assert order.commit
        if order.ancestor:  # What the child has left as it was is then in this machine's cache.
            await self._environments.get(order.ancestor, task, is_child=False)
        found = await self._environments.get(order.commit, task, is_child=bool(order.ancestor))
        if isinstance(found, SetupError):
            raise found.with_traceback(None)
        return found


@asynccontextmanager
async def local_worker(given: WorkerConfig) -> AsyncIterator[Worker]:
    yield LocalWorker(given.config, given.task_set.benchmark, given.sandbox, given.read_commit, given.scratch)
