"""A table's rows as tasks."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError
from siftloop.core.excerpt import shorten
from siftloop.core.labels import LABEL_METRICS
from siftloop.core.objective import Objective
from siftloop.core.sandbox import Box, Exit, Sandbox
from siftloop.core.tasks import Activity, Attempt, Grade, Readiness, Setting, Task
from siftloop.tasks import row_tasks
from siftloop.tasks.related_rows import RelatedRows
from siftloop.tasks.rows import MissingColumnError, Row, column_key, read_rows
from siftloop.tasks.table import answers, conversation, graders, matching, row_files
from siftloop.tasks.table.expected import COMPARING, LABELLING, RUNNING, accepted_by, expected_of, labelled

if TYPE_CHECKING:
    from siftloop.tasks.table.command_grader import GraderProgram

_SHOWN_CHARACTERS = 20_000


class TaskTable:
    config_keys = (
        *("grader", "columns", "answer", "tolerance", "rubric", "max_turns"),
        *("command", "function", "files", "metric", "lower_is_better"),
    )
    prepares_together = True
    """`prepare` judges the table as a whole, so a cluster's node must not be given its rows one by one."""

    def __init__(self, config: TasksConfig) -> None:
        _check_keys(config)
        self.config = config
        self.config_folder = config.path.parent
        self.asks_model = config.grader == "model"
        self.grades_time = self.asks_model and bool(graders.ASKS_FOR_COST.search(config.rubric or ""))
        self._related = RelatedRows(config.columns)
        self.asks_user = bool(config.columns.user)
        self._compares, self._runs_program = config.grader in COMPARING, config.grader in RUNNING
        self._steps = None if config.answer is None else answers.parse_path(config.answer)

    def load(self, path: Path) -> list[Task]:
        config, rows = self.config, self._read(path)
        if config.grader == "number":
            _check_points(rows, config.columns.expected)
        program = self._program() if self._runs_program else None
        files = row_files.files_of(rows, config.columns, guess=not config.literal)
        parts = zip(rows, self._related.keys(rows), files, strict=True)
        tasks = row_tasks.with_ids([self._task(*part, program) for part in parts], rows, config.columns)
        return labelled(tasks, config) if config.grader in LABELLING else tasks

    def _read(self, path: Path) -> list[Row]:
        columns = self.config.columns
        required = row_tasks.required_columns(columns)
        if not (self._compares or "expected" in columns.model_fields_set):
            return read_rows(path, required, row_tasks.COLUMNS_ADVICE)
        try:
            return read_rows(path, [*required, columns.expected], row_tasks.COLUMNS_ADVICE)
        except MissingColumnError as error:
            # As in a file for fine-tuning, each conversation may end with its own expected answer.
            if error.column != columns.expected or "expected" in columns.model_fields_set:
                raise
            rows = read_rows(path, required, row_tasks.COLUMNS_ADVICE)
            if not (rows and all(self._input(row)[1] for row in rows)):
                raise
            return rows

    def _program(self) -> "GraderProgram":
        from siftloop.tasks.table.command_grader import find_command, listed_files
        from siftloop.tasks.table.python_grader import find_function

        config, folder = self.config, self.config_folder
        found = (
            find_function(config.function, folder)
            if config.function
            else find_command(config.command or (), folder)
        )
        self.grades_time = found.mentions("seconds")
        return found._replace(assets=listed_files(config, folder) | found.assets)

    def _input(self, row: Row) -> tuple[str, str | None]:
        """What the agent gets, and the assistant's reply that was cut from the end of it."""
        columns = self.config.columns
        text, reply = row_tasks.instruction_of(row, columns), None
        messages = row.messages(columns.input) if isinstance(columns.input, str) else []
        if self.config.literal or not messages:
            messages = [{"role": "user", "content": text}] if columns.user else []
        elif len(messages) > 1 and messages[-1]["role"] == "assistant":
            messages, reply = messages[:-1], _text_of(messages[-1])
        return json.dumps(messages, ensure_ascii=False) if messages else text, reply

    def _task(
        self, row: Row, related: list[str], files: dict[str, Path], program: "GraderProgram | None"
    ) -> Task:
        columns, (instruction, reply) = self.config.columns, self._input(row)
        expected, accepted = expected_of(row, self.config, reply)
        data: dict[str, Any] = {"command": program.command, "row": row.named()} if program else {}
        optional = {
            "accepted": accepted,
            "requirements": program and list(program.requirements),
            "scenario": columns.user and row.need(columns.user),
        }
        return Task(
            id=(group := row_tasks.group_of(row, columns)),
            instruction=instruction,
            expected=expected,
            group=group,
            data=data | {key: value for key, value in optional.items() if value},
            assets=program.assets | files if program else files,
            related=tuple(related),
            slice=row_tasks.slice_of(row, columns),
            input_is_json=self.asks_user or row_tasks.input_is_json(row, columns),
        )

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        grader = self.config.grader
        if self._runs_program and tasks:
            return Readiness(warnings=self._related.notes + await self._try_program(tasks[0], sandbox))
        free = [
            task.id
            for task in (tasks if self._compares else ())
            if any(matching.accepts_nothing(grader, each) for each in accepted_by(task))
        ]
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

    async def _try_program(self, task: Task, sandbox: Sandbox) -> list[str]:
        from siftloop.tasks.table.command_grader import grade_by_program

        scores = []
        for answer in dict.fromkeys(["", task.expected or ""]):
            given = graders.given_to_program(task, answer, Activity())
            if self.asks_user:
                given["messages"] = [*json.loads(task.instruction), {"role": "assistant", "content": answer}]
            try:
                grade = await grade_by_program(
                    task, given, row_files.workspace_of(task), sandbox, self.config
                )
                scores.append(grade.items[task.id])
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
        interact = None
        if self.asks_user:
            opening, turns = json.loads(task.instruction), self.config.max_turns
            interact = partial(conversation.converse, opening, task.data["scenario"], turns, self._reply_in)
        return Setting(files=row_files.workspace_of(task), interact=interact)

    async def solve(self, task: Task, box: Box) -> Exit:
        if task.expected is None or self.config.grader == "regex":
            raise GradingError(f"Task {task.id} has no reference answer to hand in.")
        value: Any = accepted_by(task)[0]
        if self._steps is None:
            return Exit(0, value.encode())
        if self.config.grader == "json":
            value = json.loads(matching.tidy(value))
        for step in reversed(self._steps):
            value = {step: value} if isinstance(step, str) else [value] * (abs(step) + 1)
        return Exit(0, json.dumps(value).encode())

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        answer = self._answer_in(attempt.exit)
        if self.asks_user and not attempt.messages:  # The reference, or no agent at all.
            messages = [*json.loads(task.instruction), {"role": "assistant", "content": answer or ""}]
            attempt = replace(attempt, messages=messages)
        if answer is None:
            missing = f"No line of the output is JSON with the field {self.config.answer}."
            if not self._runs_program:
                return Grade({task.id: 0.0}, missing)
            # Only the program knows what no answer is worth on its scale.
            return replace(await graders.grade_answer(task, "", attempt, self.config), feedback=missing)
        work = {"answer": answer[-_SHOWN_CHARACTERS:]}
        if attempt.messages:
            work["dialogue"] = shorten(conversation.as_script(attempt.messages), _SHOWN_CHARACTERS)
        return replace(await graders.grade_answer(task, answer, attempt, self.config), work=work)

    def _answer_in(self, done: Exit) -> str | None:
        printed = done.stdout.decode("utf-8-sig", errors="replace")
        if self._steps is None:
            return printed
        try:
            return answers.as_text(answers.pick(printed, self._steps), self.config.grader == "json")
        except LookupError:
            return None

    def _reply_in(self, done: Exit) -> str:
        return (self._answer_in(done) or "").strip()


def _check_keys(config: TasksConfig) -> None:
    if config.metric in LABEL_METRICS and config.grader in LABELLING:
        unused = ["lower_is_better"]
    else:
        unused = [] if config.grader in RUNNING else ["metric", "lower_is_better"]
    if key := next((key for key in unused if getattr(config, key)), None):
        raise InputError(
            f'tasks.{key} needs tasks.grader = "command" or "python": the others score 1 for right. For '
            'labels under "exact" or "contains", tasks.metric may be "balanced_accuracy" or "macro_f1".'
        )
    inputs = set(map(column_key, row_tasks.input_columns(config.columns)))
    for name, what in ((config.columns.expected, "expected answer"), (config.columns.user, "scenario")):
        if name and column_key(name) in inputs:
            raise InputError(f"tasks.columns: the {what} is among the inputs. Name another column.")


def _text_of(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        return "".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in content)
    return answers.as_text(content)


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
