from argparse import ArgumentParser, Namespace

from siftloop.cli import options

CHECK_FAILED = 1
NO_FIGURES = {
    "unchanged": "Unchanged: both sides have the same source, so nothing was run.",
    "unconfirmed": "Unconfirmed: no task was scored for both sides.",
}


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    for side in ("--before", "--after"):
        parser.add_argument(
            side, required=True, metavar="DIR", help="a folder, or a git revision of agent.path"
        )
    parser.add_argument(
        "--fail-if-worse",
        action="store_true",
        help="exit with 1 if it is worse, or no task could be compared",
    )
    options.add_budget(parser)
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.compare import compare
    from siftloop.cli.output import note, say_json, tell, warn
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import EXIT_STATUS
    from siftloop.report.words import money, verdict_details, verdict_sentence

    with progress() as watch:
        result = compare(
            args.config, before=args.before, after=args.after, overrides=options.overrides(args), watch=watch
        )
    for warning in result.warnings:
        warn(warning)
    if result.reason:
        note(f"Stopped before the end. {result.reason}")
    verdict = result.verdict
    if args.json:
        say_json(verdict)
    else:
        sentence = verdict_sentence(verdict, args.after, "task")
        tell(NO_FIGURES.get(verdict.outcome, sentence), *verdict_details(verdict))
        early = ", and stopped as soon as that was clear" if result.stopped_early else ""
        tell(f"Spent {money(result.spent_usd)}{early}.")
    failed = args.fail_if_worse and verdict.outcome in ("worse", "unconfirmed")
    return EXIT_STATUS[result.state] or (CHECK_FAILED if failed else 0)
