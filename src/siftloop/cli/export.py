import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="DIR", help="a new folder; the diff goes to DIR.diff")
    add("--candidate", metavar="ID", help="default: the best")
    add("--branch", metavar="NAME", help="commit its lineage to a new branch of the agent's repository")
    add("--trials", type=Path, metavar="FILE.csv", help="write the run's trials to a new file")


def execute(args: Namespace) -> int:
    from siftloop.api.export import export_agent, export_branch, missing_data
    from siftloop.cli.output import note, say
    from siftloop.core.errors import InputError
    from siftloop.report.spreadsheet import export_trials
    from siftloop.report.words import count
    from siftloop.store.folder import RunFolder

    run = RunFolder(args.run)
    state = run.state()
    if not (args.folder or args.branch is not None or (args.trials and not args.candidate)):
        raise InputError("Say where the agent should go: a new folder, or --branch NAME.")
    candidate = state.pick if args.candidate in (None, "best") else args.candidate
    if args.folder:
        folder = export_agent(run, args.folder, candidate)
        say(f"Wrote {candidate} to {args.folder}, and its diff against the start to {args.folder}.diff.")
        if missing := ", ".join(missing_data(run, folder)):
            note(f"Copy these in yourself, since they are never archived and were not found: {missing}")
    if args.branch is not None:
        branch = export_branch(run, args.branch, candidate)
        base = f", on top of {branch.base[:10]}" if branch.base else ""
        say(f"Wrote {candidate} to the branch {branch.name} as {count(branch.commits, 'commit')}{base}.")
        span = f"{branch.base[:10]}..{branch.name}" if branch.base else branch.name
        say(f"  {shlex.join(['git', '-C', str(branch.repository), 'log', '-p', span, '--'])}")
    if args.trials:
        sealed = (
            " Held-out ones stay sealed until the verdict." if state.held_out and not state.verdict else ""
        )
        say(f"Wrote {count(export_trials(args.run, args.trials), 'trial')} to {args.trials}.{sealed}")
    return 0
