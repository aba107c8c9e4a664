"""Getting a task set ready, and making one from a git history."""

from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name

from msgspec import Struct

from siftloop.api.blocking import Interrupts, run_blocking
from siftloop.api.planning import describe_left_out
from siftloop.api.runtime import as_config, open_runtime
from siftloop.core.config import FILE_NAME
from siftloop.core.errors import InputError, suggest
from siftloop.sandbox.choose import open_sandbox
from siftloop.tasks.repository.from_git import MinedTasks, tasks_from_git

PUBLIC = {"polyglot": "siftloop.tasks.polyglot.fetch:fetch_polyglot"}


class Prepared(Struct, frozen=True):
    path: Path
    kind: str
    tasks: int
    ready: int
    left_out: dict[str, str]
    warnings: list[str]


def prepare_tasks(name: str, overrides: Sequence[str], tell: Callable[[str], None]) -> Prepared:
    """`name` is the path of a task set or of a configuration, or else a public benchmark."""
    path = Path(name)
    if not (name and path.exists()):
        if name.lower() not in PUBLIC:
            raise InputError(f"'{name}' is neither a path nor a public benchmark. {suggest(name, PUBLIC)}")
        tell(f"Fetching {name}, unless it is in the cache.")
        path = resolve_name(PUBLIC[name.lower()])()
    is_config = path.suffix == ".toml" or (path / FILE_NAME).is_file()
    config = as_config(path if is_config else {"tasks": {"path": str(path)}}, overrides)

    async def prepare(_: Interrupts) -> Prepared:
        async with open_runtime(config, []) as runtime:
            total = len(runtime.tasks)
            tell(f"Preparing {total:,} {runtime.task_set.kind} tasks. What was done before is kept.")
            left_out = dict(await runtime.prepare(runtime.tasks))
            warnings = runtime.warnings + describe_left_out(left_out)
            return Prepared(
                config.tasks.path, runtime.task_set.kind, total, total - len(left_out), left_out, warnings
            )

    return run_blocking(prepare)


def mine_history(
    repo: Path,
    test: str,
    out: Path,
    *,
    limit: int,
    max_commits: int,
    overrides: Sequence[str],
    tell: Callable[[str], None],
) -> MinedTasks:
    for override in overrides:
        if not override.strip().startswith(("sandbox.", "tasks.setup")):
            raise InputError(f"--set {override} has no effect here. Set tasks.setup or sandbox.* keys.")
    config = as_config({"tasks": {"path": str(out)}}, overrides)

    async def mine(_: Interrupts) -> MinedTasks:
        async with open_sandbox(config.sandbox, folder=config.folder) as sandbox:
            setup = config.tasks.setup
            return await tasks_from_git(
                repo, test, sandbox, out, limit=limit, max_commits=max_commits, setup=setup, progress=tell
            )

    return run_blocking(mine)
