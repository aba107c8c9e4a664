from argparse import ArgumentParser, Namespace

from siftloop.cli import options
from siftloop.cli.main import CHECK_FAILED


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    add = parser.add_argument
    for side in ("--before", "--after"):
        add(side, metavar="DIR", help="a folder, or a git revision of agent.path (default: agent.path)")
        add(f"{side}-set", action="append", default=[], metavar="KEY=VALUE", help="as --set, for that side")
    add(
        "--fail-if-worse",
        action="store_true",
        help="exit with 1 if it is worse, breaks a condition or was not compared",
    )
    options.add_budget(parser)
    options.add_json(parser)
    add("--markdown", action="store_true", help="print a summary for a pull request")


def execute(args: Namespace) -> int:
    from siftloop.api.compare import compare
    from siftloop.cli.output import note, say, say_json, tell, warn
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import EXIT_STATUS
    from siftloop.core.errors import InputError
    from siftloop.report.markdown import comparison_markdown, comparison_sentences
    from siftloop.report.words import verdict_parts

    if args.json and args.markdown:
        raise InputError("--json and --markdown both take standard output. Choose one.")
    if args.before is None and args.after is None and not (args.before_set or args.after_set):
        raise InputError("Say what to compare, with --before and --after, or --before-set and --after-set.")
    with progress() as watch:
        result = compare(
            args.config,
            before=args.before,
            after=args.after,
            overrides=options.overrides(args),
            before_overrides=args.before_set,
            after_overrides=args.after_set,
            watch=watch,
        )
    for warning in result.warnings:
        warn(warning)
    if result.reason:
        note(f"Stopped before the end. {result.reason}")
    if args.json:
        say_json(result.verdict)
    elif args.markdown:
        say(comparison_markdown(result, args.before or "agent.path", args.after or "agent.path"))
    else:
        tell(*comparison_sentences(result, args.after or "the new agent"), *verdict_parts(result.verdict))
    verdict = result.verdict
    failed = args.fail_if_worse and (
        verdict.outcome in ("worse", "unconfirmed") or verdict.unmet or result.too_few
    )
    return EXIT_STATUS[result.state] or (CHECK_FAILED if failed else 0)
