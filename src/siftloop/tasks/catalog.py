"""The kinds of task set, and loading the one that a configuration names."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from siftloop.core.config import Config, Role, TasksConfig
from siftloop.core.config_file import settings_of
from siftloop.core.errors import InputError, suggest
from siftloop.core.plugins import find_class
from siftloop.core.tasks import SHARED, Benchmark, Task
from siftloop.core.text_file import read_text
from siftloop.tasks.file_kinds import kind_of_file

KINDS = {
    "swebench": "siftloop.tasks.swebench.benchmark:SweBench",
    "repository": "siftloop.tasks.repository.benchmark:Repository",
    "promptfoo": "siftloop.tasks.promptfoo.benchmark:Promptfoo",
    "table": "siftloop.tasks.table.benchmark:TaskTable",
    "polyglot": "siftloop.tasks.polyglot.benchmark:Polyglot",
    "sia": "siftloop.sia.benchmark.benchmark:Sia",
    "harbor": "siftloop.tasks.harbor.benchmark:Harbor",
}
_FOLDER_KINDS = ("polyglot", "sia", "harbor")

KIND_KEYS = frozenset(
    {"grader", "columns", "answer", "tolerance", "command", "files", "rubric", "setup"}
    | {"metric", "lower_is_better", "network", "function", "max_turns"}
)
"""Keys of `[tasks]` that a built-in kind takes only if its class lists them in `config_keys`."""

MAX_ID_LIST_MB = 20


@dataclass(frozen=True, slots=True)
class TaskSet:
    kind: str
    benchmark: Benchmark
    tasks: list[Task]
    others: list[Task] | None
    """What `holdout` names, where that is "rest" or a second set. No id here is also in `tasks`."""
    paths: tuple[Path, ...]
    """What no agent may see."""

    @property
    def everything(self) -> list[Task]:
        return [*self.tasks, *(self.others or ())]


def load_tasks(config: TasksConfig, folder: Path) -> TaskSet:
    kind = _kind_of(config.path, "tasks.path", config.benchmark)
    benchmark = make_benchmark(kind, config, folder)
    everything = _load(benchmark, config.path)
    chosen = _select(everything, config.only)
    tasks = [task for task in everything if task.id in chosen]
    sources, others = [config.path], None
    if config.holdout == "rest":
        others = [task for task in everything if task.id not in chosen]
    elif isinstance(config.holdout, Path):
        if (second := _kind_of(config.holdout, "tasks.holdout", config.benchmark)) != kind:
            raise InputError(f"tasks.holdout is a {second} set and tasks.path a {kind} set. Use one kind.")
        others = _apart_from(tasks, _load(benchmark, config.holdout))
        sources.append(config.holdout)
    sources += getattr(benchmark, "sources", ())
    return TaskSet(kind, benchmark, tasks, others, _hidden(sources, [*everything, *(others or ())]))


def completed(config: Config) -> Config:
    """With what the set implies, such as the agent that it comes with. A kind says so in `complete`."""
    tasks = config.tasks
    if not tasks.path.is_dir():
        return config
    name = _kind_of(tasks.path, "tasks.path", tasks.benchmark)
    complete = getattr(find_class("tasks.benchmark", name, KINDS, config.folder), "complete", None)
    return complete(config) if complete else config


def make_benchmark(name: str, config: TasksConfig, folder: Path) -> Benchmark:
    """Build a benchmark without reading its set. `folder` is the configuration's."""
    kind = find_class("tasks.benchmark", name, KINDS, folder)
    if missing := [need for need in ("load", "prepare", "pose", "solve", "grade") if not hasattr(kind, need)]:
        raise InputError(f"tasks.benchmark: '{name}' has no method `{missing[0]}`. See `siftloop.Benchmark`.")
    taken = getattr(kind, "config_keys", () if name in KINDS else KIND_KEYS)
    if ignored := sorted(KIND_KEYS.intersection(config.model_fields_set).difference(taken)):
        raise InputError(f"tasks.{ignored[0]} has no effect on {name} tasks. Remove it.")
    benchmark: Benchmark = kind(config, *settings_of(kind, config.custom, "tasks.custom", folder))
    if hasattr(benchmark, "config_folder"):
        benchmark.config_folder = folder
    return benchmark


def asked_roles(benchmark: Benchmark) -> list[Role]:
    """The models that it asks. It says so with a true `asks_model` or `asks_user`."""
    flags: dict[Role, str] = {"grader": "asks_model", "user": "asks_user"}
    return [role for role, flag in flags.items() if getattr(benchmark, flag, False)]


def prepares_together(benchmark: Benchmark) -> bool:
    return bool(getattr(benchmark, "prepares_together", False))


def kind_at(path: Path) -> str | None:
    """The built-in kind of the set that lies there. Any file may be a table."""
    if path.is_file():
        return kind_of_file(path)
    classes = ((name, find_class("tasks.benchmark", name, KINDS)) for name in _FOLDER_KINDS)
    return next((name for name, kind in classes if kind.recognises(path)), None)


def _kind_of(path: Path, key: str, named: str | None) -> str:
    if not path.exists():
        shares = ' It may also be a share such as 0.5, or "rest".' if key == "tasks.holdout" else ""
        raise InputError(
            f"{key}: there is nothing at {path}. Paths start at the configuration's folder.{shares}"
        )
    if kind := named or kind_at(path):
        return kind
    raise InputError(
        f"{key}: {path} is not laid out as a known kind of task set ({', '.join(KINDS)}). "
        "Name a table's file or a benchmark's top folder, or set tasks.benchmark."
    )


def _load(benchmark: Benchmark, path: Path) -> list[Task]:
    tasks = benchmark.load(path)
    if not tasks:
        raise InputError(f"{path} holds no tasks. Add some, or name another set.")
    seen: set[str] = set()
    for task in tasks:
        if task.id in seen:
            raise InputError(f"{path} has two tasks with the id {task.id!r}. Give each its own.")
        seen.add(task.id)
    return tasks


def _select(tasks: list[Task], only: list[str] | Path | None) -> set[str]:
    ids = {task.id for task in tasks}
    if only is None:
        return ids
    chosen: set[str] = set()
    for pattern in _read_ids(only) if isinstance(only, Path) else only:
        spellings = (pattern, pattern.replace("__", "/", 1))
        found = [name for name in spellings if name in ids][:1] or [
            name for name in ids if any(fnmatchcase(name, spelling) for spelling in spellings)
        ]
        if not found:
            raise InputError(f"tasks.only: {pattern!r} matches no task. {suggest(pattern, ids)}")
        chosen.update(found)
    return chosen


def _read_ids(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f'tasks.only: there is no file {path}. To name tasks, write a list: ["a", "b/*"].')
    text = read_text(path, MAX_ID_LIST_MB).strip()
    try:
        listed = json.loads(text) if text.startswith("[") else text.splitlines()
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON ({error}). Write an array of ids, or one a line."
        ) from None
    if not (ids := [name for entry in listed if (name := str(entry).strip()) and not name.startswith("#")]):
        raise InputError(f"tasks.only: {path} lists no ids. Write a JSON array of them, or one a line.")
    return ids


def _apart_from(tasks: list[Task], others: list[Task]) -> list[Task]:
    """Two sets may both number their tasks from 1; the second then gets a prefix."""
    instructions = {task.id: task.instruction for task in tasks}
    if not any(task.id in instructions for task in others):
        return others
    return [
        replace(
            task,
            id=f"held-out/{task.id}",
            group=task.group or (task.id if instructions.get(task.id) == task.instruction else None),
        )
        for task in others
    ]


def _hidden(sources: list[Path], tasks: Iterable[Task]) -> tuple[Path, ...]:
    assets = {path for task in tasks for name, path in task.assets.items() if not name.startswith(SHARED)}
    # A repository's working tree holds the later fixes, as its history does.
    paths = {*sources, *(path.parent if path.name == ".git" else path for path in assets)}
    return tuple(sorted(path for path in paths if paths.isdisjoint(path.parents)))
