import json
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from contextlib import suppress
from pathlib import Path

from siftloop.cli import options
from siftloop.cli.main import BAD_INPUT


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, dest="action", metavar="ACTION")

    def action(name: str, purpose: str, example: str) -> ArgumentParser:
        chosen = actions.add_parser(
            name,
            help=purpose,
            description=f"{purpose}.",
            epilog=f"example:\n  siftloop tasks {name} {example}",
            formatter_class=RawDescriptionHelpFormatter,
        )
        options.add_set(chosen)
        options.add_json(chosen)
        return chosen

    add = action("prepare", "Get a public benchmark, and build what its tasks share", "polyglot").add_argument
    add("name", metavar="NAME_OR_PATH", help="polyglot, or the path of a task set or a configuration")
    example = '../shop --test "python -m pytest -q {tests}"'
    add = action("from-git", "Write a task table from a repository's history", example).add_argument
    add("repo", type=Path, metavar="REPO", help="a clone, which is only read")
    add("--test", required=True, metavar="COMMAND", help="a shell command; {tests} is a commit's test files")
    add("--out", type=Path, default=Path("tasks.csv"), metavar="FILE", help="default: %(default)s")
    add("--limit", type=int, default=50, metavar="N", help="stop at so many tasks (default: %(default)s)")
    add("--max-commits", type=int, default=2000, metavar="N", help="how far back (default: %(default)s)")


def execute(args: Namespace) -> int:
    return _prepare(args) if args.action == "prepare" else _from_git(args)


def _prepare(args: Namespace) -> int:
    from siftloop.api.tasks import prepare_tasks
    from siftloop.cli.output import note, say, say_json, warn

    prepared = prepare_tasks(args.name, args.set, note)
    for warning in prepared.warnings:
        warn(warning)
    if args.json:
        say_json(prepared)
    else:
        say(f"{prepared.ready:,} of {prepared.tasks:,} tasks can be graded on this machine.")
        if prepared.ready:
            say(_how_to_use(prepared.path))
    return 0 if prepared.ready else BAD_INPUT


def _from_git(args: Namespace) -> int:
    from siftloop.api.tasks import mine_history
    from siftloop.cli.output import note, say, say_json

    harvest = mine_history(
        args.repo,
        args.test,
        args.out,
        limit=args.limit,
        max_commits=args.max_commits,
        overrides=args.set,
        tell=note,
    )
    if args.json:
        say_json(harvest)
        return 0
    kept, tried = len(harvest.kept), len(harvest.kept) + len(harvest.dropped)
    say(f"{kept} of the {tried} commits tried became tasks in {harvest.path}.")
    say("Read them: each instruction is a commit's message, which may tell an agent too little.")
    if any("tasks.setup" in override for override in args.set):
        say("Put the same tasks.setup in siftloop.toml.")
    say(_how_to_use(harvest.path.resolve()))
    return 0


def _how_to_use(path: Path) -> str:
    from siftloop.core.config import FILE_NAME
    from siftloop.core.config_file import load_config
    from siftloop.core.errors import InputError

    with suppress(InputError):
        if load_config(Path(FILE_NAME)).tasks.path.resolve() == path.resolve():
            return f"{FILE_NAME} already names them. Next:\n  siftloop check"
    with suppress(ValueError):  # A relative path still holds in another clone.
        path = path.relative_to(Path.cwd())
    quoted = json.dumps(str(path), ensure_ascii=False)
    return f"To use them, write in {FILE_NAME}:\n  [tasks]\n  path = {quoted}"
