"""Grading by the user's own program, in a box of its own."""

import json
import math
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError
from siftloop.core.files import read_file
from siftloop.core.sandbox import Box, BoxSpec, File, Files, Sandbox
from siftloop.core.tasks import SHARED, Grade, Task
from siftloop.environments import python
from siftloop.environments.installer import SetupError
from siftloop.sandbox.process import complaint
from siftloop.tasks.table.answers import as_text, final_object, metrics_in
from siftloop.tasks.table.row_files import WORKSPACE

TIMEOUT_S = 600
_GIVEN = "/tmp/graded"


class GraderProgram(NamedTuple):
    command: list[str]
    """As its box spells it."""
    assets: dict[str, Path]
    """The user's files that it needs, by their names in there."""
    requirements: Sequence[str] = ()

    def mentions(self, word: str) -> bool:
        """In its command or in one of its files."""
        files = (read_file(path).data for path in self.assets.values() if path.is_file())
        return any(word in part for part in self.command) or any(word.encode() in data for data in files)


def listed_files(config: TasksConfig, folder: Path) -> dict[str, Path]:
    folder, files = folder.resolve(), {}
    for path in config.files:
        if not path.exists():
            raise InputError(f"tasks.files: there is nothing at {path}. Correct the path or remove it.")
        if folder.is_relative_to(path):
            raise InputError(f"tasks.files: {path} holds the whole project. Name only what the grader needs.")
        files[path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name] = path
    return files


def find_command(words: Sequence[str], folder: Path) -> GraderProgram:
    folder, command, files = folder.resolve(), [], {}
    for word in words:
        path = Path(os.path.normpath(folder / word))
        if path.is_relative_to(folder) and os.path.isfile(path):  # noqa: PTH113  Path's raises on a long word.
            files[name := path.relative_to(folder).as_posix()] = path
            word = f"./{name}"
        command.append(word)
    return GraderProgram(command, files)


@asynccontextmanager
async def grader_box(task: Task, sandbox: Sandbox) -> AsyncIterator[tuple[Box, str]]:
    """A fresh box with the user's copy of the grader's files, and the Python that has its packages."""
    try:
        mounts, interpreter = await python.for_grader(sandbox, task.data.get("requirements", ()))
    except SetupError as error:
        raise InputError(f"The grader's packages cannot be installed. {error}") from None
    async with sandbox.open(BoxSpec(mounts)) as box:
        files = {}
        for name, path in task.assets.items():
            if path.is_dir():
                await box.put(f"{box.workdir}/{name}", path)
            elif not (name := name.removeprefix(SHARED)).startswith(WORKSPACE):
                files[name] = read_file(path)
        await box.put(box.workdir, files)
        yield box, box.path(interpreter)


async def grade_by_program(
    task: Task, given: Mapping[str, Any], workspace: Files, sandbox: Sandbox, config: TasksConfig
) -> Grade:
    async with grader_box(task, sandbox) as (box, interpreter):
        texts = {name: File((given[name] or "").encode()) for name in ("input", "expected", "answer")}
        await box.put(_GIVEN, texts)
        await box.clear(f"{_GIVEN}/workspace")
        await box.put(f"{_GIVEN}/workspace", workspace)
        command: list[str] = task.data["command"]
        if config.function:
            command = [interpreter, *command[1:]]
        for name in texts:
            command = [word.replace(f"{{{name}_file}}", box.path(f"{_GIVEN}/{name}")) for word in command]
        facts = {
            "id": task.id,
            **given,
            "row": task.data["row"],
            "workspace": box.path(f"{_GIVEN}/workspace"),
        }
        done = await box.exec(command, stdin=json.dumps(facts).encode(), timeout_s=TIMEOUT_S)
    key = "tasks.function" if config.function else "tasks.command"
    if not done.ok:
        duty = "return a score" if config.function else "print a score and exit with 0"
        raise GradingError(
            f"{key} failed: {complaint(done)}. It must {duty}, also for a wrong answer. List any further "
            "file that it needs in tasks.files."
        )
    output = done.stdout.decode(errors="replace")
    score, result = _read_score(output, config.metric or "score", key)
    feedback = as_text(result.get("feedback") or "")
    private = {"grader": output + done.stderr.decode(errors="replace")}
    metrics = metrics_in(result, but="score")
    return Grade({task.id: score}, feedback, private=private, metrics={task.id: metrics} if metrics else {})


def _read_score(output: str, metric: str, key: str) -> tuple[float, dict[str, Any]]:
    """From the end of the output alone: what comes earlier may be the agent's text, repeated."""
    last_line = output.strip().rpartition("\n")[2]
    result = final_object(output) or {metric: last_line}
    numbers = metrics_in(result, but="")
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        if math.isfinite(score := float((numbers | result)[metric])):
            return score, result
    choice = f" Or name one of {', '.join(numbers)} as tasks.metric." if numbers else ""
    raise GradingError(
        f"{key} gave no score: its result is {last_line[:200]!r}. "
        f"End with a finite number, or an object that has one as {json.dumps(metric)}.{choice}"
    )
