"""What a configuration fixes for a run: its plan, its limits and its first event."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from siftloop.api.recorded import record_config
from siftloop.api.runtime import Runtime, agent_of
from siftloop.core.cache import digest
from siftloop.core.config import Config
from siftloop.core.errors import InputError
from siftloop.core.events import Began, Limits, Plan
from siftloop.core.files import size_of
from siftloop.core.jobs import Judge
from siftloop.core.labels import LABEL_METRICS
from siftloop.core.power import FEWEST_TO_CONFIRM
from siftloop.core.sandbox import Files
from siftloop.engine.looks import FIRST_LEVEL
from siftloop.store.archive import Archive
from siftloop.tasks.split import split_tasks, tasks_digest, without_exposed

JOB_SHARE = 0.1
JOB_SHARE_WITH_FEW_TASKS = 0.5


def judges_of(config: Config) -> tuple[Judge, ...]:
    roles: tuple[Judge, ...] = ("judge", "strong_judge")
    return tuple(role for role in roles if config.search.judge and config.models.of(role))


async def make_plan(runtime: Runtime) -> Plan:
    config, task_set = runtime.config, runtime.task_set
    # Split first, so that every machine holds out the same tasks, whichever it can grade.
    split = split_tasks(task_set.tasks, task_set.others, config.tasks)
    split = without_exposed(split, runtime.exposed)
    runtime.warnings += split.warnings
    left_out = await runtime.prepare(dict.fromkeys(split.search + split.held_out))
    runtime.warnings += describe_left_out(left_out)
    search, held_out = (tuple(t for t in ids if t not in left_out) for ids in (split.search, split.held_out))
    if not search:
        raise InputError(f"No search task can be graded on this machine. {describe_left_out(left_out)[0]}")
    group_sizes = [*Counter(split.groups.get(task, task) for task in held_out).values()]
    units = len(split.sealed_items or group_sizes)
    if 0 < units < FEWEST_TO_CONFIRM:
        unrelated = " that are unrelated to each other" if units < len(held_out) else ""
        runtime.warnings.append(
            f"It takes {FEWEST_TO_CONFIRM} held-out tasks{unrelated} to confirm a gain, and there are "
            f"{units}. Add more."
        )
    elif units and config.objective.kind == "cost":
        sizes = None if split.sealed_items else group_sizes
        runtime.warnings += _tolerance_warnings(config.objective.tolerance, units, sizes)
    return replace(
        evaluation_plan(runtime, search, held_out, split.groups),
        kind="search",
        choose_repeats="repeats" not in config.tasks.model_fields_set,
        strategy=config.search.strategy,
        sealed_items=split.sealed_items,
        judges=judges_of(config),
        tasks_digest=tasks_digest(runtime.tasks[task] for task in {*search, *held_out}),
        data_digest=data_digest(config),
    )


def _tolerance_warnings(tolerance: float, units: int, sizes: list[int] | None) -> list[str]:
    """Where a cheaper agent could not be confirmed even if it tied on every held-out task."""
    from siftloop.stats.paired import mean_is_above  # It needs numpy, which `eval` does not.

    if mean_is_above([0.0] * units, -tolerance, -1.0, FIRST_LEVEL / 2, sizes):
        return []
    related = f", in {units:,} related groups," if sizes and sum(sizes) > units else ""
    return [
        f"With scores from 0 to 1, {sum(sizes or [units]):,} held-out tasks{related} are too few to confirm "
        f"that an agent as good as the start is within search.tolerance = {tolerance:g} of it. Add tasks, or "
        "raise the tolerance."
    ]


def evaluation_plan(
    runtime: Runtime, tasks: Sequence[str] = (), held_out: Sequence[str] = (), groups: Mapping[str, str] = {}
) -> Plan:
    """What it takes to run and score trials. A search's plan adds to it."""
    config, objective = runtime.config, runtime.config.objective
    has_labels = all(task.label for task in runtime.tasks.values())
    return Plan(
        kind="evaluation",
        seed=config.search.seed,
        tasks=tuple(tasks),
        held_out=tuple(held_out),
        groups={task: groups[task] for task in (*tasks, *held_out) if task in groups},
        slices={task: name for task in (*tasks, *held_out) if (name := runtime.tasks[task].slice)},
        labels={task: name for task in (*tasks, *held_out) if (name := runtime.tasks[task].label)},
        metric=next((each for each in LABEL_METRICS if each == config.tasks.metric and has_labels), None),
        repeats=config.tasks.repeats,
        lower_is_better=objective.lower_is_better,
        objective=objective.kind,
        tolerance=objective.tolerance,
        conditions=objective.conditions,
        tasks_read=len(runtime.tasks),
    )


def make_limits(runtime: Runtime) -> Limits:
    search = runtime.config.search
    if search.budget_usd is None and not runtime.gateway.all_free:
        raise InputError("There is no budget. Set search.budget_usd, or pass --budget.")
    budget_usd = search.budget_usd or 0.0
    share = JOB_SHARE if len(runtime.task_set.tasks) * JOB_SHARE >= 1 else JOB_SHARE_WITH_FEW_TASKS
    return Limits(
        budget_usd=budget_usd,
        max_job_usd=search.max_job_usd or share * budget_usd,
        cap_is_fixed=search.max_job_usd is not None,
        workers=search.workers,
        max_proposals=search.max_proposals,
        max_minutes=search.max_minutes,
        reuse=search.reuse,
    )


def require_an_end(runtime: Runtime, limits: Limits) -> None:
    # A strategy may stop asking its judges, or never ask them.
    works_for_free = runtime.gateway.paid_roles <= set(judges_of(runtime.config))
    if works_for_free and limits.max_proposals is None and limits.max_minutes is None:
        raise InputError(
            "Proposals and trials are free, so the budget might never end the search. "
            "Set search.max_proposals or search.max_minutes."
        )
    if not (runtime.gateway.all_free or limits.budget_usd):
        raise InputError("The budget is $0, and the models are not free. Raise search.budget_usd.")


def describe_left_out(left_out: Mapping[str, str]) -> list[str]:
    by_reason = defaultdict(list)
    for task, reason in sorted(left_out.items()):
        by_reason[reason].append(task)
    return [f"Left out {', '.join(tasks)}: {reason}" for reason, tasks in by_reason.items()]


def begin(runtime: Runtime, archive: Archive, files: Files, plan: Plan, limits: Limits) -> Began:
    """A run's first event, with the start in its archive."""
    commit = archive.commit("start", files, "The starting agent")
    date = datetime.now(UTC).isoformat(timespec="seconds")
    return Began(0.0, plan, limits, commit, record_config(runtime), date, size_of(files))


def data_digest(config: Config) -> str:
    agent = agent_of(config)
    return digest(*(agent.path / name for name in agent.data))
