from argparse import ArgumentParser, Namespace

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("text", metavar="TEXT", help="the advice, in quotes")


def execute(args: Namespace) -> int:
    from siftloop.api.steer import note
    from siftloop.cli.output import tell
    from siftloop.cli.summary import after_steering
    from siftloop.store.folder import RunFolder

    run = RunFolder(args.run)
    was_read = note(run, args.text)
    done = "Every later proposal gets this note." if was_read else "The note waits in the run's inbox."
    tell(done, *after_steering(run, candidate=False))
    return 0
