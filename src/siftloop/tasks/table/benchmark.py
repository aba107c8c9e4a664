"""A table's rows as tasks."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError
from siftloop.core.objective import Objective
from siftloop.core.sandbox import Box, Exit, Sandbox
from siftloop.core.tasks import Attempt, Grade, Readiness, Setting, Task
from siftloop.tasks import row_tasks
from siftloop.tasks.related_rows import RelatedRows
from siftloop.tasks.rows import Row, column_key, read_rows
from siftloop.tasks.table import answers, matching

_SHOWN_CHARACTERS = 20_000


class TaskTable:
    config_keys = (
        *("grader", "columns", "answer", "tolerance", "rubric"),
        *("command", "files", "metric", "lower_is_better"),
    )
    prepares_together = True
    """`prepare` judges the table as a whole, so a cluster's node must not be given its rows one by one."""

    def __init__(self, config: TasksConfig) -> None:
        self.config = config
        self.config_folder = config.path.parent
        self.asks_model = config.grader == "model"
        self._related = RelatedRows(config.columns)
        self._compares = config.grader not in ("command", "model")
        self._steps = None if config.answer is None else answers.parse_path(config.answer)
        for key in ("metric", "lower_is_better"):
            if getattr(config, key) and config.grader != "command":
                raise InputError(f'tasks.{key} needs tasks.grader = "command": the others score 1 for right.')
        if column_key(config.columns.expected) in map(column_key, row_tasks.input_columns(config.columns)):
            raise InputError("tasks.columns: the expected answer is among the inputs. Name another column.")

    @staticmethod
    def recognises(path: Path) -> bool:
        return path.is_file()

    def load(self, path: Path) -> list[Task]:
        columns = self.config.columns
        required = row_tasks.required_columns(columns)
        if self._compares or "expected" in columns.model_fields_set:
            required.append(columns.expected)
        rows = read_rows(path, required, row_tasks.COLUMNS_ADVICE)
        if self.config.grader == "number":
            _check_points(rows, columns.expected)
        command: list[str] = []
        assets: dict[str, Path] = {}
        if self.config.grader == "command":
            from siftloop.tasks.table.command_grader import find_files

            command, assets = find_files(self.config, self.config_folder)
        tasks = [
            Task(
                id=(group := row_tasks.group_of(row, columns)),
                instruction=row_tasks.instruction_of(row, columns),
                expected=self._expected(row),
                group=group,
                data={"command": command, "row": row.named()} if command else {},
                assets=assets,
                related=tuple(keys),
                slice=row_tasks.slice_of(row, columns),
                input_is_json=row_tasks.input_is_json(row, columns),
            )
            for row, keys in zip(rows, self._related.keys(rows), strict=True)
        ]
        return row_tasks.with_ids(tasks, rows, columns)

    def _expected(self, row: Row) -> str | None:
        column = self.config.columns.expected
        if not self._compares:
            return row.text(column) or None
        expected = row.need(column)
        if problem := matching.problem_with(self.config.grader, expected):
            raise row.error(f"the expected answer {expected[:80]!r} {problem}")
        return expected

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        grader = self.config.grader
        if grader == "command" and tasks:
            return Readiness(warnings=self._related.notes + await self._try_command(tasks[0], sandbox))
        free = [t.id for t in tasks if self._compares and matching.accepts_nothing(grader, t.expected or "")]
        if free and len(free) == len(tasks):
            raise InputError(
                f"An empty answer passes every row. Mend the expected answers, such as {free[0]}'s."
            )
        warnings = self._related.notes + (_doubts(tasks) if grader == "exact" else [])
        if free:
            warnings.append(
                f"An empty answer passes {len(free)} of the rows, such as {', '.join(free[:10])}."
            )
        return Readiness(warnings=warnings)

    async def _try_command(self, task: Task, sandbox: Sandbox) -> list[str]:
        from siftloop.tasks.table.command_grader import grade_by_command

        scores = []
        for answer in dict.fromkeys(["", task.expected or ""]):
            try:
                scores.append(
                    (await grade_by_command(task, answer, sandbox, self.config.metric)).items[task.id]
                )
            except GradingError as error:
                problem = error
        if not scores:
            raise InputError(f"On a first try with task {task.id}, {problem}")
        objective = Objective(lower_is_better=self.config.lower_is_better)
        if len(scores) < 2 or objective.prefers(scores[1], scores[0]):
            return []
        return [
            f"On task {task.id} the expected answer scores {scores[1]:g}, no better than an empty one "
            f"({scores[0]:g}). `siftloop check` tries the grader on more rows."
        ]

    async def pose(self, task: Task) -> Setting:
        return Setting()

    async def solve(self, task: Task, box: Box) -> Exit:
        if task.expected is None or self.config.grader == "regex":
            raise GradingError(f"Task {task.id} has no reference answer to hand in.")
        if self._steps is None:
            return Exit(0, task.expected.encode())
        value: Any = (
            json.loads(matching.tidy(task.expected)) if self.config.grader == "json" else task.expected
        )
        for step in reversed(self._steps):
            value = {step: value} if isinstance(step, str) else [value] * (abs(step) + 1)
        return Exit(0, json.dumps(value).encode())

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        answer = attempt.exit.stdout.decode("utf-8-sig", errors="replace")
        if self._steps is not None:
            try:
                answer = answers.as_text(answers.pick(answer, self._steps), self.config.grader == "json")
            except LookupError:
                missing = f"No line of the output is JSON with the field {self.config.answer}."
                if self.config.grader != "command":
                    return Grade({task.id: 0.0}, missing)
                # Only the command knows what no answer is worth on its scale.
                return replace(await self._score(task, "", attempt), feedback=missing)
        return replace(await self._score(task, answer, attempt), work={"answer": answer[-_SHOWN_CHARACTERS:]})

    async def _score(self, task: Task, answer: str, attempt: Attempt) -> Grade:
        config = self.config
        if config.grader == "command":
            from siftloop.tasks.table.command_grader import grade_by_command

            return await grade_by_command(task, answer.strip(), attempt.sandbox, config.metric)
        if config.grader == "model":
            from siftloop.tasks.table.model_grader import grade_by_model

            return await grade_by_model(task, answer.strip(), attempt.ask, config.rubric or "")
        if await matching.matches(config.grader, answer, task.expected or "", config.tolerance):
            return Grade({task.id: 1.0})
        return Grade({task.id: 0.0}, f"The answer does not match the expected one ({config.grader} grader).")


def _check_points(rows: list[Row], column: str) -> None:
    """Spreadsheets that save with semicolons write twelve thousand as 12.000."""
    pointed = [row for row in rows if row.delimiter == ";" and "." in row.text(column)]
    if pointed and all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", row.text(column)) for row in pointed):
        raise pointed[0].error(
            f"the point in {pointed[0].text(column)!r} may mark thousands. Remove such marks, or, "
            "if it is a decimal point, save the table with commas between its columns."
        )


def _doubts(tasks: Sequence[Task]) -> list[str]:
    """Labels that no agent can get all right."""
    by_input: dict[str, set[str]] = {}
    by_label: dict[str, set[str]] = {}
    for task in tasks:
        label = matching.tidy(task.expected or "")
        by_input.setdefault(task.instruction, set()).add(label)
        by_label.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), set()).add(label)
    doubts = []
    if count := sum(len(labels) > 1 for labels in by_input.values()):
        doubts.append(f"Rows with the same input expect different answers ({count} such inputs).")
    if count := sum(len(labels) > 1 for labels in by_label.values()):
        doubts.append(f"Expected answers differ only in case, width or a final period ({count} of them).")
    return doubts
