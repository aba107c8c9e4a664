"""How a run stands, in words: what was gained, what it cost and what to type next."""

import shlex

from siftloop.api.status import Run, read_run
from siftloop.cli.main import INTERRUPTED, PAUSED
from siftloop.cli.output import say_json, short_path, tell
from siftloop.core.phrases import count
from siftloop.core.search import START
from siftloop.report.judging import judge_sentences
from siftloop.report.words import (
    SPENT_ON,
    duration,
    evaluation_sentence,
    money,
    saving,
    spending,
    verdict_details,
    verdict_parts,
    verdict_sentence,
)
from siftloop.store.folder import RunFolder

EXIT_STATUS = {"finished": 0, "running": 0, "paused": PAUSED, "interrupted": INTERRUPTED}
NEARLY_SPENT = 0.7
"""Of the budget. A quarter may be kept for the next verdict, which leaves the search next to nothing."""


def print_summary(run: Run, *, as_json: bool = False, quick: bool = False) -> int:
    """`quick` leaves out the judge's record, which takes another reading of the run and some algebra."""
    if as_json:
        say_json(run)
    else:
        judging = [] if quick else judge_sentences(RunFolder(run.path).state().search, brief=True)
        tell(*_standing(run), *judging, _cost(run), *_next_steps(run))
    return EXIT_STATUS[run.state]


def _standing(run: Run) -> list[str]:
    if run.kind != "search":
        return [evaluation_sentence(run.state, run.conclusion), *filter(None, [run.reason])]
    rejected = sum(candidate.state == "rejected" for candidate in run.candidates[1:])
    children = count(len(run.candidates) - 1, "candidate")
    trials = sum(candidate.trials for candidate in run.candidates)
    lines = [
        f"{run.strategy}, {run.state} after {duration(run.seconds)}: {children}"
        f"{f' ({rejected:,} rejected)' if rejected else ''} and {count(trials, 'search trial')}."
    ]
    if run.limits_reached and run.state == "finished":
        limits = " and ".join(f"{key} = {value:g}" for key, value in run.limits_reached.items())
        lines.append(f"The search ended at {limits}.")
    if run.conclusion:
        lines.append(run.conclusion)
    if (waiting := _untried(run)) and run.state == "finished":
        lines.append(f"What you added has not had its trials: {', '.join(waiting)}.")
    if others := [f"{pick} by {rule}" for rule, pick in run.other_picks.items()]:
        lines.append(f"Picks: {', '.join(others)}.")
    if run.verdict:
        return [
            *lines,
            verdict_sentence(run.verdict, run.best),
            *verdict_details(run.verdict),
            *verdict_parts(run.verdict),
        ]
    return [*lines, *([run.reason] if run.reason else []), f"{run.best} leads so far; that is not confirmed."]


def after_steering(folder: RunFolder, *, candidate: bool) -> list[str]:
    """What follows from a candidate or a note that has just been given."""
    run, state = read_run(folder), folder.state()
    lines = []
    if not state.blind:
        lines.append("A verdict has shown the held-out tasks, so later ones are marked as no longer blind.")
    if run.state == "running" and state.searching:
        return lines
    if run.state == "running":
        lines.append("The search has ended, and its verdict is being checked. After that:")
    elif run.state == "finished" and not candidate:
        lines.append("The search has ended. It goes on if you resume it with a higher --budget or limit.")
        return lines
    return [*lines, *(["Next:"] if run.state != "running" else []), f"  siftloop resume {_typed(run)}"]


def _untried(run: Run) -> list[str]:
    return [each.id for each in run.candidates if each.added and each.state == "pending"]


def _typed(run: Run) -> str:
    return shlex.quote(short_path(run.path))


def _cost(run: Run) -> str:
    parts = ", ".join(f"{money(usd)} on {SPENT_ON[what]}" for what, usd in run.spent_by.items() if usd)
    held = f" Another {money(run.unconfirmed_usd)} is held for dropped calls." if run.unconfirmed_usd else ""
    saved = saving(run.saved_usd)
    return f"Spent {spending(run.spent_usd, run.budget_usd)}{': ' if parts else ''}{parts}.{saved}{held}"


def _next_steps(run: Run) -> list[str]:
    path = _typed(run)
    if run.state == "running":
        steps = [f"view {path}"]
    elif run.kind != "search":
        steps = [f"show {path} {START}", f"report {path}"]
    elif run.state != "finished":
        needed = run.needed_budget_usd
        steps = [f"resume {path} --budget {needed:.10g}" if needed else f"resume {path}"]
    elif run.best == START or (run.verdict and run.verdict.outcome == "worse"):
        steps = [f"report {path}"]
    else:
        steps = [f"export {path} better-agent", f"report {path}"]
    if run.state == "finished" and _untried(run):
        steps.append(f"resume {path}")
    elif run.state == "finished" and (more := _more(run)):
        steps.append(f"resume {path} {more}")
    return ["Next:", *(f"  siftloop {step}" for step in steps)]


def _more(run: Run) -> str:
    """What a resume must be given to do anything, if it has something left to do."""
    is_open = bool(run.verdict and run.verdict.outcome in ("inconclusive", "unconfirmed"))
    is_spent = run.spent_usd + run.unconfirmed_usd > NEARLY_SPENT * run.budget_usd > 0
    if run.conclusion or not (run.limits_reached or (is_open and is_spent)):
        return ""
    limits = [f"--set {key}={2 * value}" for key, value in run.limits_reached.items()]
    return " ".join([f"--budget {2 * run.budget_usd:g}"] * is_spent + limits)
