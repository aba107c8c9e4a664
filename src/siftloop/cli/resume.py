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
    from siftloop.engine.loop import Engine

    went_on = False

    def each_turn(engine: Engine) -> None:
        nonlocal went_on
        went_on = True
        watch(engine)

    with stand_in_again(args.run) as stand_in, progress() as watch:
        result = resume(args.run, overrides=[*stand_in, *options.overrides(args)], watch=each_turn)
    if not went_on:
        note(
            "The run has finished, so nothing was done. A higher --budget or limit reopens it. An edited "
            "agent enters it with `siftloop add`, and new tasks need a new run."
        )
    if stand_in:
        note(PRETEND)
    return print_summary(result, as_json=args.json)
