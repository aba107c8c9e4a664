"""What a resume may change, so that its scores stay comparable with the earlier ones."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec.structs import replace

from siftloop.api.planning import data_digest, describe_left_out, make_limits, require_an_end
from siftloop.api.recorded import recorded_config
from siftloop.api.runtime import Runtime
from siftloop.core.config import LOADER_KEYS, Config, SearchConfig
from siftloop.core.config_file import flat_settings
from siftloop.core.endings import Ending
from siftloop.core.errors import InputError
from siftloop.core.events import Limits
from siftloop.core.jobs import Trial
from siftloop.core.state import RunState
from siftloop.gateway.secrets import MASK
from siftloop.tasks.split import tasks_digest

_MAY_CHANGE = (
    *("search.budget_usd", "search.max_*", "search.workers", "search.reuse"),
    *("search.executor", "search.address", "search.*.*"),
    *("models.improver*", "models.judge*", "models.strong_judge*", "improver.*", "agent.editable"),
    *("*.base_url", "*.api_key_env", "*.api_version", "*.headers*", "*.ca_file", "*.price*"),
    *("*.requests_per_minute", "services.*.token_env", "sandbox.kind", "sandbox.read_only"),
    # Their content is compared instead.
    *("tasks.path", "agent.path"),
)
_MAY_CHANGE_BEFORE_ANY_SCORE = ("models.*", "agent.*", "services.*", "sandbox.*", "tasks.timeout_s")


def money_at_first_score(state: RunState, config: Config) -> SearchConfig | None:
    """The agent's default output limits follow the budget, and must stay as they were for the old scores."""
    if not state.scored_config:
        return None
    then = state.scored_config.get("search", {})
    return config.search.model_copy(update={key: then.get(key) for key in ("budget_usd", "max_job_usd")})


def limits_to_resume(state: RunState, runtime: Runtime) -> Limits:
    limits = _keep_job_cap(state, runtime.config, make_limits(runtime))
    require_an_end(runtime, limits)
    if limits.budget_usd < (spent := max(state.used_usd, state.allowed_usd)) - 1e-9:
        raise InputError(f"The run has spent ${spent:.2f}. --budget is the new total: give at least that.")
    return limits


def _keep_job_cap(state: RunState, config: Config, limits: Limits) -> Limits:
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


def gives_more(new: Limits, old: Limits) -> bool:
    def most(limits: Limits) -> list[float]:
        ends = (limits.budget_usd, limits.max_proposals, limits.max_minutes)
        return [math.inf if end is None else end for end in ends]

    return any(now > before for now, before in zip(most(new), most(old), strict=True))


def require_comparable(state: RunState, config: Config) -> None:
    has_scores = bool(state.search.measurements)
    old, new = (flat_settings(_effective(each)) for each in (recorded_config(state), config))
    allowed = _MAY_CHANGE + (() if has_scores else _MAY_CHANGE_BEFORE_ANY_SCORE)
    fixed = ["search.require.*"]
    if has_scores and state.plan.objective == "cost":
        fixed.append("models.agent*.price*")
    for parts in sorted(old.keys() | new.keys()):
        if old.get(parts) == new.get(parts) or MASK in str(old.get(parts)):
            continue
        if _matches(key := ".".join(parts), fixed) or not _matches(key, allowed):
            raise InputError(
                f"Changing {key} would make this run's scores incomparable. Leave it, or start a new run."
            )
    if has_scores and data_digest(config) != state.plan.data_digest:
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


def _matches(key: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in patterns)


def _effective(config: Config) -> dict[str, Any]:
    """With the grader's model spelt out, since it may follow the judge's."""
    data = config.model_dump(mode="json", exclude=LOADER_KEYS)
    grader = config.models.of("grader") if config.tasks.grader == "model" else None
    user = config.models.of("user") if config.tasks.columns.user else None
    for role, model in (("grader", grader or config.models.grader), ("user", user)):
        data["models"][role] = model and model.model_dump(mode="json")
    return data
