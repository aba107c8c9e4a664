from argparse import ArgumentParser, Namespace

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    options.add_budget(parser, "the new total, with what was already spent")
    options.add_set(parser)
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.search import resume
    from siftloop.cli.demo import PRETEND
    from siftloop.cli.output import note
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import print_summary
    from siftloop.demo.configure import stand_in_again

    with stand_in_again(args.run) as stand_in, progress() as watch:
        result = resume(args.run, overrides=[*stand_in, *options.overrides(args)], watch=watch)
    if stand_in:
        note(PRETEND)
    return print_summary(result, as_json=args.json)
