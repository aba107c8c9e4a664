"""Grading by the user's command, in a box of its own."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError
from siftloop.core.files import read_file
from siftloop.core.sandbox import BoxSpec, File, Sandbox
from siftloop.core.tasks import Grade, Task
from siftloop.sandbox.process import complaint
from siftloop.tasks.table.answers import as_text, final_object, metrics_in

TIMEOUT_S = 600
_GIVEN = "/tmp/graded"


def find_files(config: TasksConfig, folder: Path) -> tuple[list[str], dict[str, Path]]:
    """The command as its box spells it, and the user's files that it needs, by their names in there."""
    folder = folder.resolve()
    files = {}
    for path in config.files:
        if not path.exists():
            raise InputError(f"tasks.files: there is nothing at {path}. Correct the path or remove it.")
        if folder.is_relative_to(path):
            raise InputError(f"tasks.files: {path} holds the whole project. Name only what the grader needs.")
        files[path.relative_to(folder).as_posix() if path.is_relative_to(folder) else path.name] = path
    command = []
    for word in config.command or ():
        path = Path(os.path.normpath(folder / word))
        if path.is_relative_to(folder) and os.path.isfile(path):  # noqa: PTH113  Path's raises on a long word.
            files[name := path.relative_to(folder).as_posix()] = path
            word = f"./{name}"
        command.append(word)
    return command, files


async def grade_by_command(task: Task, answer: str, sandbox: Sandbox, metric: str | None) -> Grade:
    given = {"input": task.instruction, "expected": task.expected, "answer": answer}
    async with sandbox.open(BoxSpec()) as box:
        for name, path in task.assets.items():
            if path.is_dir():
                await box.put(f"{box.workdir}/{name}", path)
            else:
                await box.put(box.workdir, {name: read_file(path)})
        await box.put(_GIVEN, {name: File((text or "").encode()) for name, text in given.items()})
        command: Sequence[str] = task.data["command"]
        for name in given:
            command = [word.replace(f"{{{name}_file}}", box.path(f"{_GIVEN}/{name}")) for word in command]
        stdin = json.dumps({"id": task.id, **given, "row": task.data["row"]}).encode()
        done = await box.exec(command, stdin=stdin, timeout_s=TIMEOUT_S)
    if not done.ok:
        raise GradingError(
            f"tasks.command failed: {complaint(done)}. It must print a score and exit with 0, also for "
            "a wrong answer. List any further file that it needs in tasks.files."
        )
    output = done.stdout.decode(errors="replace")
    score, feedback, metrics = _read_score(output, metric or "score")
    private = {"grader": output + done.stderr.decode(errors="replace")}
    return Grade({task.id: score}, feedback, private=private, metrics={task.id: metrics} if metrics else {})


def _read_score(output: str, metric: str) -> tuple[float, str, dict[str, float]]:
    """From the end of the output alone: what comes earlier may be the agent's text, repeated."""
    last_line = output.strip().rpartition("\n")[2]
    result = final_object(output) or {metric: last_line}
    with suppress(LookupError, TypeError, ValueError, OverflowError):
        if math.isfinite(score := float(result[metric])):
            return score, as_text(result.get("feedback") or ""), metrics_in(result, but="score")
    raise GradingError(
        f"tasks.command gave no score: its last line is {last_line[:200]!r}. "
        f"End with a finite number, or a JSON object that has one as {json.dumps(metric)}."
    )
