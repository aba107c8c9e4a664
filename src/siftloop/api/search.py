"""Starting a search, and going on with one."""

import os
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from siftloop.api import planning, recorded, resume_rules
from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.changes import ignored_edits
from siftloop.api.runtime import ConfigSource, Runtime, Watch, agent_of, as_config, open_runtime
from siftloop.api.status import Run, folder_of, summarise
from siftloop.api.versions import archived, read_versions, reopens_for_added
from siftloop.core.collector import old_objects_spared
from siftloop.core.config import Config, Role
from siftloop.core.errors import InputError, StorageError
from siftloop.core.events import Limits, Plan, Resumed
from siftloop.core.sandbox import Files
from siftloop.core.state import RunState
from siftloop.core.strategy import Strategy, rewrites_start
from siftloop.core.text_file import read_text
from siftloop.engine.guarded import GuardedStrategy
from siftloop.engine.loop import Engine
from siftloop.engine.phases import search_and_confirm
from siftloop.jobs.goal import Goal, describe_grading, describe_purpose
from siftloop.jobs.improver import Improver, choose_improver
from siftloop.jobs.program import describe_launch
from siftloop.jobs.propose import Proposer
from siftloop.jobs.record import SearchRecord
from siftloop.store.folder import RunFolder
from siftloop.store.journal import Journal
from siftloop.strategies.catalog import make_strategy

MOST_GUIDANCE_MB = 1


def run(
    config: ConfigSource = "siftloop.toml",
    out: Path | str | None = None,
    *,
    overrides: Sequence[str] = (),
    add: Sequence[Path | str] = (),
    watch: Watch | None = None,
) -> Run:
    """Search, then give the verdict. A paused or interrupted run is returned too: see its `state`.

    `config` is a file, its folder, or the same tables as a dict. `overrides` are as for `--set`.
    `add` names folders with your own versions of the agent, which start as candidates.
    Raises `InputError` before anything is spent or written.
    """
    folder = RunFolder(out or next_run_folder())
    own = [Path(each) for each in ([add] if isinstance(add, str | Path) else add)]
    return run_blocking(partial(_run, as_config(config, overrides), folder, own, watch))


def resume(
    run: Run | Path | str,
    budget_usd: float | None = None,
    *,
    overrides: Sequence[str] = (),
    watch: Watch | None = None,
) -> Run:
    """Go on after any interruption, or give a finished run more. `budget_usd` is the new total."""
    folder = folder_of(run)
    if budget_usd is not None:
        overrides = [*overrides, f"search.budget_usd={budget_usd}"]
    return run_blocking(partial(_resume, folder, overrides, watch))


def next_run_folder() -> Path:
    return next(path for number in count(1) if not os.path.lexists(path := Path("runs", f"run-{number}")))


class Start(NamedTuple):
    files: Files
    improver: Improver
    limits: Limits
    plan: Plan
    versions: dict[Path, Files]
    """The user's further candidates."""


async def free_checks(runtime: Runtime, strategy: Strategy, own: Sequence[Path] = ()) -> Start:
    """What a run starts from, once everything that costs nothing to check is in order."""
    files, improver = runtime.read_agent(), choose_improver(runtime.config, runtime.hidden)
    limits = planning.make_limits(runtime)
    planning.require_an_end(runtime, limits)
    versions = read_versions(runtime, own, files)  # Before the plan, which leaves out what they give away.
    plan = await planning.make_plan(runtime)
    unarchived = runtime.sources.add(files)
    if not rewrites_start(strategy):
        await runtime.require_start(unarchived, plan.tasks)
    if runtime.config.improver.is_external:
        await runtime.require_improver(unarchived, improver)
    return Start(files, improver, limits, plan, versions)


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise StorageError(f"{error}\nNothing finished is lost: `siftloop resume` goes on.") from error


async def _run(
    config: Config, folder: RunFolder, own: Sequence[Path], watch: Watch | None, interrupts: Interrupts
) -> Run:
    folder.require_unused()
    strategy, goal = make_strategy(config.search, config.folder), read_goal(config)
    async with open_runtime(config, roles_of(config), folder.path, folder.archive) as runtime:
        files, improver, limits, plan, versions = await free_checks(runtime, strategy, own)
        with _resumable(), folder.creating() as journal:
            journal.append(began := planning.begin(runtime, folder.archive, files, plan, limits))
            async with _open_engine(runtime, RunState(began), folder, journal, goal, improver) as engine:
                for path, version in versions.items():
                    engine.record(archived(folder, version, path, "", began.commit))
                await _drive(runtime, folder, engine, strategy, watch, interrupts)
    return summarise(folder, engine.state)


async def _resume(
    folder: RunFolder, overrides: Sequence[str], watch: Watch | None, interrupts: Interrupts
) -> Run:
    with _resumable(), folder.writing() as journal:
        folder.inbox.drain(folder.state().steering, folder.state().seconds, journal.append, journal.commit)
        state = folder.state()
        if state.plan.kind != "search":
            raise InputError(f"{folder.path} holds an evaluation, which cannot be resumed. Run `eval` again.")
        if state.state != "finished" or overrides or state.added_late:
            state.config = recorded.follow_project(state.config, folder.path)
            config = recorded.config_to_resume(state, overrides)
            with old_objects_spared():
                await _go_on(config, state, folder, journal, watch, interrupts)
    return summarise(folder, state)


async def _go_on(
    config: Config,
    state: RunState,
    folder: RunFolder,
    journal: Journal,
    watch: Watch | None,
    interrupts: Interrupts,
) -> None:
    resume_rules.require_comparable(state, config)
    strategy, goal = make_strategy(config.search, config.folder), read_goal(config)
    sized_for = resume_rules.money_at_first_score(state, config)
    async with open_runtime(config, roles_of(config), folder.path, folder.archive, sized_for) as runtime:
        limits = resume_rules.limits_to_resume(state, runtime)
        more = resume_rules.gives_more(limits, state.limits) or reopens_for_added(state)
        is_finished, reopens = state.state == "finished", more and not state.searching
        if is_finished and not more:
            return
        await resume_rules.require_same_tasks(state, runtime)
        runtime.warnings += list(ignored_edits(state, runtime, folder.archive))
        improver = choose_improver(config, runtime.hidden)
        if config.improver.is_external and (state.searching or more):
            await runtime.require_improver(str(state.search.start.commit), improver)

        async def run_to_a_halt(*, reopened: bool) -> None:
            resumed = Resumed(state.seconds, limits, recorded.record_config(runtime), reopened)
            journal.append(resumed)
            state.apply(resumed)
            async with _open_engine(runtime, state, folder, journal, goal, improver) as engine:
                await _drive(runtime, folder, engine, strategy, watch, interrupts)

        if not is_finished:  # A verdict that has begun is given before the search goes on.
            await run_to_a_halt(reopened=False)
        if reopens and state.state == "finished":
            await run_to_a_halt(reopened=True)


@asynccontextmanager
async def _open_engine(
    runtime: Runtime, state: RunState, folder: RunFolder, journal: Journal, goal: Goal, improver: Improver
) -> AsyncIterator[Engine]:
    config, start = runtime.config, folder.archive.files(str(state.search.start.commit))
    agent = agent_of(config)
    grading = describe_grading(runtime.task_set.kind, config.tasks, "returns" if agent.entry else "prints")
    goal = replace(
        goal, grading=grading, purpose=describe_purpose(agent, start), launch=describe_launch(agent)
    )
    record = SearchRecord(Path(tempfile.mkdtemp(dir=runtime.scratch)), folder, state, runtime.tasks)
    proposer = Proposer(config, goal, improver, state, folder, record, lambda job: engine.run_try(job))
    engine: Engine = Engine(state, journal, runtime.executor(state, proposer))
    async with aclosing(record):
        yield engine


async def _drive(
    runtime: Runtime,
    folder: RunFolder,
    engine: Engine,
    strategy: Strategy,
    watch: Watch | None,
    interrupts: Interrupts,
) -> None:
    def read_inbox() -> None:
        folder.inbox.drain(engine.state.steering, engine.now(), engine.record, engine.flush)

    def each_turn() -> None:
        if engine.running:  # Otherwise the phase is over, and no strategy would see what came.
            read_inbox()
        while runtime.warnings:
            engine.warn(runtime.warnings.pop(0))
        if watch:
            watch(engine)

    # Where the agents keep the cores busy, BLAS's threads spin and make a decision many times dearer.
    with interrupts.handled_by(engine.interrupt), threadpool_limits(1, "blas"):
        read_inbox()
        await search_and_confirm(engine, GuardedStrategy(strategy, engine), each_turn)


def roles_of(config: Config) -> list[Role]:
    agent_of(config)
    return ["agent", "improver", *planning.judges_of(config)]


def read_goal(config: Config) -> Goal:
    guidance = config.improver.guidance
    if guidance and not guidance.is_file():
        raise InputError(f"improver.guidance: there is no file {guidance}. Write your note there.")
    text = read_text(guidance, MOST_GUIDANCE_MB) if guidance else ""
    return Goal(config.objective, text)
