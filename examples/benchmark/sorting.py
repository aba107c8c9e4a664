"""A benchmark of your own: each line of a text file is a task, to sort its numbers in a file."""

from collections.abc import Sequence
from pathlib import Path

import siftloop as sl

FILE = "numbers.txt"


class Sorting:
    def __init__(self, config: sl.TasksConfig) -> None:
        self.config = config

    def load(self, path: Path) -> list[sl.Task]:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        return [
            sl.Task(id=f"line-{number}", instruction=f"Sort {FILE} by value.", data={"numbers": line.split()})
            for number, line in enumerate(lines, 1)
            if line.strip()
        ]

    async def prepare(self, tasks: Sequence[sl.Task], sandbox: sl.Sandbox) -> sl.Readiness:
        return sl.Readiness()

    async def pose(self, task: sl.Task) -> sl.Setting:
        return sl.Setting(files={FILE: sl.File("\n".join(task.data["numbers"]).encode())})

    async def solve(self, task: sl.Task, box: sl.Box) -> sl.Exit:
        return await box.exec(["sort", "-n", "-o", FILE, FILE], timeout_s=10)

    async def grade(self, task: sl.Task, attempt: sl.Attempt) -> sl.Grade:
        left = await attempt.box.get(attempt.box.workdir, lambda name: name == FILE)
        found = left[FILE].data.decode(errors="replace").split() if FILE in left else []
        right = found == sorted(task.data["numbers"], key=int)
        return sl.Grade({task.id: float(right)}, feedback=f"It left: {' '.join(found)[:200]}")
