"""Handing one answer to the grader that the configuration names."""

import re
from contextlib import suppress
from typing import Any

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError, TooLargeError
from siftloop.core.excerpt import shorten
from siftloop.core.sandbox import Files
from siftloop.core.tasks import Activity, Attempt, Grade, Task
from siftloop.tasks.table import matching
from siftloop.tasks.table.expected import RUNNING, accepted_by, answers_with_a_list
from siftloop.tasks.table.model_grader import grade_by_model

_MOST_FILES, _MOST_FILE_CHARACTERS, _MOST_CALLS, _MOST_RESULT_CHARACTERS = 20, 5000, 100, 2000
_LONGEST_LABEL = 200
ASKS_FOR_COST = re.compile(r"(?i)\b(usd|dollars?|cents?|costs?|seconds|latency|slow\w*|fast\w*|cheap\w*)\b")


async def grade_answer(task: Task, answer: str, attempt: Attempt, config: TasksConfig) -> Grade:
    if config.grader in RUNNING:
        from siftloop.tasks.table.command_grader import grade_by_program

        given = given_to_program(task, answer.strip(), await attempt.activity())
        given |= {"messages": attempt.messages} if attempt.messages else {}
        return await grade_by_program(task, given, await _workspace(attempt), attempt.sandbox, config)
    if config.grader == "model":
        return await _by_model(task, answer.strip(), attempt, config)
    return await _by_comparing(task, answer, attempt, config)


def given_to_program(task: Task, answer: str, activity: Activity) -> dict[str, Any]:
    return {"input": task.instruction, "expected": task.expected, "answer": answer, **activity._asdict()}


async def _by_comparing(task: Task, answer: str, attempt: Attempt, config: TasksConfig) -> Grade:
    if "accepted" in task.data and attempt.by_user and answers_with_a_list(answer):
        raise InputError(
            f"Task {task.id} expects a list, and the agent answers with one. That is ambiguous, since a list "
            'means any of its entries. If the whole list is the answer, set tasks.grader = "json", or '
            "tasks.literal = true to compare it as text."
        )
    given = matching.tidy(answer)[:_LONGEST_LABEL]
    if config.grader == "contains" and "labels" in task.data:
        named = matching.labels_in(answer, task.data["labels"])
        if len(named) > 1:
            return Grade({task.id: 0.0}, f"The answer names {len(named)} labels, and must settle on one.")
        given, is_right = named[0] if named else given, named == [matching.tidy(accepted_by(task)[0])]
    else:
        results = [
            await matching.matches(config.grader, answer, e, config.tolerance) for e in accepted_by(task)
        ]
        is_right = any(results)
    if is_right:
        return Grade({task.id: 1.0}, label=task.label)
    if config.grader == "number":
        given = matching.number_label(answer)
    feedback = f"The answer does not match the expected one ({config.grader} grader)."
    return Grade({task.id: 0.0}, feedback, label=given if task.label and given != task.label else None)


async def _by_model(task: Task, answer: str, attempt: Attempt, config: TasksConfig) -> Grade:
    rubric, activity = config.rubric or "", await attempt.activity()
    calls = [
        {
            name: shorten(part, _MOST_RESULT_CHARACTERS) if isinstance(part, str) else part
            for name, part in call.items()
        }
        for call in activity.calls[:_MOST_CALLS]
    ]
    material: dict[str, Any] = {"task": task.instruction, "reference": task.expected, "calls": calls}
    if ASKS_FOR_COST.search(rubric):  # Otherwise they would only sway the score, and make each request new.
        material["cost"] = {"usd": round(activity.usd, 6), "seconds": round(activity.seconds, 1)}
    if attempt.messages:
        texts = sorted(
            (name, f.data) for name, f in (await _workspace(attempt)).items() if b"\0" not in f.data
        )
        material["scenario"], material["dialogue"] = task.data["scenario"], attempt.messages
        material["workspace"] = {
            name: shorten(data.decode(errors="replace"), _MOST_FILE_CHARACTERS)
            for name, data in texts[:_MOST_FILES]
        }
    judgement = await grade_by_model(rubric, material, answer, attempt.ask)
    metrics = {task.id: judgement.metrics} if judgement.metrics else {}
    return Grade({task.id: judgement.score}, judgement.reason, metrics=metrics)


async def _workspace(attempt: Attempt) -> Files:
    """Past the size limit the grader gets none of it, and can still judge the answer."""
    with suppress(TooLargeError):
        return await attempt.box.get(attempt.box.workdir)
    return {}
