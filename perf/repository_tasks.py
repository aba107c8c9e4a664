"""Mine a repository's history for tasks, then grade their fixes and an agent that does nothing.

python perf/repository_tasks.py REPO "python -m pytest -q {tests}" --tasks 12
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from siftloop.core.config import SandboxConfig, TasksConfig
from siftloop.core.sandbox import Exit
from siftloop.core.tasks import Attempt
from siftloop.sandbox.choose import open_sandbox
from siftloop.tasks.catalog import load_tasks
from siftloop.tasks.repository.from_git import tasks_from_git


async def score(benchmark, task, sandbox, solved):
    setting = await benchmark.pose(task)
    async with sandbox.open(setting.box) as box:
        await box.put(box.workdir, setting.files)
        await setting.furnish(box)
        done = await benchmark.solve(task, box) if solved else Exit(0)
        return (await benchmark.grade(task, Attempt(box, done, sandbox, ask=None))).items[task.id]


async def main(repo, command, count, folder):
    async with open_sandbox(SandboxConfig()) as sandbox:
        out = folder / "tasks.csv"
        harvest = await tasks_from_git(
            repo, command, sandbox, out, limit=count, progress=lambda line: print(line, file=sys.stderr)
        )
        print(f"kept {len(harvest.kept)} of {len(harvest.kept) + len(harvest.dropped)} commits tried")
        loaded = load_tasks(TasksConfig(path=out), folder)
        await loaded.benchmark.prepare(loaded.tasks, sandbox)
        for name, solved in (("fixes", True), ("idle agent", False)):
            scores = [await score(loaded.benchmark, task, sandbox, solved) for task in loaded.tasks]
            print(f"{name}: {sum(scores):g} of {len(scores)} pass")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repo", type=Path)
    parser.add_argument("command")
    parser.add_argument("--tasks", type=int, default=12)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(arguments.repo, arguments.command, arguments.tasks, Path(scratch)))
