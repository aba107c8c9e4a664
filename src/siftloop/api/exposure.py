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
from siftloop.tasks.file_text import MEDIA, MOST_BYTES, text_in
from siftloop.tasks.split import split_tasks
from siftloop.tasks.stored_tables import PARQUET, SPREADSHEETS

MOST_DATA_BYTES = 100_000_000
_TABLES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".db", ".sqlite", *PARQUET, *SPREADSHEETS}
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
    everything, held_out = [*task_set.tasks, *(task_set.others or ())], _held_out(task_set, config)
    finder = leaks.AnswerFinder(held_out)
    texts = {name: text_in(name, file.data) for name, file in files.items()} if finder else {}
    found = {name: tasks for name, text in texts.items() if (tasks := finder.tasks_in(text or ""))}
    unread = [name for name, text in texts.items() if text is None]
    in_data, unsearched = _search_data(agent, finder) if finder else ({}, [])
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
            f"agent.data: {_named(unsearched)} could not be searched in full for answers to held-out tasks. "
            "If there are any, remove them."
        )
    if not kept:
        raise InputError(f"The agent has no other file. {' '.join(warnings)}")
    exposed = leaks.given_away(found, found.keys() & kept.keys()) | leaks.given_away(in_data, in_data)
    return Exposure(kept, exposed, warnings)


def _held_out(task_set: TaskSet, config: TasksConfig) -> list[Task]:
    """Where nothing is held out, every task gives the score."""
    everything, ids = [*task_set.tasks, *(task_set.others or ())], set[str]()
    with suppress(InputError):
        ids = set(split_tasks(task_set.tasks, task_set.others, config).held_out)
    return [task for task in everything if task.id in ids or not ids]


def _search_data(agent: AgentConfig, finder: leaks.AnswerFinder) -> tuple[dict[str, set[str]], list[str]]:
    """The tasks that each file gives away, and the files that are past the limit or cannot be read.

    Tables come first, so that no corpus beside them uses up the limit, and then the smallest files.
    """
    paths: dict[Path, str] = {}
    for name in agent.data:
        top = agent.data_path(name)
        paths |= {
            p: (Path(name) / p.relative_to(top)).as_posix() for p in (top, *top.rglob("*")) if p.is_file()
        }
    found, unsearched, room = {}, [], MOST_DATA_BYTES
    for path in sorted(
        paths, key=lambda p: (_TABLES.isdisjoint(map(str.lower, p.suffixes)), p.stat().st_size)
    ):
        with suppress(OSError), path.open("rb") as file:
            if file.peek().startswith(MEDIA):
                continue
            data = file.read(min(room, MOST_BYTES))
            room -= len(data)
            text = text_in(paths[path], data) if data else ""
            if text is None or file.read(1):
                unsearched.append(paths[path])
            if text and (tasks := finder.tasks_in(text)):
                found[paths[path]] = tasks
    return found, unsearched


def _named(names: Sequence[str]) -> str:
    return listed(names, 8)
