"""Running a task's evaluator on a submission, in a box that the Target never entered."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from siftloop.core.sandbox import Box, BoxSpec, Exit, Files, Mount, Sandbox
from siftloop.core.tasks import Task
from siftloop.environments import python

RESULTS = "results.json"
TIMEOUT_S = 600
_TASK = "/task"
_GENERATION = "/generation"

_SORT_BY_AGE = "import json,os,sys; print(json.dumps(sorted(json.load(sys.stdin), key=os.path.getmtime)))"
_SET_AGES = "import json,os,sys; [os.utime(p, (n, 1e9 + n)) for n, p in enumerate(json.load(sys.stdin))]"


@dataclass(frozen=True, slots=True)
class EvaluatorRun:
    exit: Exit
    results: bytes | None

    @property
    def log(self) -> str:
        return (self.exit.stdout + self.exit.stderr).decode(errors="replace")

    @property
    def error_kind(self) -> str | None:
        """The class of the exception that ended it. The message may quote a label, and is left out."""
        found = re.findall(
            r"(?m)^  .*\n(?:\w+\.)*([A-Z][A-Za-z]*Error)\b", self.exit.stderr.decode(errors="replace")
        )
        return found[-1] if found else None


async def evaluate(
    task: Task, files: Files, sandbox: Sandbox, timeout_s: float, oldest_first: Sequence[str] = ()
) -> EvaluatorRun:
    packages, interpreter = await python.for_grader(sandbox, task.data["requirements"])
    mounts = (*(Mount(path, f"{_TASK}/data/{name}") for name, path in task.assets.items()), *packages)
    spec = BoxSpec(mounts, workdir=_TASK, writable=(_GENERATION,))
    async with sandbox.open(spec) as box:
        await box.put(_GENERATION, files)
        if oldest_first:
            await _python(box, _SET_AGES, [box.path(f"{_GENERATION}/{name}") for name in oldest_first])
        script = box.path(f"{_TASK}/data/public/evaluate.py")
        command = [box.path(interpreter), "-B", script, "--gen-dir", box.path(_GENERATION)]
        exit = await box.exec(command, timeout_s=timeout_s)
        written = await box.get(_GENERATION, lambda name: name == RESULTS)
    return EvaluatorRun(exit, written[RESULTS].data if RESULTS in written else None)


async def by_age(box: Box, files: Files) -> list[str]:
    """The files that an evaluator may choose among by taking the newest, oldest first."""
    kinds = {name: (PurePosixPath(name).parent, PurePosixPath(name).suffix) for name in files}
    counts = Counter(kinds.values())
    rivals = [name for name, kind in kinds.items() if counts[kind] > 1]
    if rivals:
        with suppress(ValueError, TypeError):
            ordered: list[str] = json.loads((await _python(box, _SORT_BY_AGE, rivals)).stdout)
            if sorted(ordered) == sorted(rivals):
                return ordered
    return rivals


async def _python(box: Box, code: str, names: list[str]) -> Exit:
    return await box.exec(["python3", "-I", "-S", "-c", code], stdin=json.dumps(names).encode(), timeout_s=60)
