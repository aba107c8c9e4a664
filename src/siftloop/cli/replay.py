from argparse import ArgumentParser, Namespace
from pathlib import Path

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="NEW", help="a new folder")
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.replay import replay
    from siftloop.cli.summary import print_summary

    print_summary(replay(args.run, args.out), as_json=args.json)
    return 0
