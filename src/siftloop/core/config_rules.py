"""Rules that span keys, so that no key is accepted and then ignored."""

import os
import re
from contextlib import suppress

from siftloop.core.config import AgentConfig, Config, Section, TasksConfig
from siftloop.core.errors import InputError

GRADER_KEYS = {"tolerance": "number", "command": "command", "function": "python", "rubric": "model"}
"""The one grader that reads each key."""
_ENTRY = re.compile(r"[\w.-]+(?<!\.py):\w+(\.\w+)*")


def check_rules(config: Config) -> None:
    search, sandbox = config.search, config.sandbox
    _only_if(search, "search.tolerance", search.objective == "cost", 'search.objective = "cost"')
    _only_if(search, "search.address", search.executor != "local", 'search.executor = "ray"')
    _only_if(
        sandbox, "sandbox.image", sandbox.kind not in ("bubblewrap", "none"), "a container as sandbox.kind"
    )
    if config.agent:
        _check_agent(config.agent)
    if config.improver.cli and (config.improver.command or config.improver.self):
        raise InputError("improver.cli cannot go with improver.command or improver.self. Keep one of them.")
    _check_tasks(tasks := config.tasks)
    maybe_asked = tasks.grader == "model" or tasks.benchmark is not None or tasks.path.is_dir()
    maybe_asked |= bool(tasks.columns.user) or _may_hold_assertions(tasks)
    _only_if(config.models, "models.user", bool(tasks.columns.user or tasks.benchmark), "tasks.columns.user")
    _only_if(config.models, "models.grader", maybe_asked, 'tasks.grader = "model"')
    for role, model in config.models:
        if model:
            azure = model.api in (None, "azure")
            _only_if(model, f"models.{role}.api_version", azure, f'models.{role}.api = "azure"')


def _check_agent(agent: AgentConfig) -> None:
    given = [f"agent.{key}" for key in ("command", "entry", "cli") if getattr(agent, key)]
    if not given:
        raise InputError(
            'agent.command is missing. Add it as a list such as ["python3", "{agent}/main.py"], or name a '
            "function in agent.entry or a coding agent in agent.cli."
        )
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each say how the agent starts. Keep one of them.")
    if agent.entry and not _ENTRY.fullmatch(agent.entry):
        raise InputError(
            'agent.entry must be written as "module:function", such as "support.agent:answer" for the '
            "function answer in support/agent.py or src/support/agent.py."
        )
    _only_if(agent, "agent.setup", not agent.cli, "agent.command or agent.entry")
    for pin in agent.pins:
        if not re.match(r"[\w.-]+ *(==|@) *\S", pin):
            raise InputError(f'agent.pins: {pin!r} names no exact version. Write it like "httpx==0.28.1".')
    for pattern in agent.overlay:
        if not pattern.strip("!/ ") or re.search(r"^(\.|~)/|\.\./|\\|^#", pattern):
            raise InputError(
                f"agent.overlay: {pattern!r} matches nothing. Write patterns as in .gitignore, starting at "
                'agent.path, such as "AGENTS.md" or ".claude/**".'
            )


def _check_tasks(tasks: TasksConfig) -> None:
    for name, grader in GRADER_KEYS.items():
        _only_if(tasks, f"tasks.{name}", tasks.grader == grader, f'tasks.grader = "{grader}"')
    has_program = tasks.grader in ("command", "python") or _may_hold_assertions(tasks)
    _only_if(tasks, "tasks.files", has_program, 'tasks.grader = "command" or "python"')
    if tasks.grader == "command" and not tasks.command:
        raise InputError('tasks.grader = "command" needs tasks.command, such as ["python3", "grade.py"].')
    if tasks.grader == "python" and not tasks.function:
        raise InputError('tasks.grader = "python" needs tasks.function, such as "evals.grade:score".')
    _only_if(tasks, "tasks.max_turns", bool(tasks.columns.user), "tasks.columns.user")
    if tasks.grader == "model" and not (tasks.rubric or "").strip():
        raise InputError('tasks.grader = "model" needs tasks.rubric: say what a good answer is.')
    if tasks.holdout == "rest" and tasks.only is None:
        raise InputError(
            'tasks.holdout = "rest" holds out what tasks.only leaves. Set that, or give a share.'
        )
    if tasks.only == []:
        raise InputError("tasks.only is empty, so it selects no task. Remove it to use every task.")


def _may_hold_assertions(tasks: TasksConfig) -> bool:
    """As promptfoo's tests do, which bring their own graders. Of tasks that have moved, nobody can say."""
    with suppress(OSError), tasks.path.open("rb") as file:
        return bool(re.search(rb"""__expected|\b(assert|tests)["']?:""", file.read(2**16)))
    return not os.path.lexists(tasks.path)


def _only_if(section: Section, key: str, used: bool, condition: str) -> None:
    if not used and key.rpartition(".")[2] in section.model_fields_set:
        raise InputError(f"{key} has no effect without {condition}. Set that, or remove {key}.")
