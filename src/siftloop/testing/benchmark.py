"""What every benchmark promises: tasks that can travel, and grades that tell right from wrong."""

import json
import math
import pickle
import shutil
from pathlib import Path
from typing import Any

import pytest
from msgspec import structs

from siftloop.core.config import Config
from siftloop.core.config_file import parse_config
from siftloop.core.errors import GradingError, InputError
from siftloop.core.sandbox import Exit, Sandbox
from siftloop.core.tasks import Ask, Attempt, Benchmark, Task
from siftloop.sandbox.choose import open_sandbox
from siftloop.tasks.catalog import load_tasks, make_benchmark, prepares_together

GRADED_TASKS = 3


class BenchmarkContract:
    """Needs `settings`, a `[tasks]` table with a small set. `sandbox_settings` and `ask` may be replaced."""

    @pytest.fixture
    def sandbox_settings(self) -> dict[str, Any]:
        return {}

    @pytest.fixture
    def ask(self) -> Ask:
        """Stands in for the grader's model."""

        async def refuse(system: str, user: str, schema: dict[str, Any] | None = None) -> str:
            pytest.fail("The benchmark asks a model. Replace the fixture `ask`.")

        return refuse

    @pytest.fixture
    def config(self, settings: dict[str, Any], sandbox_settings: dict[str, Any]) -> Config:
        return parse_config({"tasks": settings, "sandbox": sandbox_settings}, Path.cwd())

    def test_loading_twice_gives_the_same_tasks(self, config: Config) -> None:
        first, second = (load_tasks(config.tasks, config.folder).tasks for _ in range(2))
        assert first == second
        items = [item for task in first for item in task.items or [task.id]]
        assert len(set(items)) == len(items)

    def test_a_task_names_this_machines_files_only_as_assets(self, config: Config) -> None:
        for task in load_tasks(config.tasks, config.folder).tasks:
            assert pickle.loads(pickle.dumps(task)) == task
            assert str(config.tasks.path.parent) not in json.dumps(task.data)
            assert all(path.is_absolute() and path.exists() for path in task.assets.values())

    def test_an_empty_set_is_bad_input(self, config: Config, tmp_path: Path) -> None:
        kind = load_tasks(config.tasks, config.folder).kind
        (empty := tmp_path / "empty" / config.tasks.path.name).parent.mkdir()
        empty.mkdir() if config.tasks.path.is_dir() else empty.touch()
        with pytest.raises(InputError):
            load_tasks(config.tasks.model_copy(update={"path": empty, "benchmark": kind}), config.folder)

    @pytest.mark.asyncio
    async def test_another_machine_grades_the_solution_above_no_work(
        self, config: Config, ask: Ask, tmp_path: Path
    ) -> None:
        """As on a cluster: an object that has loaded nothing gets tasks whose assets have moved."""
        task_set = load_tasks(config.tasks, config.folder)
        benchmark = make_benchmark(task_set.kind, config.tasks, config.folder)
        chosen = task_set.tasks if prepares_together(benchmark) else task_set.tasks[:GRADED_TASKS]
        tasks = [_moved(task, tmp_path / "node" / str(number)) for number, task in enumerate(chosen)]
        needs_images = any(task.needs_image for task in tasks)
        async with open_sandbox(config.sandbox, needs_images=needs_images, folder=config.folder) as sandbox:
            assert not (await benchmark.prepare(tasks, sandbox)).left_out
            for task in tasks[:GRADED_TASKS]:
                idle = await _score(benchmark, task, sandbox, ask, is_solved=False)
                solved = await _score(benchmark, task, sandbox, ask, is_solved=True)
                if idle is not None and solved is not None:
                    assert config.objective.orient(solved) > config.objective.orient(idle), task.id


def _moved(task: Task, folder: Path) -> Task:
    assets = {
        name: folder / str(number) / path.name for number, (name, path) in enumerate(task.assets.items())
    }
    for name, path in task.assets.items():
        assets[name].parent.mkdir(parents=True)
        (shutil.copytree if path.is_dir() else shutil.copy)(path, assets[name])
    return structs.replace(task, assets=assets)


async def _score(
    benchmark: Benchmark, task: Task, sandbox: Sandbox, ask: Ask, is_solved: bool
) -> float | None:
    """None where the task has no solution, or where doing nothing is a failure with no score."""
    setting = await benchmark.pose(task)
    async with sandbox.open(setting.box) as box:
        await box.put(box.workdir, setting.files or {})
        if setting.furnish:
            await setting.furnish(box)
        try:
            exit = await benchmark.solve(task, box) if is_solved else Exit(0)
        except GradingError:
            return None
        grade = await benchmark.grade(task, Attempt(box, exit, sandbox, ask))
    if grade.failure and not is_solved:
        return None
    scores = [grade.items[item] for item in task.items or [task.id]]
    assert all(map(math.isfinite, scores))
    return sum(scores)
