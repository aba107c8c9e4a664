import os
import shlex
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from siftloop.cli import options
from siftloop.cli.main import BAD_INPUT, CHECK_FAILED
from siftloop.cli.output import note, say, say_json, warn
from siftloop.core.errors import InputError

if TYPE_CHECKING:
    from siftloop.sia.generations import Loop
    from siftloop.sia.project import SiaProject
    from siftloop.sia.verify import Check

TASK_HELP = "a task's folder, or its name under tasks/ (default: the bundled mini_classify)"


def add_arguments(parser: ArgumentParser) -> None:
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    validate = commands.add_parser("validate", help="List every problem of a task folder")
    validate.set_defaults(act=_validate)
    validate.add_argument("task", nargs="?", default="mini_classify", metavar="TASK", help=TASK_HELP)
    options.add_json(validate)

    run = commands.add_parser("run", help="Replay recorded generations, or run the loop with --live")
    run.set_defaults(act=_run)
    run.add_argument("task", nargs="?", metavar="TASK", help=TASK_HELP)
    run.add_argument("--task", "--task_dir", "--task-dir", dest="task_flag", help=SUPPRESS)
    run.add_argument(
        "--live", action=BooleanOptionalAction, help="run agents and models, in place of a replay"
    )
    run.add_argument("--live-sia", action="store_true", dest="live", default=None, help=SUPPRESS)
    run.add_argument(
        "--max_gen", "--max-gen", type=int, metavar="N", help="generations (default: 3, or all recorded)"
    )
    run.add_argument(
        "--run_id", "--run-id", type=int, metavar="N", help="writes output/runs/run_N (default: 1)"
    )
    run.add_argument(
        "--recordings", type=Path, metavar="DIR", help="what to replay; with --live, where to record"
    )
    run.add_argument(
        "--verify", action="store_true", help="execute the recorded agents and compare the scores"
    )
    run.add_argument(
        "--config",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="SIA's config.yaml (default: manuscript/config.yaml), siftloop's TOML, or one of each",
    )
    run.add_argument("--project-root", type=Path, default=Path(), metavar="DIR", help="where output/ goes")
    run.add_argument("--sandbox", metavar="KIND", help="short for --set sandbox.kind=KIND")
    run.add_argument("--no-web", action="store_true", help="do not say how to watch a live run")
    options.add_budget(run)
    options.add_set(run)
    options.add_json(run)

    save = commands.add_parser("save", help="Save a finished run on a SIA task as recordings")
    save.set_defaults(act=_save)
    options.add_run(save)
    save.add_argument("folder", type=Path, metavar="DIR", help="a new folder")


def execute(args: Namespace) -> int:
    status: int = args.act(args)
    return status


def _validate(args: Namespace) -> int:
    from siftloop.sia.benchmark.folder import TaskFolder
    from siftloop.sia.project import find_task

    task = TaskFolder(find_task(args.task, Path()))
    problems = task.problems()
    findings = [] if problems else task.findings()
    if args.json:
        say_json({"task_dir": task.path, "valid": not problems, "problems": problems, "findings": findings})
        return BAD_INPUT if problems else 0
    task.require_usable()
    say("\n- ".join([f"{task.name} is a valid SIA task.", *findings]))
    return 0


def _run(args: Namespace) -> int:
    from siftloop.sia.project import load_project

    flags = {
        "sia.live": args.live,
        "sia.max_generations": args.max_gen,
        "sia.run_id": args.run_id,
        "sandbox.kind": args.sandbox,
    }
    task = args.task or args.task_flag
    project = load_project(args.project_root, task, args.config, options.overrides(args, flags))
    project.task.require_usable(needs_reference=not project.config.agent)
    live, mode = project.settings.is_live, project.settings.approval_mode
    if mode and live != (mode == "live_proposal"):
        warn(f"live = {str(live).lower()} overrides sia.approval_mode = {mode}.")
    return _run_live(project, args) if live else _replay(project, args)


def _replay(project: "SiaProject", args: Namespace) -> int:
    from siftloop.sia.output import require_replaceable
    from siftloop.sia.recordings import replay

    require_replaceable(project)
    folder = args.recordings or project.own_recordings()
    return _present(project, replay(project, folder), folder, args)


def _run_live(project: "SiaProject", args: Namespace) -> int:
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import print_summary
    from siftloop.sia import recordings
    from siftloop.sia.history import read_loop
    from siftloop.sia.live import run_live
    from siftloop.store.folder import RunFolder

    if args.verify:
        raise InputError("--verify checks recordings, and this run is live. Leave it out, or add --no-live.")
    if args.recordings:
        recordings.require_room(args.recordings)
    if not args.no_web:
        note(f"To watch in a browser: siftloop view {shlex.quote(os.path.relpath(project.run_folder))}")
    with progress() as watch:
        run = run_live(project, watch)
    if run.state != "finished":
        note("The same command goes on from here, and writes SIA's files at the end.")
        return print_summary(run, as_json=args.json)
    loop = read_loop(RunFolder(run.path))
    loop.notes.extend(recordings.about_the_task(project))
    if args.recordings:
        recordings.save(loop, args.recordings)
    return _present(project, loop, run.path, args)


def _present(project: "SiaProject", loop: "Loop", source: Path, args: Namespace) -> int:
    from siftloop.sia.output import summary, write_output
    from siftloop.sia.texts import conclusions, metrics_table

    checks = []
    if args.verify:
        from siftloop.sia.verify import verify

        checks = verify(project, source, loop)
    for warning in write_output(project, loop):
        warn(warning)
    if args.json:
        say_json(summary(project, loop) | ({"verification": checks} if checks else {}))
    else:
        written = f"Wrote {project.spelt(project.run_folder)}, and the figures in output/figures."
        say("\n".join([metrics_table(loop), "", *conclusions(loop), *_verification(checks), written]))
    return 0 if all(check.reproduces for check in checks) else CHECK_FAILED


def _verification(checks: "list[Check]") -> list[str]:
    from siftloop.sia.generations import four_places

    if not checks:
        return []
    lines = [
        f"Generation {check.generation}: recorded {four_places(check.recorded) or 'no score'}, executed "
        f"{four_places(check.executed) or 'no score'}. {check.note}".strip()
        for check in checks
    ]
    failed = sum(not check.reproduces for check in checks)
    outcome = f"Not verified: {failed} of {len(checks)} recorded scores do not reproduce."
    return ["", *lines, outcome if failed else "Verified: every recorded score is what its agent gets.", ""]


def _save(args: Namespace) -> int:
    from siftloop.sia.history import read_loop
    from siftloop.sia.recordings import save
    from siftloop.store.folder import RunFolder

    loop = read_loop(RunFolder(args.run))
    if not loop.scored:
        raise InputError(f"{args.run} has no scored generation of a SIA task. Name another run.")
    save(loop, args.folder)
    say(f"Saved {len(loop.generations)} generations. Replay them with --recordings {args.folder}.")
    return 0
