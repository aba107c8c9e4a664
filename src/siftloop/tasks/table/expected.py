"""What a row expects: one answer, any of several, or one of the table's labels."""

import re
from functools import cache

from msgspec.structs import replace

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.core.labels import LABEL_METRICS
from siftloop.core.tasks import Task
from siftloop.tasks.rows import Row, decoded
from siftloop.tasks.table import matching
from siftloop.tasks.table.answers import as_text

COMPARING = ("exact", "contains", "number", "regex", "json")
LABELLING = ("exact", "contains", "number")
RUNNING = ("command", "python")
"""The graders that compare with the expected answer, that may have labels, and that run a program."""
MOST_LABELS = 200
_ROWS_PER_LABEL = 3


def expected_of(row: Row, config: TasksConfig, reply: str | None) -> tuple[str | None, list[str]]:
    """As text, and the accepted answers if it is a list of them. `reply` ends the row's own conversation."""
    column, grader = config.columns.expected, config.grader
    text = row.text(column) or reply
    if grader not in COMPARING:
        return text or None, []
    text, value = text if text and text.strip() else row.need(column), row.value(column)
    # In a flat table, ["a"] is also a regular expression.
    is_pattern = grader == "regex" and bool(row.delimiter) and not re.match(r"\[\s*([\"']).+\1\s*,", text)
    is_list = isinstance(value, list) and grader != "json" and not (config.literal or is_pattern)
    accepted = [as_text(each) for each in value] if is_list else []
    if is_list and not (
        accepted and all(isinstance(each, str | int | float) and each != "" for each in value)
    ):
        raise row.error(
            f"the expected answer {text[:80]!r} is a list, but not one of accepted answers. If the whole "
            'list is the answer, set tasks.grader = "json".'
        )
    for each in accepted or [text]:
        if problem := matching.problem_with(grader, each):
            raise row.error(f"the expected answer {each[:80]!r} {problem}")
    return text, list(dict.fromkeys(accepted))


def accepted_by(task: Task) -> list[str]:
    return list(task.data.get("accepted") or [task.expected or ""])


def answers_with_a_list(answer: str) -> bool:
    whole = answer.strip()
    return any(isinstance(decoded(text), list) for text in (whole.rpartition("\n")[2], whole))


def labelled(tasks: list[Task], config: TasksConfig) -> list[Task]:
    """With each task's label, if the table's answers are few enough to be labels or the metric says so."""
    insists = config.metric in LABEL_METRICS
    if several := next((task for task in tasks if len(accepted_by(task)) > 1), None):
        if insists:
            raise InputError(f"tasks.metric needs one label for each row, and {several.id} accepts several.")
        return tasks
    spell = cache(matching.number_label if config.grader == "number" else matching.tidy)
    own = [spell(accepted_by(task)[0]) for task in tasks]
    labels = sorted(set(own))
    if not (insists or 1 < len(labels) <= min(MOST_LABELS, len(tasks) // _ROWS_PER_LABEL)):
        return tasks
    # Other numbers stand in an answer's working, where other labels do not.
    are_words = not any(label.lstrip("-")[:1].isdigit() for label in labels)
    data = {"labels": labels} if config.grader == "contains" and are_words and not config.literal else {}
    return [replace(task, label=label, data=task.data | data) for task, label in zip(tasks, own, strict=True)]
