from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from siftloop.cli import options
from siftloop.cli.main import BAD_INPUT

if TYPE_CHECKING:
    from siftloop.api.check import Checkup
    from siftloop.api.forecast import Forecast


def add_arguments(parser: ArgumentParser) -> None:
    options.add_config(parser)
    options.add_budget(parser, "the budget of the run to come")
    parser.add_argument(
        "--spend",
        type=options.dollars,
        metavar="USD",
        help="a hard cap on the check itself (default: 5%% of the budget, up to $1; 0: only free checks)",
    )
    options.add_json(parser)


def execute(args: Namespace) -> int:
    from siftloop.api.check import check
    from siftloop.cli.output import note, say, say_json, tell, tell_rows, warn

    note("Making the free checks.")
    result = check(args.config, spend_usd=args.spend, overrides=options.overrides(args), tell=note)
    if args.json:
        say_json(result)
    else:
        say()
        tell_rows(_facts(result))
        say()
    for warning in result.warnings:
        warn(warning)
    for problem in result.problems:
        note(f"Problem: {problem}")
    if result.ok and result.trials and not args.json:
        tell("Nothing was found that would spoil a run. `siftloop run` starts it.")
    elif result.ok and not args.json:
        tell("No trial was run, so it is not known whether the agent works or what the budget buys.")
    return 0 if result.ok else BAD_INPUT


def _facts(result: Checkup) -> dict[str, str]:
    from siftloop.core.phrases import count
    from siftloop.report.words import duration, money, roughly

    rows = {"Tasks": f"{result.search_tasks:,} to search on, {result.held_out_tasks:,} held out"}
    if (ahead := result.forecast) and result.score is not None:
        many, few = ahead.trials_per_candidate
        score = f"{result.score:.0%}" if 0 <= result.score <= 1 else f"{result.score:.4g}"
        budget = money(result.budget_usd) if result.budget_usd else "A run"
        bought = _between(*map(roughly, ahead.candidates))
        rows |= {
            "The start": f"scores {score} in {count(result.trials, 'trial')}, "
            f"at {money(ahead.usd_per_trial)} and {ahead.seconds_per_trial:.1f} s a trial",
            f"{budget} buys": f"about {bought} {'candidate' if bought == '1' else 'candidates'} "
            f"in {_between(*map(duration, ahead.seconds))}, limited by {ahead.limited_by}",
            "Assuming": f"{money(ahead.usd_per_proposal)} a proposal with its votes (not measured), "
            f"and {_between(str(few), str(many))} trials a candidate",
            "The verdict": _confirmable(ahead),
        }
    rows["This check"] = f"spent {money(result.spent_usd)}"
    return rows


def _between(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"


def _confirmable(ahead: Forecast) -> str:
    on = f"on {ahead.verdict_tasks:,} tasks"
    if ahead.likely_gain is None:
        return f"{on}: too little is known or held out to say what gain it can confirm"
    if ahead.smallest_gain is None:
        return f"{on} usually confirms a gain of {ahead.likely_gain:.2g}"
    smallest, likely = (f"{100 * gain:.3g}" for gain in (ahead.smallest_gain, round(ahead.likely_gain, 2)))
    return f"{on}: the smallest gain it can confirm is {smallest} points, and it usually confirms {likely}"
