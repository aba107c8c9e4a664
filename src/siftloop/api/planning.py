"""What a configuration fixes for a run, and what a resume may change of it."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from siftloop.api.runtime import Runtime, agent_of
from siftloop.core.cache import digest
from siftloop.core.config import Config, SearchConfig
from siftloop.core.config_file import FILE_NAME, dump_config, load_config, parse_config
from siftloop.core.endings import Ending
from siftloop.core.errors import InputError
from siftloop.core.events import Began, Limits, Plan
from siftloop.core.files import size_of
from siftloop.core.jobs import Judge, Trial
from siftloop.core.labels import LABEL_METRICS
from siftloop.core.power import FEWEST_TO_CONFIRM
from siftloop.core.sandbox import Files
from siftloop.core.state import RunState
from siftloop.engine.looks import FIRST_LEVEL
from siftloop.gateway.secrets import MASK
from siftloop.store.archive import Archive
from siftloop.tasks.split import split_tasks, tasks_digest, without_exposed

JOB_SHARE = 0.1
JOB_SHARE_WITH_FEW_TASKS = 0.5

_FIRST_RELEASE = ("allow_exposed_labels", "literal")
"""Keys of `[tasks]` that every run records. One that lacks them began when they were in effect true."""
_MAY_CHANGE = (
    *(
        "search.budget_usd",
        "search.max_*",
        "search.workers",
        "search.reuse",
        "search.executor",
        "search.address",
        "search.*.*",
    ),
    *("models.improver*", "models.judge*", "models.strong_judge*", "improver.*", "agent.editable"),
    *("*.base_url", "*.api_key_env", "*.api_version", "*.headers*", "*.ca_file", "*.price*"),
    *("*.requests_per_minute", "services.*.token_env", "sandbox.kind", "sandbox.read_only"),
    # Their content is compared instead.
    *("tasks.path", "agent.path"),
)
_MAY_CHANGE_BEFORE_ANY_SCORE = ("models.*", "agent.*", "services.*", "sandbox.*", "tasks.timeout_s")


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
    if (
        0
        < (count := len(split.sealed_items or {split.groups.get(t, t) for t in held_out}))
        < FEWEST_TO_CONFIRM
    ):
        unrelated = " that are unrelated to each other" if count < len(held_out) else ""
        runtime.warnings.append(
            f"It takes {FEWEST_TO_CONFIRM} held-out tasks{unrelated} to confirm a gain, and there are "
            f"{count}. Add more."
        )
    elif count and config.objective.kind == "cost":
        sizes = None if split.sealed_items else [*Counter(split.groups.get(t, t) for t in held_out).values()]
        runtime.warnings += _tolerance_warnings(config.objective.tolerance, count, sizes)
    return replace(
        evaluation_plan(runtime, search, held_out, split.groups),
        kind="search",
        choose_repeats="repeats" not in config.tasks.model_fields_set,
        strategy=config.search.strategy,
        sealed_items=split.sealed_items,
        judges=judges_of(config),
        tasks_digest=tasks_digest(runtime.tasks[task] for task in {*search, *held_out}),
        data_digest=_data_digest(config),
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


def make_limits(runtime: Runtime, task_count: int) -> Limits:
    search = runtime.config.search
    if search.budget_usd is None and not runtime.gateway.all_free:
        raise InputError("There is no budget. Set search.budget_usd, or pass --budget.")
    budget_usd = search.budget_usd or 0.0
    share = JOB_SHARE if task_count * JOB_SHARE >= 1 else JOB_SHARE_WITH_FEW_TASKS
    return Limits(
        budget_usd=budget_usd,
        max_job_usd=search.max_job_usd or share * budget_usd,
        cap_is_fixed=search.max_job_usd is not None,
        workers=search.workers,
        max_proposals=search.max_proposals,
        max_minutes=search.max_minutes,
        reuse=search.reuse,
    )


def money_at_first_score(state: RunState, config: Config) -> SearchConfig | None:
    """The agent's default output limits follow the budget, and must stay as they were for the old scores."""
    if not state.scored_config:
        return None
    then = state.scored_config.get("search", {})
    return config.search.model_copy(update={key: then.get(key) for key in ("budget_usd", "max_job_usd")})


def keep_job_cap(state: RunState, config: Config, limits: Limits) -> Limits:
    """Another cap would make a gain of what merely no longer runs into it."""
    old, new = (each.max_job_usd if each.cap_is_fixed else math.inf for each in (state.limits, limits))
    ends = [each.end for each in state.jobs if isinstance(each.job, Trial) and each.end]
    was_reached = old < math.inf and any(end.ending == Ending.OVER_JOB_CAP for end in ends)
    if new == old or not (was_reached or any(new < min(old, end.nominal_usd) for end in ends)):
        return limits
    if config.search.max_job_usd:
        raise InputError(
            f"Changing search.max_job_usd to ${new:.4g} would make this run's scores incomparable, since "
            "some of its trials would have ended otherwise. Leave it, or start a new run."
        )
    return replace(limits, max_job_usd=old, cap_is_fixed=True)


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


def gives_more(new: Limits, old: Limits) -> bool:
    def most(limits: Limits) -> list[float]:
        ends = (limits.budget_usd, limits.max_proposals, limits.max_minutes)
        return [math.inf if end is None else end for end in ends]

    return any(now > before for now, before in zip(most(new), most(old), strict=True))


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


def record_config(runtime: Runtime) -> dict[str, Any]:
    data = dump_config(runtime.config)
    data["tasks"] = dict.fromkeys(_FIRST_RELEASE, False) | data["tasks"]
    text = json.dumps({**data, "folder": str(runtime.config.folder)})
    recorded: dict[str, Any] = json.loads(runtime.gateway.scrub(text.encode()))
    return recorded


def recorded_config(state: RunState, overrides: Sequence[str] = ()) -> Config:
    data = dict(state.config)
    folder = Path(data.pop("folder"))
    data["tasks"] = dict.fromkeys(_FIRST_RELEASE, True) | data["tasks"]
    return parse_config(data, folder, overrides)


def follow_project(recorded: dict[str, Any], run: Path) -> dict[str, Any]:
    """If the project's folder is gone, its paths move to where it lies now: around the run, or here."""
    old, tasks = Path(recorded["folder"]), Path(recorded["tasks"]["path"])
    if old.exists():
        return recorded
    sign = tasks.relative_to(old) if old in tasks.parents else FILE_NAME
    new = next((place for place in (*run.resolve().parents, Path.cwd()) if (place / sign).exists()), old)

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [moved(item) for item in value]
        is_inside = isinstance(value, str) and f"{value}/".startswith(f"{old}/")
        return f"{new}{value.removeprefix(str(old))}" if is_inside else value

    return {key: moved(value) for key, value in recorded.items()}


def config_to_resume(state: RunState, overrides: Sequence[str]) -> Config:
    """Secrets are not recorded, so they come from `--set` or from the configuration's file once more."""
    config = recorded_config(state, overrides)
    masked = [key for key, value in flat_settings(dump_config(config)) if MASK in str(value)]
    if not masked:
        return config
    on_file = (
        dict(flat_settings(dump_config(load_config(config.folder))))
        if (config.folder / FILE_NAME).is_file()
        else {}
    )
    if missing := [key for key in masked if key not in on_file]:
        key = ".".join(missing[0])
        raise InputError(
            f"{key} is a secret, which the run does not record. Give it again with --set {key}=..."
        )
    restored = [f"{'.'.join(map(json.dumps, key))}={json.dumps(on_file[key])}" for key in masked]
    return recorded_config(state, [*overrides, *restored])


def require_comparable(state: RunState, config: Config) -> None:
    has_scores = bool(state.search.measurements)
    old, new = (dict(flat_settings(_effective(each))) for each in (recorded_config(state), config))
    allowed = _MAY_CHANGE + (() if has_scores else _MAY_CHANGE_BEFORE_ANY_SCORE)
    for parts in sorted(old.keys() | new.keys()):
        if old.get(parts) == new.get(parts) or MASK in str(old.get(parts)):
            continue
        key = ".".join(parts)
        fixes_costs = (
            has_scores and state.plan.objective == "cost" and fnmatchcase(key, "models.agent*.price*")
        )
        if (
            fixes_costs
            or parts[:2] == ("search", "require")
            or not any(fnmatchcase(key, pattern) for pattern in allowed)
        ):
            raise InputError(
                f"Changing {key} would make this run's scores incomparable. Leave it, or start a new run."
            )
    if has_scores and _data_digest(config) != state.plan.data_digest:
        raise InputError(
            "The files of agent.data changed since the run began. Restore them, or start a new run."
        )


async def require_same_tasks(state: RunState, runtime: Runtime) -> None:
    ids = {*state.plan.tasks, *state.plan.held_out}
    if (
        not ids <= runtime.tasks.keys()
        or tasks_digest(runtime.tasks[task] for task in ids) != state.plan.tasks_digest
    ):
        raise InputError(
            f"The tasks at {runtime.config.tasks.path} changed since the run began, which would make its "
            "scores incomparable. Restore them, name the old ones with --set tasks.path=..., or start a new "
            "run."
        )
    # Its warnings are on record, and what it now says of groups need not hold of an older run's split.
    prepared = await runtime.task_set.benchmark.prepare(
        [runtime.tasks[id] for id in sorted(ids)], runtime.sandbox
    )
    if left_out := prepared.left_out:
        raise InputError(
            f"This machine cannot grade all of the run's tasks. {describe_left_out(left_out)[0]}"
        )


def _effective(config: Config) -> dict[str, Any]:
    """With the grader's model spelt out, since it may follow the judge's."""
    data = config.model_dump(mode="json", exclude={"folder"})
    grader = config.models.of("grader") if config.tasks.grader == "model" else None
    user = config.models.of("user") if config.tasks.columns.user else None
    for role, model in (("grader", grader or config.models.grader), ("user", user)):
        data["models"][role] = model and model.model_dump(mode="json")
    return data


def flat_settings(
    table: Mapping[str, Any], prefix: Iterable[str] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flat_settings(value, (*prefix, key))
        elif value is not None:
            yield (*prefix, key), value


def _data_digest(config: Config) -> str:
    agent = agent_of(config)
    return digest(*(agent.path / name for name in agent.data))
