"""A live loop: an ordinary search whose run folder is also SIA's."""

import json
from collections.abc import Iterator
from typing import Any

from siftloop.api.recorded import recorded_config
from siftloop.api.runtime import Watch, as_config
from siftloop.api.search import resume, run
from siftloop.api.status import Run
from siftloop.core.config import Config
from siftloop.core.config_file import dump_config, parse_config, parse_section
from siftloop.core.errors import InputError
from siftloop.sia.benchmark.target import reference_folder
from siftloop.sia.output import holds_a_live_run, set_replay_aside
from siftloop.sia.project import SiaProject
from siftloop.store.folder import RunFolder
from siftloop.strategies.chain import Chain
from siftloop.tasks.catalog import load_tasks
from siftloop.tasks.split import tasks_digest

GENERATIONS = 3
TRIES_PER_GENERATION = 3
"""An answer that changes nothing, or does not start, is no generation, and is asked for again."""


def run_live(project: SiaProject, watch: Watch | None = None) -> Run:
    """Starts the loop, or goes on with the one that the run's folder holds."""
    if holds_a_live_run(project):
        return resume(project.run_folder, overrides=_changes(project), watch=watch)
    config = _limited(as_config(project.config), project.settings.max_generations)
    with set_replay_aside(project):
        return run(config, project.run_folder, watch=watch)


def _limited(config: Config, generations: int | None) -> Config:
    data = dump_config(config)
    search = data["search"]
    if config.search.strategy == "chain":
        chain = search.setdefault("chain", {})
        generations = generations or parse_section(Chain.Settings, chain, "search.chain").generations
        chain["generations"] = generations or GENERATIONS
        search.setdefault("max_proposals", TRIES_PER_GENERATION * chain["generations"])
    elif generations or not (config.search.budget_usd or config.search.max_minutes):
        search.setdefault("max_proposals", (generations or GENERATIONS) - 1)
    if not (config.models.of("improver") or config.improver.command or config.improver.self):
        search["max_proposals"] = 0
    return parse_config(data, config.folder)


def _changes(project: SiaProject) -> list[str]:
    """What this command asks for that the run does not have yet. `resume` refuses what would spoil it."""
    state = RunFolder(project.run_folder).state()
    before, generations = recorded_config(state), project.settings.max_generations
    asked = _differences(before, project.config)
    if generations and before.search.max_proposals is not None:
        asked.insert(0, "search.max_proposals=")
    config = _limited(as_config(recorded_config(state, asked)), generations)
    task_set = load_tasks(config.tasks, config.folder)
    same_task = tasks_digest(task_set.everything) == state.plan.tasks_digest
    assert before.agent
    agent = project.config.agent.path if project.config.agent else reference_folder(project.task)
    if not same_task or agent.name != before.agent.path.name:
        raise InputError(
            f"{project.run_folder} holds a run of another task or agent, or of this one before it was "
            "changed. Choose another --run_id."
        )
    return _differences(before, config)


def _differences(old: Config, new: Config) -> list[str]:
    """As overrides. A key that `new` does not set is no difference."""
    had, has = dict(_leaves(dump_config(old))), dict(_leaves(dump_config(new)))
    return [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in has.items()
        if had.get(key) != value
    ]


def _leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{json.dumps(key)}.")
        elif value is not None:
            yield prefix + json.dumps(key), value
