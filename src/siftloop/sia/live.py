"""A live loop: an ordinary search whose run folder is also SIA's."""

import json
from collections.abc import Iterator
from typing import Any

from siftloop.api.planning import recorded_config
from siftloop.api.rig import as_config
from siftloop.api.search import Watch, resume, run
from siftloop.api.status import Run
from siftloop.benchmarks.catalog import load_tasks
from siftloop.benchmarks.split import tasks_digest
from siftloop.core.config import Config
from siftloop.core.config_file import dump_config, parse_config
from siftloop.core.errors import InputError
from siftloop.sia.output import holds_a_live_run, set_replay_aside
from siftloop.sia.project import Project
from siftloop.store.folder import RunFolder

GENERATIONS = 3
TRIES_PER_GENERATION = 3
"""An answer that changes nothing, or does not start, is no generation, and is asked for again."""


def run_live(project: Project, watch: Watch | None = None) -> Run:
    """Starts the loop, or goes on with the one that the run's folder holds."""
    config = _config(project)
    if holds_a_live_run(project):
        return resume(project.run_folder, overrides=_changes(project, config), watch=watch)
    with set_replay_aside(project):
        return run(config, project.run_folder, watch=watch)


def _config(project: Project) -> Config:
    config = as_config(project.config)
    data = dump_config(config)
    search, generations = data["search"], project.settings.max_generations
    if config.search.strategy == "chain":
        chain = search.setdefault("chain", {})
        stated = chain.get("generations")
        generations = chain["generations"] = generations or (GENERATIONS if stated is None else stated)
        if type(generations) is int and generations > 0:
            search.setdefault("max_proposals", TRIES_PER_GENERATION * generations)
    else:
        search.setdefault("max_proposals", (generations or GENERATIONS) - 1)
    if not (config.models.of("improver") or config.improver.command or config.improver.self):
        search["max_proposals"] = 0
    return parse_config(data, config.folder)


def _changes(project: Project, config: Config) -> list[str]:
    """What this command asks for that the run does not have yet. `resume` refuses what would spoil it."""
    state = RunFolder(project.run_folder).state()
    before = recorded_config(state)
    task_set = load_tasks(config.tasks, config.folder)
    same_task = tasks_digest([*task_set.tasks, *(task_set.others or ())]) == state.plan.tasks_digest
    assert config.agent and before.agent
    if not same_task or config.agent.path.name != before.agent.path.name:
        raise InputError(
            f"{project.run_folder} holds a run of another task, or of this one before it was changed. "
            "Choose another --run_id."
        )
    old, new = dict(_leaves(dump_config(before))), dict(_leaves(dump_config(config)))
    return [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in new.items()
        if old.get(key) != value
    ]


def _leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{json.dumps(key)}.")
        elif value is not None:
            yield prefix + json.dumps(key), value
