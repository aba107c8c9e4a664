"""Setting tasks aside for the verdict, and telling whether a set has changed."""

import hashlib
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from siftloop.core.cache import digest
from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.core.labels import LABEL_METRICS
from siftloop.core.tasks import Task
from siftloop.tasks.groups import group_names

_HASHED = Task.__struct_fields__[: Task.__struct_fields__.index("related")]
"""Older runs hold a hash of these fields. The others only say how tasks are split and reported."""


class Split(NamedTuple):
    """Both lists are in seeded random order. A task whose items are split stands in both."""

    search: tuple[str, ...]
    held_out: tuple[str, ...]
    sealed_items: frozenset[str]
    """The held-out ones among the tasks' `items`."""
    warnings: tuple[str, ...] = ()
    groups: Mapping[str, str] = {}
    """By task, for those that share their group."""


def split_tasks(tasks: Sequence[Task], others: Sequence[Task] | None, config: TasksConfig) -> Split:
    everything = [*tasks, *(others or ())]
    names = group_names(everything)
    if others is None:
        split = _by_share(tasks, names, config)
    else:
        split = _against(tasks, others, names, config.split_seed)
    split = _without_outdated(split, {task.id: task.era for task in everything if task.era})
    used = dict.fromkeys(split.search + split.held_out)
    sizes = Counter(names[task] for task in used)
    return split._replace(groups={task: names[task] for task in used if sizes[names[task]] > 1})


def without_exposed(split: Split, exposed: Collection[str]) -> Split:
    """Less the held-out tasks whose answers the agent holds, and those that are related to one."""
    groups = {split.groups[task] for task in exposed if task in split.groups}
    held = tuple(t for t in split.held_out if t not in exposed and split.groups.get(t) not in groups)
    if not (count := len(split.held_out) - len(held)):
        return split
    warning = (
        f"The verdict leaves out {count} of {len(split.held_out)} held-out tasks, since the agent's own "
        "files hold their answers, or those of related tasks."
    )
    return split._replace(held_out=held, warnings=(*split.warnings, warning))


def _by_share(tasks: Sequence[Task], group_of: Mapping[str, str], config: TasksConfig) -> Split:
    seed = config.split_seed
    assert isinstance(config.holdout, float | int), "any other holdout comes with `others`"
    groups: dict[str, list[str]] = {}
    for task in tasks:
        if not task.items:
            groups.setdefault(group_of[task.id], []).append(task.id)
    ranks = _ranks_in_label(tasks, seed) if config.metric in LABEL_METRICS else _ages(tasks)
    held = _take(groups, config.holdout, seed, ranks)
    search = [name for names in groups.values() for name in names if name not in held]
    sealed: set[str] = set()
    for task in tasks:
        if task.items:
            search.append(task.id)
            if items := _take({item: [item] for item in task.items}, config.holdout, seed, {}):
                sealed |= items
                held.add(task.id)
    if config.holdout and not held:
        raise InputError(
            "There is only one distinct task, or one group of related ones, so none can be held out. Add "
            "more, or set tasks.holdout = 0."
        )
    return Split(shuffled(search, seed, "search"), shuffled(held, seed, "held out"), frozenset(sealed))


def tasks_digest(tasks: Iterable[Task]) -> str:
    """A hash of the tasks' content, whatever their order and wherever their files lie."""
    content = cache(_asset_digest)
    encoder = msgspec.json.Encoder(order="sorted", enc_hook=content)
    ordered = sorted(tasks, key=lambda task: task.id)
    return digest(*(encoder.encode({name: getattr(task, name) for name in _HASHED}) for task in ordered))


def _asset_digest(path: Path) -> str:
    # A task names its commits, and the repository may grow without changing it.
    return "git" if (path / "HEAD").is_file() and (path / "objects").is_dir() else digest(path)


def _against(tasks: Sequence[Task], others: Sequence[Task], group_of: Mapping[str, str], seed: int) -> Split:
    groups = {group_of[task.id] for task in tasks}
    items = {item for task in tasks for item in task.items}
    held = [task for task in others if group_of[task.id] not in groups and items.isdisjoint(task.items)]
    if not held:
        raise InputError(
            "tasks.holdout leaves no task that the search does not also see, or see a related one of. Name "
            "other tasks. If the tables only happen to share ids, set tasks.columns.group = false."
        )
    repeated = len(others) - len(held)
    warning = (
        f"The verdict leaves out {repeated} of {len(others)} held-out tasks, which repeat a search task "
        "or are related to one."
    )
    return Split(
        shuffled((task.id for task in tasks), seed, "search"),
        shuffled((task.id for task in held), seed, "held out"),
        frozenset(item for task in held for item in task.items),
        (warning,) if repeated else (),
    )


def _ages(tasks: Sequence[Task]) -> dict[str, float]:
    """For each task in a history, the share of that history's tasks that come later. Equals count half."""
    eras = {task.id: task.era for task in tasks if task.era}
    histories: dict[str, list[int]] = {}
    for history, place in sorted(eras.values()):
        histories.setdefault(history, []).append(place)
    ages = {}
    for name, (history, place) in eras.items():
        places = histories[history]
        ages[name] = 1 - (bisect_left(places, place) + bisect_right(places, place)) / (2 * len(places))
    return ages


def _ranks_in_label(tasks: Sequence[Task], seed: int) -> dict[str, float]:
    """Spreads each label evenly from 0 to 1, so that both sides get their share of a rare one."""
    by_label: dict[str | None, list[str]] = {}
    for task in tasks:
        by_label.setdefault(task.label, []).append(task.id)
    orders = [shuffled(ids, seed, "label") for ids in by_label.values()]
    return {task: (place + 0.5) / len(order) for order in orders for place, task in enumerate(order)}


def _without_outdated(split: Split, eras: Mapping[str, tuple[str, int]]) -> Split:
    """Less the held-out tasks whose solution a search task may show."""
    newest = dict(sorted(eras[name] for name in split.search if name in eras))
    held = tuple(n for n in split.held_out if n not in eras or eras[n][1] >= newest.get(eras[n][0], 0))
    if not (outdated := len(split.held_out) - len(held)):
        return split
    why = "older than a search task, whose checkout may hold their fixes"
    if not held:
        raise InputError(f"tasks.holdout: all held-out tasks are {why}. Hold out the newest commits.")
    warning = f"The verdict leaves out {outdated} of {len(split.held_out)} held-out tasks, which are {why}."
    return split._replace(held_out=held, warnings=(*split.warnings, warning))


def _take(groups: dict[str, list[str]], share: float, seed: int, ranks: Mapping[str, float]) -> set[str]:
    """Whole groups, lowest rank first, that come close to `share` of all and leave no side empty."""
    if not share or len(groups) < 2:
        return set()
    total = sum(map(len, groups.values()))
    order = [groups[name] for name in shuffled(groups, seed, "split")]
    if ranks:
        order.sort(key=lambda members: min(ranks.get(name, 0.5) for name in members))
    taken: set[str] = set()
    for members in order:
        if len(taken) + len(members) / 2 <= share * total and len(taken) + len(members) < total:
            taken.update(members)
    smallest = min(order, key=len)
    return taken or set(smallest)


def shuffled(names: Iterable[str], seed: int, purpose: str) -> tuple[str, ...]:
    """Sorting by hash gives one order on every machine and version, whatever order the names came in."""
    return tuple(sorted(names, key=lambda name: hashlib.sha256(f"{seed} {purpose} {name}".encode()).digest()))
