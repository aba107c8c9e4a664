"""A promptfoo suite as a benchmark."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError
from siftloop.core.sandbox import Box, Exit, Sandbox
from siftloop.core.tasks import Attempt, Grade, Readiness, Setting, Task
from siftloop.tasks.promptfoo.assertions import Checker, problems
from siftloop.tasks.promptfoo.names import MODEL_GRADED, SUPPORTED
from siftloop.tasks.promptfoo.scripts import code_in, run_scripts
from siftloop.tasks.promptfoo.suite import Suite, kind_of, leaves
from siftloop.tasks.promptfoo.tasks import columns_for, read_tasks
from siftloop.tasks.related_rows import RelatedRows

_SHOWN_CHARACTERS = 20_000


class Promptfoo:
    config_keys = ("columns", "files", "metric")
    prepares_together = True

    def __init__(self, config: TasksConfig) -> None:
        if unused := sorted(config.columns.model_fields_set - {"input", "group", "slice"}):
            raise InputError(f"tasks.columns.{unused[0]} has no effect on promptfoo's tests. Remove it.")
        self.config, self.config_folder = config, config.path.parent
        self.asks_model = self.grades_time = False
        self.sources: list[Path] = []
        self._related: RelatedRows | None = None

    def load(self, path: Path) -> list[Task]:
        suite = Suite(path)
        tests = suite.tests()
        columns = columns_for(tests, self.config.columns)
        self._related = self._related or RelatedRows(columns)
        self.sources += suite.sources
        kinds = {kind_of(check) for test in tests for check in leaves(test)}
        self.asks_model |= not kinds.isdisjoint(MODEL_GRADED)
        self.grades_time |= "latency" in kinds
        return read_tasks(suite, tests, self.config, self.config_folder, self._related)

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        by_problem = defaultdict(list)
        for task in tasks:
            for problem in set(problems(task.data)):
                by_problem[problem].append(task.id)
        if by_problem:
            listed = "; ".join(f"{problem}, as in {ids[0]}" for problem, ids in sorted(by_problem.items()))
            raise InputError(
                f"{self.config.path}: {listed}. Change those tests, or choose the others with tasks.only. "
                f"The supported assertions are {', '.join(sorted(SUPPORTED))}, each also with `not-`."
            )
        tried = set[str]()
        for task in tasks:
            if new := set(code_in(task.data)) - tried:
                tried |= new
                try:
                    await run_scripts(task, "", sandbox)
                except GradingError as error:
                    raise InputError(f"On a first try with test {task.id}: {error}") from None
                if len(tried) >= 20:  # A template can give each test a script of its own.
                    break
        empty = {
            task.id: "It has no assertion, so any answer passes." for task in tasks if not task.data["assert"]
        }
        return Readiness(empty, self._related.notes if self._related else [])

    async def pose(self, task: Task) -> Setting:
        return Setting()

    async def solve(self, task: Task, box: Box) -> Exit:
        if task.expected is None:
            raise GradingError(f"Test {task.id} has no `equals` assertion, so it has no reference answer.")
        return Exit(0, task.expected.encode())

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        answer = attempt.exit.stdout.decode("utf-8-sig", errors="replace").strip()
        seen = await run_scripts(task, answer, attempt.sandbox)
        checker = Checker(task.instruction, await attempt.activity(), attempt.ask, iter(seen))
        result = await checker.all_of(task.data)
        sums: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
        for name, value, weight in result.metrics:
            sums[name][0] += value * weight
            sums[name][1] += weight
        metrics = {name: total / weight for name, (total, weight) in sums.items() if weight}
        metrics["pass"] = float(result.passed)
        if (chosen := self.config.metric or "score") != "score" and chosen not in metrics:
            raise InputError(
                f'tasks.metric: test {task.id} has no metric {chosen!r}. Use "pass", or one that all have.'
            )
        score, work = metrics.get(chosen, result.score), {"answer": answer[-_SHOWN_CHARACTERS:]}
        return Grade({task.id: score}, result.reason, work, metrics={task.id: metrics})
