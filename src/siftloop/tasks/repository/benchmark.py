"""A table of commits as a benchmark."""

from collections.abc import Sequence
from pathlib import Path

from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError
from siftloop.core.sandbox import Box, Exit, Files, Sandbox
from siftloop.core.tasks import Attempt, Grade, Readiness, Setting, Task
from siftloop.environments.store import toolchain_of
from siftloop.tasks.repository.case import Case
from siftloop.tasks.repository.fixes import revealing_files
from siftloop.tasks.repository.table import read_tasks
from siftloop.tasks.vetting import vet

MOST_OPEN_CASES = 32
"""Enough to last from a trial's pose to its grade. Each holds a listing of the whole repository."""


class Repository:
    config_keys = ("columns", "setup")

    def __init__(self, config: TasksConfig) -> None:
        if "expected" in config.columns.model_fields_set:
            raise InputError("tasks.columns.expected has no effect on repository tasks. Remove it.")
        self.config = config
        self._prepared: tuple[Sandbox, str] | None = None
        self._open: dict[str, Case] = {}

    def load(self, path: Path) -> list[Task]:
        return read_tasks(path, self.config.columns)

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        if not self._prepared or self._prepared[0] is not sandbox:
            self._prepared = sandbox, await toolchain_of(sandbox, ("python3", "node", "go"))
            self._open.clear()
        weak = []

        async def validate(task: Task) -> None:
            if (await (await self._case(task)).pass_rule(sandbox)).rests_on_exit_status:
                weak.append(task.id)

        left_out = await vet(tasks, validate)
        warning = (
            f"Only an exit status shows whether {len(weak)} of the tasks pass, and code that exits early can "
            "fake one. Have test_command write a JUnit report to {report}."
        )
        return Readiness(left_out, [warning] if weak else [])

    def reveals(self, tasks: Sequence[Task], files: Files, folder: Path) -> set[str]:
        return revealing_files(tasks, files, folder)

    async def pose(self, task: Task) -> Setting:
        case = await self._case(task)
        return Setting(box=case.dependencies.spec(), files=case.checkout, furnish=case.furnish)

    async def solve(self, task: Task, box: Box) -> Exit:
        if (fix := (await self._case(task)).fix) is None:
            raise GradingError(f"Task {task.id} has no fix_commit, so it has no reference solution.")
        await fix.apply(box)
        return Exit(0)

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        return await (await self._case(task)).grade(attempt.box, attempt.sandbox)

    async def _case(self, task: Task) -> Case:
        if self._prepared is None:
            raise GradingError("Repository tasks need `prepare` to be called first on each machine.")
        case = self._open.pop(task.id, None)
        if not (case and case.task == task and case.checkout.exists()):
            case = await Case.open(task, self.config.setup, *self._prepared)
        self._open[task.id] = case
        if len(self._open) > MOST_OPEN_CASES:
            del self._open[next(iter(self._open))]
        return await case.ready(self._prepared[0])
