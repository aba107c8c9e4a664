"""Keeping the answers to held-out tasks out of what the agent and the improver get."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from siftloop.core.config import AgentConfig, TasksConfig
from siftloop.core.errors import InputError
from siftloop.core.phrases import listed
from siftloop.core.sandbox import Files
from siftloop.core.tasks import Task
from siftloop.tasks import leaks
from siftloop.tasks.catalog import TaskSet
from siftloop.tasks.label_search import is_table, search_files
from siftloop.tasks.split import split_tasks

_ALLOW = "If the agent is meant to have that, set tasks.allow_exposed_labels = true."


class Exposure(NamedTuple):
    files: Files
    """The agent, less the files that give too much away."""
    tasks: set[str]
    """The held-out tasks that its remaining files give away, as examples in a prompt do."""
    warnings: list[str]


def without_answers(
    files: Files, agent: AgentConfig, task_set: TaskSet, config: TasksConfig, folder: Path
) -> Exposure:
    """`files` were read from `folder`."""
    if config.allow_exposed_labels:
        return Exposure(files, set(), [])
    everything, held_out = task_set.everything, _held_out(task_set, config)
    finder = leaks.AnswerFinder(held_out)
    source = search_files(finder, {name: file.data for name, file in files.items()})
    data = search_files(finder, _data_files(agent) if finder else {})
    found, in_data = source.tasks, data.tasks
    unread = [name for name in source.unsearched if is_table(name)]
    unsearched = [name for name in source.unsearched if name not in unread] + data.unsearched
    if refused := leaks.to_leave_out(in_data, len(held_out)):
        raise InputError(
            f"agent.data: {_named(refused)} pairs the inputs of held-out tasks with their answers, so no "
            f"score would mean anything. Remove those rows from it, or move it out. {_ALLOW}"
        )
    solutions = set(leaks.copies_in(files, everything))
    # An installed coding agent's files are its instructions alone.
    if not agent.cli and (reveals := getattr(task_set.benchmark, "reveals", None)):
        solutions |= set(reveals(everything, files, folder))
    left_out = sorted(solutions.union(leaks.to_leave_out(found, len(held_out))))
    kept = {name: file for name, file in files.items() if name not in {*left_out, *unread}}
    warnings = []
    if left_out:
        warnings.append(
            f"Left out of the agent, for holding answers to the tasks: {_named(left_out)}. {_ALLOW}"
        )
    if unread:
        warnings.append(
            f"Left out of the agent, as tables that cannot be checked for answers: {_named(unread)}. "
            "Install the `parquet` or `excel` extra, or list one that it needs under agent.data."
        )
    if unsearched:
        warnings.append(
            f"{_named(unsearched)} could not be searched in full for answers to held-out tasks. If there are "
            "any, remove them. Searching a PDF takes the `pdf` extra."
        )
    if not kept:
        raise InputError(f"The agent has no other file. {' '.join(warnings)}")
    exposed = leaks.given_away(found, found.keys() & kept.keys()) | leaks.given_away(in_data, in_data)
    return Exposure(kept, exposed, warnings)


def _held_out(task_set: TaskSet, config: TasksConfig) -> list[Task]:
    """Where nothing is held out, every task gives the score."""
    ids = set[str]()
    with suppress(InputError):
        ids = set(split_tasks(task_set.tasks, task_set.others, config).held_out)
    return [task for task in task_set.everything if task.id in ids or not ids]


def _data_files(agent: AgentConfig) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for name in agent.data:
        top = agent.data_path(name)
        paths = (path for path in (top, *sorted(top.rglob("*"))) if path.is_file())
        files |= {(Path(name) / path.relative_to(top)).as_posix(): path for path in paths}
    return files


def _named(names: Sequence[str]) -> str:
    return listed(names, 8)
