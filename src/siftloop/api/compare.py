"""The verdict alone, for a change that somebody made themselves."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from msgspec import Struct

from siftloop.api import planning
from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.runtime import ConfigSource, Runtime, Watch, agent_of, as_config, open_runtime
from siftloop.api.sides import Side, differences, read_sides
from siftloop.core.config_file import config_path
from siftloop.core.errors import InputError
from siftloop.core.events import Halt, LookBegan, Verdict
from siftloop.core.power import FEWEST_TO_CONFIRM
from siftloop.engine.looks import FIRST_LEVEL, earliest_stop
from siftloop.engine.pairs import grouped
from siftloop.engine.sequential import Match
from siftloop.tasks.groups import group_names
from siftloop.tasks.split import shuffled


class Comparison(Struct, frozen=True, kw_only=True):
    verdict: Verdict
    spent_usd: float = 0.0
    saved_usd: float = 0.0
    """What the calls that the sides shared would have cost a second time."""
    unconfirmed_usd: float = 0.0
    stopped_early: bool = False
    """The answer was clear before the tasks ran out."""
    too_few: bool = False
    """The budget ended before there were tasks enough to show any loss."""
    state: Halt = "finished"
    reason: str | None = None
    warnings: list[str] = []
    models: tuple[str | None, str | None] = (None, None)
    """The agent's model before and after."""
    settings: list[str] = []
    """The keys on which the two sides' configurations differ."""


def compare(
    config: ConfigSource = "siftloop.toml",
    *,
    before: Path | str | None = None,
    after: Path | str | None = None,
    overrides: Sequence[str] = (),
    before_overrides: Sequence[str] = (),
    after_overrides: Sequence[str] = (),
    watch: Watch | None = None,
) -> Comparison:
    """Each side is a folder or a git revision of `agent.path`, by default that folder as it is.

    They meet on all tasks, within the budget. A side's own overrides may change the agent's settings.
    """
    loaded = as_config(config, overrides)
    file = config_path(Path(config)) if isinstance(config, Path | str) else None
    old, new = (agent_of(loaded).path if side is None else side for side in (before, after))
    sides = read_sides(loaded, file, overrides, (old, new), (before_overrides, after_overrides))
    return run_blocking(partial(_compare, sides, watch))


async def _compare(sides: Sequence[Side], watch: Watch | None, interrupts: Interrupts) -> Comparison:
    settings = [".".join(key) for key in differences(sides[0].config, sides[1].config)]
    old_model, new_model = (model.name if (model := side.config.models.agent) else None for side in sides)
    async with AsyncExitStack() as stack:
        first = second = await stack.enter_async_context(open_runtime(sides[0].config, ["agent"]))
        if settings:
            second = await stack.enter_async_context(open_runtime(sides[1].config, ["agent"]))
        runtimes = (first, second)
        limits, _ = (planning.make_limits(runtime) for runtime in runtimes)
        commits = [each.sources.add(side.files(each)) for side, each in zip(sides, runtimes, strict=True)]
        if commits[0] == commits[1] and not settings:
            return Comparison(verdict=Verdict("unchanged"), warnings=list(dict.fromkeys(first.warnings)))
        tasks = await _gradable_tasks(first)
        if second is not first:
            await second.prepare(tasks)
        for side, runtime, commit in zip(sides, runtimes, commits, strict=True):
            try:
                await runtime.require_start(commit, tasks)
            except InputError as error:
                raise InputError(f"{side.name}: {error}") from error
        plan = planning.evaluation_plan(first, held_out=tasks, groups=group_names([*first.tasks.values()]))
        engine = first.evaluation(plan, limits, commits, runtimes=runtimes)
        in_order = tuple(task for group in grouped(plan, tasks) for task in group)
        rival = engine.state.search.candidates[1].id
        engine.record(LookBegan(0.0, rival, in_order, FIRST_LEVEL, earliest=earliest_stop(plan, 1)))
        match = Match(engine.state)
        with interrupts.handled_by(engine.interrupt):
            await match.play(engine, watch and partial(watch, engine))
    verdict, early = match.verdict(cut_short=bool(engine.halt)), match.stopped_early
    state, reason = (None if early else engine.halt) or ("finished", None)
    if ran_out := not (engine.halt or match.is_over()):
        first.warnings.append("The budget ran out before the tasks did. Raise it to compare on all of them.")
    return Comparison(
        verdict=verdict,
        spent_usd=engine.state.spent_usd,
        saved_usd=engine.state.saved_usd,
        unconfirmed_usd=engine.state.unconfirmed_usd,
        stopped_early=early,
        too_few=ran_out and (verdict.groups or 0) < FEWEST_TO_CONFIRM,
        state=state,
        reason=reason,
        warnings=list(dict.fromkeys(first.warnings + second.warnings + engine.state.warnings)),
        models=(old_model, new_model),
        settings=settings,
    )


async def _gradable_tasks(runtime: Runtime) -> list[str]:
    left_out = await runtime.prepare(runtime.tasks)
    runtime.warnings += (reasons := planning.describe_left_out(left_out))
    if len(left_out) == len(runtime.tasks):
        raise InputError(f"No task can be graded on this machine. {reasons[0]}")
    return list(shuffled(runtime.tasks.keys() - left_out.keys(), runtime.config.search.seed, "compare"))
