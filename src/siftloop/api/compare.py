"""The verdict alone, for a change that somebody made themselves."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct

from siftloop.api import planning
from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.runtime import ConfigSource, Runtime, Watch, agent_of, as_config, open_runtime
from siftloop.core.config import Config
from siftloop.core.errors import InputError
from siftloop.core.events import Halt, LookBegan, Verdict
from siftloop.core.sandbox import Files
from siftloop.engine.looks import FIRST_LEVEL
from siftloop.engine.pairs import grouped
from siftloop.engine.sequential import Match
from siftloop.store.repository import UserRepository
from siftloop.tasks.groups import group_names
from siftloop.tasks.split import shuffled


class Comparison(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    spent_usd: float = 0.0
    stopped_early: bool = False
    """The answer was clear before the tasks ran out."""
    state: Halt = "finished"
    reason: str | None = None
    warnings: list[str] = []


def compare(
    config: ConfigSource = "siftloop.toml",
    *,
    before: Path | str,
    after: Path | str,
    overrides: Sequence[str] = (),
    watch: Watch | None = None,
) -> Comparison:
    """Each side is a folder, or a git revision of `agent.path`. They meet on all tasks, within the budget."""
    return run_blocking(partial(_compare, as_config(config, overrides), before, after, watch))


async def _compare(
    config: Config, before: Path | str, after: Path | str, watch: Watch | None, interrupts: Interrupts
) -> Comparison:
    async with open_runtime(config, ["agent"]) as runtime:
        limits = planning.make_limits(runtime, len(runtime.tasks))
        old, new = (runtime.sources.add(_read_side(runtime, side)) for side in (before, after))
        if old == new:
            return Comparison(verdict=Verdict("unchanged"), warnings=list(dict.fromkeys(runtime.warnings)))
        tasks = await _gradable_tasks(runtime)
        for side, commit in ((before, old), (after, new)):
            try:
                await runtime.require_start(commit, tasks)
            except InputError as error:
                raise InputError(f"{side}: {error}") from error
        plan = planning.evaluation_plan(
            runtime, held_out=tasks, groups=group_names([*runtime.tasks.values()])
        )
        engine = runtime.evaluation(plan, limits, [old, new])
        in_order = tuple(task for group in grouped(plan, tasks) for task in group)
        engine.record(LookBegan(0.0, engine.state.search.candidates[1].id, in_order, FIRST_LEVEL, earliest=1))
        match = Match(engine.state)
        with interrupts.handled_by(engine.interrupt):
            await match.play(engine, watch and partial(watch, engine))
    verdict, early = match.verdict(cut_short=bool(engine.halt)), match.stopped_early
    state, reason = (None if early else engine.halt) or ("finished", None)
    if not (early or engine.halt or match.is_over()):
        runtime.warnings.append(
            "The budget ran out before the tasks did. Raise it to compare on all of them."
        )
    return Comparison(
        verdict=verdict,
        spent_usd=engine.state.spent_usd,
        stopped_early=early,
        state=state,
        reason=reason,
        warnings=list(dict.fromkeys(runtime.warnings + engine.state.warnings)),
    )


async def _gradable_tasks(runtime: Runtime) -> list[str]:
    left_out = await runtime.prepare(runtime.tasks)
    runtime.warnings += (reasons := planning.describe_left_out(left_out))
    if len(left_out) == len(runtime.tasks):
        raise InputError(f"No task can be graded on this machine. {reasons[0]}")
    return list(shuffled(runtime.tasks.keys() - left_out.keys(), runtime.config.search.seed, "compare"))


def _read_side(runtime: Runtime, side: Path | str) -> Files:
    try:
        repository = UserRepository(agent_of(runtime.config).path)
    except InputError:
        repository = None
    is_folder = side != "" and Path(side).is_dir()
    if not (repository and isinstance(side, str) and repository.find(side)):
        if is_folder:
            return runtime.read_agent(Path(side))
        where = f"the repository at {repository.root}" if repository else "agent.path, which is not in git"
        raise InputError(f"'{side}' is neither a folder nor a revision of {where}. Name one of the two.")
    if is_folder:
        raise InputError(f"'{side}' is both a folder and a git revision. Write ./{side} or {side}~0.")
    with tempfile.TemporaryDirectory(prefix="siftloop-") as scratch:
        repository.check_out(side, Path(scratch))
        return runtime.read_agent(Path(scratch))
