from argparse import ArgumentParser, Namespace
from pathlib import Path

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new folder; the diff goes to DIR.diff")
    parser.add_argument("--candidate", metavar="ID", help="default: the best")


def execute(args: Namespace) -> int:
    from siftloop.api.export import export_agent, missing_data
    from siftloop.cli.output import note, say
    from siftloop.store.folder import RunFolder

    run = RunFolder(args.run)
    candidate = args.candidate or run.state().pick
    folder = export_agent(run, args.folder, candidate)
    say(f"Wrote {candidate} to {args.folder}, and its diff against the start to {args.folder}.diff.")
    if missing := missing_data(run, folder):
        note(
            f"Copy these in yourself, since they are never archived and were not found: {', '.join(missing)}"
        )
    return 0
