"""Exercises in Polyglot's layout, and attempts at them."""

import json

from siftloop.core.sandbox import Exit
from siftloop.core.tasks import Attempt
from siftloop.tasks.polyglot.exercise import as_files


def write_exercise(root, id, *, stubs, tests, examples, others=None):
    language, name = id.split("/")
    declared = {"solution": list(stubs), "test": list(tests), "example": list(examples)}
    files = {
        ".docs/instructions.md": "Double a number.",
        ".meta/config.json": json.dumps({"files": declared}),
    }
    folder = root / language / "exercises/practice" / name
    for path, text in (files | stubs | tests | examples | (others or {})).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


async def attempt(benchmark, task, sandbox, texts=None, script=None):
    """Grade the given files, what a script leaves or, with neither, the reference."""
    setting = await benchmark.pose(task)
    async with sandbox.open(setting.box) as box:
        await box.put(box.workdir, setting.files | as_files(texts or {}))
        if script:
            done = await box.exec(["sh", "-ec", script], timeout_s=120)
            assert done.ok, done
        elif texts is None:
            await benchmark.solve(task, box)
        return await benchmark.grade(task, Attempt(box, Exit(0), sandbox, None))
