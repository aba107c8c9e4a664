from __future__ import annotations

import shlex
from argparse import ArgumentParser, Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from siftloop.cli import options
from siftloop.cli.output import note, say, short_path, tell, warn
from siftloop.core.errors import InputError
from siftloop.core.phrases import count, listed

if TYPE_CHECKING:
    from siftloop.api.export import Branch
    from siftloop.core.state import RunState


def add_arguments(parser: ArgumentParser) -> None:
    options.add_run(parser)
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="DIR", help="a new folder; the diff goes to DIR.diff")
    add("--candidate", metavar="ID", help="an id such as c7 (default: the best)")
    add("--branch", metavar="NAME", help="commit its lineage to a new branch of the agent's repository")
    add("--trials", type=Path, metavar="FILE.csv", help="write the run's trials to a new file")


def execute(args: Namespace) -> int:
    from siftloop.api.export import export_agent, export_branch, missing_data, remove_export
    from siftloop.report.spreadsheet import export_trials
    from siftloop.store.folder import RunFolder

    run = RunFolder(args.run)
    state, wants_agent = run.state(), args.folder or args.branch is not None
    if not wants_agent and (args.candidate or not args.trials):
        raise InputError("Say where the agent should go: a new folder, or --branch NAME.")
    name = state.pick if args.candidate in (None, "best") else args.candidate
    with ExitStack() as undo:  # All or nothing, so that the same command can be given again.
        if args.folder:
            existed, folder = args.folder.exists(), export_agent(run, args.folder, name)
            undo.callback(remove_export, folder, keep_folder=existed)
        if args.trials:
            rows = export_trials(args.run, args.trials)
            undo.callback(args.trials.unlink)
        branch = None if args.branch is None else export_branch(run, args.branch, name)
        undo.pop_all()
    if args.folder:
        diff = short_path(Path(f"{folder}.diff"))
        tell(f"Wrote {name} to {args.folder}, and its diff against the start to {diff}.")
        if missing := ", ".join(missing_data(run, folder)):
            note(f"Copy these in yourself, since they are never archived and were not found: {missing}")
    if branch:
        _tell_branch(branch, name)
    if wants_agent:
        _advise(state, name)
    if args.trials:
        is_sealed = state.held_out and not state.verdict
        sealed = " Held-out ones stay sealed until the verdict." if is_sealed else ""
        say(f"Wrote {count(rows, 'trial')} to {args.trials}.{sealed}")
    return 0


def _tell_branch(branch: Branch, name: str) -> None:
    base = f", on top of {branch.base[:10]}" if branch.base else ""
    tell(f"Wrote {name} to the branch {branch.name} as {count(branch.commits, 'commit')}{base}.")
    span = f"{branch.base[:10]}..{branch.name}" if branch.base else branch.name
    say(f"  {shlex.join(['git', '-C', str(branch.repository), 'log', '-p', span, '--'])}")


def _advise(state: RunState, name: str) -> None:
    if doubt := _doubt(state, name):
        warn(doubt)
    if copied := state.search.by_id[name].copied:
        tasks = f"{count(len(copied), 'search task')} ({listed(copied, 3)})"
        note(f"The files of {name} hold the text of {tasks}. Make sure that you may ship it.")


def _doubt(state: RunState, name: str) -> str | None:
    """What to know before shipping it, unless the verdict confirmed it."""
    from siftloop.report.words import verdict_sentence

    verdict, candidate = state.verdict, state.search.by_id[name]
    if candidate.state == "rejected":
        return f"{name} was rejected. {candidate.reason}"
    if name == state.baseline:
        return f"{name} is the starting agent, with no change."
    if not verdict:
        return f"The run has no verdict yet, so {name} is not confirmed."
    if name != state.pick:
        return f"The verdict is about {state.pick}, so {name} is not confirmed."
    if verdict.confirms:
        return None if verdict.blind else f"The verdict was no longer blind. Confirm {name} on new tasks."
    finding = "did worse than the starting agent" if verdict.outcome == "worse" else "is not confirmed"
    return f"{name} {finding}. {verdict.reason or verdict_sentence(verdict, name)}"
