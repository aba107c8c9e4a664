"""A table's rows as tasks."""

from collections.abc import Sequence
from pathlib import Path

from siftloop.benchmarks.rows import read_rows
from siftloop.core.cache import digest
from siftloop.core.config import TasksConfig
from siftloop.core.sandbox import Box, Exit, Sandbox
from siftloop.core.tasks import Attempt, Grade, Readiness, Setting, Task


class Table:
    config_keys = ("grader", "columns")

    def __init__(self, config: TasksConfig) -> None:
        self.config = config

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_file()

    def load(self, path: Path) -> list[Task]:
        columns = self.config.columns
        assert isinstance(columns.input, str)
        return [
            Task(
                id=row.text("id") or digest(row.need(columns.input))[:8],
                instruction=row.need(columns.input),
                expected=row.need(columns.expected),
                group=digest(row.need(columns.input)),
            )
            for row in read_rows(path, [columns.input, columns.expected])
        ]

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        return Readiness()

    async def pose(self, task: Task) -> Setting:
        return Setting()

    async def solve(self, task: Task, box: Box) -> Exit:
        return Exit(0, (task.expected or "").encode())

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        answer = attempt.exit.stdout.decode(errors="replace").strip()
        return Grade({task.id: float(answer == (task.expected or "").strip())}, work={"answer": answer})
