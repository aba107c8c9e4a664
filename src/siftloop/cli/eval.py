from argparse import ArgumentParser, Namespace
from pathlib import Path

from siftloop.cli import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--agent", type=Path, metavar="DIR", help="a folder in place of agent.path")
    who.add_argument("--reference", action="store_true", help="score the tasks' own solutions")
    parser.add_argument(
        "--predictions", type=Path, metavar="FILE", help="write SWE-bench patches for its harness"
    )
    options.add_budget(parser)
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.evaluate import evaluate
    from siftloop.cli.output import say, say_json, warn
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import EXIT_STATUS
    from siftloop.report.words import count, money

    with progress() as watch:
        result = evaluate(
            args.config,
            args.agent,
            reference=args.reference,
            overrides=options.overrides(args),
            watch=watch,
            predictions=args.predictions,
        )
    for warning in result.warnings:
        warn(warning)
    if args.json:
        say_json(result)
        return EXIT_STATUS[result.state]
    for task in result.tasks:
        score = "-" if task.score is None else f"{task.score:.4g}"
        say(f"{score:>6}  {task.id}  {task.error or task.note or ''}".rstrip())
    scored = sum(task.score is not None for task in result.tasks)
    tasks, cost = count(len(result.tasks), "task"), money(result.spent_usd)
    if result.score is None:
        say(f"No score: 0 of {tasks} could be scored. Spent {cost}.")
    else:
        say(f"Score {result.score:.4f} on {scored:,} of {tasks}, for {cost}.")
    return EXIT_STATUS[result.state]
