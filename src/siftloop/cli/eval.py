import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from siftloop.cli import options

MOST_FAILURES, MOST_CHARS = 20, 300


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--agent", type=Path, metavar="DIR", help="a folder in place of agent.path")
    who.add_argument("--reference", action="store_true", help="score the tasks' own solutions")
    parser.add_argument(
        "--predictions", type=Path, metavar="FILE", help="write SWE-bench patches for its harness"
    )
    parser.add_argument("--out", type=Path, metavar="RUN", help="keep it as a run, in this new folder")
    parser.add_argument("--limit", type=int, metavar="N", help="try only N tasks, search tasks first")
    parser.add_argument("--show-held-out", action="store_true", help="also show answers to held-out tasks")
    options.add_budget(parser)
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.evaluate import evaluate, score_sentence
    from siftloop.cli.output import note, say, say_json, tell, tell_rows, warn
    from siftloop.cli.progress import progress
    from siftloop.cli.summary import EXIT_STATUS
    from siftloop.core.excerpt import shorten
    from siftloop.core.phrases import one_line
    from siftloop.report.words import money

    with progress() as watch:
        result = evaluate(
            args.config,
            args.agent,
            reference=args.reference,
            overrides=options.overrides(args),
            watch=watch,
            predictions=args.predictions,
            out=args.out,
            limit=args.limit,
            show_held_out=args.show_held_out,
        )
    for warning in result.warnings:
        warn(warning)
    if args.json:
        say_json(result)
        return EXIT_STATUS[result.state]
    failures = [task.id for task in result.tasks if task.answer is not None]
    for task in result.tasks:
        score = "-" if task.score is None else f"{task.score:.4g}"
        say(f"{score:>6}  {task.id}  {task.error or task.note or ''}".rstrip())
        if task.id in failures[:MOST_FAILURES]:
            # With no expected answer, the work may lie in files, and silence is then no fault.
            answer = task.answer or (task.expected and "nothing")
            texts = {"Answered": answer, "Expected": task.expected, "Grader": task.feedback}
            rows = {name: one_line(shorten(text, MOST_CHARS)) for name, text in texts.items() if text}
            tell_rows(rows, " " * 8)
    cost = money(result.spent_usd)
    sentence = score_sentence(result)
    say(f"{sentence} Spent {cost}." if result.score is None else f"{sentence[:-1]}, for {cost}.")
    if len(failures) > MOST_FAILURES:
        note(f"The answers of {len(failures) - MOST_FAILURES:,} more failures are in --json and in --out.")
    if not args.show_held_out and (sealed := sum(task.held_out for task in result.tasks)):
        note(f"{sealed:,} of the tasks are held out for a verdict, so their answers need --show-held-out.")
    if args.out:
        path = shlex.quote(str(args.out))
        tell("Next:", f"  siftloop show {path} c0", f"  siftloop report {path}")
    return EXIT_STATUS[result.state]
