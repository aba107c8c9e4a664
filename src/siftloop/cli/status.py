from argparse import ArgumentParser, Namespace

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.status import open_run
    from siftloop.cli.output import say
    from siftloop.cli.summary import print_summary

    run = open_run(args.run)
    for warning in () if args.json else run.warnings:
        say(f"Warning: {warning}")
    print_summary(run, as_json=args.json, quick=True)
    return 0
