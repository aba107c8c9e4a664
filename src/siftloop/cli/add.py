from argparse import ArgumentParser, Namespace
from pathlib import Path

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("folder", type=Path, metavar="DIR", help="your version of the agent")
    parser.add_argument("-m", "--message", default="", metavar="TEXT", help="what you changed, and why")


def execute(args: Namespace) -> int:
    from siftloop.api.steer import add
    from siftloop.cli.output import tell
    from siftloop.cli.summary import after_steering
    from siftloop.store.folder import RunFolder

    run = RunFolder(args.run)
    name = add(run, args.folder, args.message)
    done = f"Added {args.folder} as {name}." if name else f"{args.folder} waits in the run's inbox."
    tell(done, *after_steering(run, candidate=True))
    return 0
