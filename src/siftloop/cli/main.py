"""The `siftloop` command. Each subcommand is a module with `add_arguments(parser)` and `execute(args)`.

Only the chosen one is imported, which keeps `--help` and `status` quick.
"""

import argparse
import atexit
import gc
import sys
from importlib import import_module

COMMANDS = {
    "demo": ("Run the bundled example, with no key and no network", "demo"),
    "init": ("Write a working configuration, the starter agent and sample tasks", "init my-project"),
    "check": ("Find what would spoil a run, and say what the budget buys", "check"),
    "run": ("Search for a better agent, then give the verdict", "run --budget 20 --out runs/first"),
    "resume": ("Go on after any interruption, or with more money", "resume runs/first --budget 40"),
    "add": ("Enter your own version of the agent as a candidate", "add runs/first my-agent"),
    "note": ("Give the improver advice for every later proposal", 'note runs/first "Dates are day first"'),
    "replay": (
        "Rebuild a run from its record, with no model and no agent code",
        "replay runs/first --out copy",
    ),
    "status": ("Summarise a run, also while it is going", "status runs/first --json"),
    "show": ("Show a candidate, or one of its trials", "show runs/first c7 --task python/wordy"),
    "export": (
        "Write the best agent as a folder or a git branch, or the trials as CSV",
        "export runs/first better-agent",
    ),
    "eval": ("Score one agent, or the tasks' own solutions, on all tasks", "eval --agent better-agent"),
    "compare": ("Give the verdict on a change that you made yourself", "compare --before old --after new"),
    "report": ("Write a run's report as one HTML file", "report runs/first --out report.html"),
    "view": ("Serve a run's report, live, on this machine", "view runs/first"),
    "tasks": ("Get a public benchmark, or make tasks from a git history", "tasks prepare polyglot"),
    "simulate": (
        "Set strategies side by side without spending",
        "simulate --world paper --strategy race,sift --budget 75 --seeds 20",
    ),
    "sia": ("Run SIA's Meta, Target, Feedback loop", "sia run --verify"),
}
CHECK_FAILED, BAD_INPUT, PAUSED, INTERRUPTED = 1, 2, 3, 130


def main(argv: list[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Taking a large run apart, object by object, would only delay the exit.
    argv = sys.argv[1:] if argv is None else argv
    if argv and argv[0] not in COMMANDS and not argv[0].startswith("-"):
        from siftloop.core.errors import suggest

        build_parser("").error(f"there is no command {argv[0]!r}. {suggest(argv[0], COMMANDS)}")
    args = build_parser(argv[0] if argv else "").parse_args(argv or ["--help"])

    from siftloop.cli.output import complain, set_up_output
    from siftloop.core.errors import SiftloopError, StorageError, UnavailableError, describe_bug
    from siftloop.core.plugins import came_through_plug_in

    set_up_output()
    try:
        status: int = args.execute(args)
    except SiftloopError as error:
        complain(str(error))
        return PAUSED if isinstance(error, StorageError | UnavailableError) else BAD_INPUT
    except OSError as error:
        complain(f"{error}. Check the path, its permissions and the free space.")
        return BAD_INPUT
    except KeyboardInterrupt:
        complain("Interrupted.")
        return INTERRUPTED
    except Exception as error:
        if not came_through_plug_in(error):
            raise
        complain(f"Your plug-in raised {describe_bug(error)}. Mend it. A run that had begun can be resumed.")
        return BAD_INPUT
    return status


def build_parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="siftloop",
        description="Search for a better agent within a dollar budget, and get an honest held-out verdict.",
        allow_abbrev=False,
        epilog="Start with `siftloop demo`. `siftloop COMMAND --help` shows an example.",
    )
    parser.add_argument("--version", action="version", version=_version() if chosen == "--version" else "")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (purpose, example) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=f"{purpose}.",
            epilog=f"example:\n  siftloop {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        if name == chosen:
            module = import_module(f"siftloop.cli.{name}")
            command.set_defaults(execute=module.execute)
            module.add_arguments(command)
    return parser


def _version() -> str:
    from importlib.metadata import version

    return f"siftloop {version('siftloop')}"
