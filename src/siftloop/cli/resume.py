from argparse import ArgumentParser, Namespace

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_budget(parser, "the new total, with what was already spent")
    options.add_set(parser)
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.search import resume
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import print_summary

    with progress() as watch:
        result = resume(args.run, overrides=options.overrides(args), watch=watch)
    return print_summary(result, as_json=args.json)
