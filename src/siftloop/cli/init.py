import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from siftloop.core.clis import CLIS


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="default: the current folder")
    add(
        "--model",
        metavar="NAME",
        help="default: the one that the agent names, or one that you have a key for",
    )
    add("--base-url", metavar="URL", help="where the model is served, such as http://127.0.0.1:11434/v1")
    add("--cli", choices=list(CLIS), help="improve the folder's instructions for this coding agent")


def execute(args: Namespace) -> int:
    from siftloop.api.init import init
    from siftloop.cli.output import say, tell, tell_rows
    from siftloop.demo.tasks import write_tasks

    project = init(args.folder, write_tasks, args.model, args.base_url, args.cli)
    say(f"Wrote {project.config}.")
    tell_rows(project.choices, indent="  ")
    for problem in project.to_do:
        tell(f"To do: {problem}")
    say("Then:" if project.to_do else "Next:")
    if args.folder.resolve() != Path.cwd():
        say(f"  cd {shlex.quote(str(args.folder))}")
    say("  siftloop check\n  siftloop run")
    return 0
