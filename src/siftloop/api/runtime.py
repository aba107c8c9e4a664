"""The parts that every live job needs, wired from a configuration."""

import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from siftloop.api.exposure import without_answers
from siftloop.api.start_check import check_own_start
from siftloop.core.cache import digest
from siftloop.core.config import FILE_NAME, AgentConfig, Config, Role, SearchConfig
from siftloop.core.config_file import dump_config, load_config, parse_config
from siftloop.core.endings import POLICIES, Ending
from siftloop.core.errors import InputError
from siftloop.core.events import Added, Began, Limits, Plan
from siftloop.core.executor import JobOutcome
from siftloop.core.files import files_digest
from siftloop.core.jobs import Job, Trial
from siftloop.core.money import Account
from siftloop.core.plugins import find_class
from siftloop.core.sandbox import Files, Sandbox
from siftloop.core.state import RunState
from siftloop.core.tasks import Task
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.engine.loop import Engine
from siftloop.environments.locks import about_unread_lock, workspace_pins
from siftloop.gateway.replies import ReplyStore
from siftloop.gateway.server import Gateway
from siftloop.jobs.executor import LiveExecutor, Note
from siftloop.jobs.improver import Improver
from siftloop.jobs.program import cli_advice, start_advice
from siftloop.jobs.propose import EditOrder, Proposer
from siftloop.jobs.runner import JobRunner
from siftloop.jobs.sessions import open_sessions
from siftloop.jobs.trial import START_CHECK_TASKS
from siftloop.jobs.worker import Worker, WorkerConfig
from siftloop.sandbox.choose import open_sandbox
from siftloop.sandbox.scratch import temporary_folder
from siftloop.store.archive import Archive
from siftloop.store.folder import RunFolder
from siftloop.store.journal import Journal
from siftloop.store.source import check_data, read_source
from siftloop.tasks.catalog import TaskSet, asked_roles, completed, load_tasks

ConfigSource = Config | Path | str | Mapping[str, Any]
Watch = Callable[[Engine], None]
"""Called after every turn of the engine, and at least once a second. It must only read."""
CANNOT_EXECUTE = (126, 127)
WORKERS = {"local": "siftloop.jobs.worker:local_worker", "ray": "siftloop.cluster.opener:ray_worker"}


def as_config(source: ConfigSource, overrides: Sequence[str] = ()) -> Config:
    config = completed(_as_written(source, overrides))
    agent = config.agent
    if not agent or agent.cli or "pins" in agent.model_fields_set or not (pins := workspace_pins(agent.path)):
        return config
    # In the configuration, they are recorded with the run and reach a cluster's nodes.
    return config.model_copy(update={"agent": agent.model_copy(update={"pins": pins})})


def _as_written(source: ConfigSource, overrides: Sequence[str]) -> Config:
    if isinstance(source, Config):
        if not overrides:
            return source
        return parse_config(dump_config(source), source.folder, overrides, source.file_name)
    if isinstance(source, Mapping):
        return parse_config(source, Path.cwd(), overrides)
    return load_config(Path(source), overrides)


def agent_of(config: Config) -> AgentConfig:
    if not config.agent:
        raise InputError("The configuration has no [agent]. Add one with its `command`, `entry` or `cli`.")
    return config.agent


class Sources:
    """Candidates' files by id: those in the run's archive, and folders that were read for a check."""

    def __init__(self, archive: Archive | None) -> None:
        self.archive = archive
        self._loose: dict[str, Files] = {}

    def add(self, files: Files) -> str:
        key = files_digest(files)
        self._loose[key] = files
        return key

    async def read(self, commit: str) -> Files:
        if commit in self._loose or not self.archive:
            return self._loose[commit]
        return await self.archive.read(commit)


@dataclass(slots=True)
class Runtime:
    config: Config
    task_set: TaskSet
    tasks: dict[str, Task]
    """All that are in play, gradable or not."""
    hidden: tuple[Path, ...]
    gateway: Gateway
    sandbox: Sandbox
    worker: Worker
    sources: Sources
    warnings: list[str]
    scratch: Path
    replies: ReplyStore
    exposed: set[str] = field(default_factory=set)
    """The held-out tasks whose answers stand in an agent that was read."""

    async def prepare(self, ids: Collection[str]) -> Mapping[str, str]:
        """Do the tasks' shared work. Gives the reason for each that cannot be graded here."""
        readiness = await self.task_set.benchmark.prepare([self.tasks[id] for id in ids], self.sandbox)
        self.warnings += readiness.warnings
        return readiness.left_out

    def read_agent(self, folder: Path | None = None) -> Files:
        agent = agent_of(self.config)
        hidden = [*self.hidden, self.config.folder / FILE_NAME, self.config.file]
        if folder and (folder := folder.resolve()) != agent.path:
            # Another version of the agent holds its own copies of whatever tasks and data lie in this one.
            inner = [path.relative_to(agent.path) for path in hidden if agent.path in path.parents]
            hidden += [folder / name for name in inner]
            _require_same_data(agent, folder, hidden)
            hidden += [folder / name for name in agent.data]
            agent = agent.model_copy(update={"path": folder, "data": []})
        files, warnings = read_source(agent, hidden)
        for name, file in files.items():
            if self.gateway.scrub(file.data) != file.data:
                raise InputError(
                    f"{name} in the agent's folder holds one of your keys, which would reach the archive and "
                    "the models. Remove the key, or list the file in .gitignore."
                )
        exposure = without_answers(files, agent_of(self.config), self.task_set, self.config.tasks, agent.path)
        self.warnings += warnings + exposure.warnings + about_unread_lock(files, agent.path)
        self.exposed |= exposure.tasks
        return exposure.files

    async def require_start(self, commit: str, tasks: Sequence[str]) -> None:
        if not tasks:
            return
        # A set is often sorted by kind, and the agent may crash on all of the first kind.
        in_any_order = random.Random(0).sample(tasks, min(len(tasks), START_CHECK_TASKS))
        async with open_sessions(self.gateway, "agent", _no_money(), dry=True) as sessions:
            some = [self.tasks[task] for task in in_any_order]
            files = await self.sources.read(commit)
            report = await check_own_start(self.config, files, commit, some, self.worker, sessions)
        self.warnings += sessions.warnings
        if POLICIES[report.ending].then != "count":
            raise InputError(self.gateway.scrub_text(f"The agent could not be tried. {report.detail}"))
        if report.ending == Ending.CRASHED:
            hints = "".join(f" {warning}" for warning in self.warnings)
            message = (
                f"The agent does not start. {report.detail}\n{start_advice(agent_of(self.config))}{hints}"
            )
            raise InputError(self.gateway.scrub_text(message))

    async def require_improver(self, commit: str, improver: Improver) -> None:
        order = EditOrder(
            commit=commit,
            brief="Reply with the word OK." if self.config.improver.cli else "",
            evidence={},
            command=improver.command,
            tools=improver.tools,
            start_only=True,
        )
        async with open_sessions(self.gateway, "improver", _no_money(), dry=True) as sessions:
            report = await sessions.send(order, self.worker)
        if (cli := self.config.improver.cli) and report.ending == Ending.CRASHED:
            raise InputError(f"The improver does not start. {report.detail}\n{cli_advice(cli)}")
        if report.trace.exit_code in CANNOT_EXECUTE or _lacks_script(report.trace.stderr, improver.command):
            raise InputError(
                f"The improver does not start. {report.detail}\nCheck improver.command. It runs inside a "
                "sandbox: put its script beside the configuration, or its folder in sandbox.read_only."
            )

    def runner(self, state: RunState, replies: ReplyStore, proposer: Proposer | None = None) -> JobRunner:
        read, grades_time = self.sources.read, getattr(self.task_set.benchmark, "grades_time", False)
        return JobRunner(self.gateway, self.worker, self.tasks, state, read, replies, proposer, grades_time)

    def executor(self, state: RunState, proposer: Proposer | None = None) -> LiveExecutor:
        return LiveExecutor(self.runner(state, self.replies, proposer).perform)

    def evaluation(
        self,
        plan: Plan,
        limits: Limits,
        commits: Sequence[str],
        note: Note | None = None,
        journal: Journal | None = None,
        runtimes: Sequence["Runtime"] = (),
    ) -> Engine:
        """An engine for `run_trials`, whose candidates are these commits. Each may have its own runtime."""
        state = RunState(Began(0.0, plan, limits, commits[0]))
        for commit in commits[1:]:
            state.apply(Added(0.0, commit))
        runners = [runtime.runner(state, self.replies) for runtime in runtimes or [self] * len(commits)]

        def perform(number: int, job: Job, account: Account) -> Awaitable[JobOutcome]:
            assert isinstance(job, Trial)
            return runners[state.search.by_id[job.candidate].number].perform(number, job, account)

        return Engine(state, journal, LiveExecutor(perform, note))


@asynccontextmanager
async def open_runtime(
    config: Config,
    roles: Collection[Role],
    run: Path | None = None,
    archive: Archive | None = None,
    sized_for: SearchConfig | None = None,
) -> AsyncIterator[Runtime]:
    task_set = load_tasks(config.tasks, config.folder)
    tasks = {task.id: task for task in task_set.everything}
    roles = [*roles, *asked_roles(task_set.benchmark)]
    hidden = (*task_set.paths, *([run.resolve()] if run else []))
    needs_images = any(task.needs_image for task in tasks.values())
    sources, warnings = Sources(archive), list[str]()
    record = RunFolder(run).replies if run and archive else None  # Only a search can be resumed.
    async with AsyncExitStack() as stack:
        replies = stack.enter_context(closing(ReplyStore(record)))
        gateway = await stack.enter_async_context(Gateway(config, roles, sized_for=sized_for))
        scratch = stack.enter_context(temporary_folder())
        sandbox = await stack.enter_async_context(
            open_sandbox(
                config.sandbox,
                handler=gateway.accept,
                hidden=hidden,
                needs_images=needs_images,
                folder=config.folder,
            )
        )
        given = WorkerConfig(
            config, task_set, gateway, sandbox, sources.read, scratch, warnings.append, hidden
        )
        open_worker = find_class("search.executor", config.search.executor, WORKERS, config.folder)
        worker = await stack.enter_async_context(open_worker(given))
        yield Runtime(
            config, task_set, tasks, hidden, gateway, sandbox, worker, sources, warnings, scratch, replies
        )


def _require_same_data(agent: AgentConfig, folder: Path, hidden: Collection[Path]) -> None:
    for name in agent.data:
        used, own = agent.data_path(name), folder / name
        check_data(folder if used == own else agent.path, name, hidden)
        if used != own and own.exists() and digest(own) != digest(used):
            raise InputError(
                f"That version of the agent has another {name}, but agent.data always comes from agent.path "
                "in a comparison. Take it out of agent.data, or score that version with `eval --agent DIR`."
            )


def _lacks_script(stderr: str, command: Sequence[str]) -> bool:
    """As sh, Python and Node say it. An improver may well fail on the check's empty brief in other ways."""
    named = re.findall(r"(?:can't open file|[Cc]an(?:no|')t open|Cannot find module) '?([^':\n]+)", stderr)
    return any(
        Path(name).name == Path(word).name for name in named for word in command if "{evid" not in word
    )


def _no_money() -> JobAccount:
    return JobAccount(Ledger(0.0, lambda: 0.0, lambda _: None), 0.0)
