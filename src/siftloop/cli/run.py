from argparse import ArgumentParser, Namespace

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_out(parser)
    options.add_budget(parser)
    parser.add_argument(
        "--strategy", metavar="NAME", help="race, sift, dgm, hgm, chain, best-of-n or module:Class"
    )
    parser.add_argument(
        "--add",
        action="append",
        default=[],
        metavar="DIR",
        help="your own version, as a candidate; repeatable",
    )
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.search import run
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import print_summary

    with progress() as watch:
        result = run(args.config, args.out, overrides=options.overrides(args), add=args.add, watch=watch)
    return print_summary(result, as_json=args.json)
