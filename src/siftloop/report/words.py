"""The sentences that the terminal and the page share."""

from siftloop.core.events import Verdict
from siftloop.core.phrases import count, one_line
from siftloop.core.search import Candidate
from siftloop.core.state import RunState

MOST_ROWS = 12
SPENT_ON = {
    "propose": "proposals",
    "judge": "judging",
    "trial": "trials",
    "verdict": "the verdict",
    "interrupted": "what was in flight at a crash",
}


def money(usd: float) -> str:
    return f"${usd:,.2f}" if usd == 0 or usd >= 0.1 else f"${usd:.{_places(usd)}f}"


def spending(spent_usd: float, budget_usd: float) -> str:
    """Where every call is free, there need be no budget."""
    return f"{money(spent_usd)} of {money(budget_usd)}" if budget_usd else money(spent_usd)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def roughly(number: int) -> str:
    """Two digits, for a forecast that rests on assumed sizes."""
    return f"{float(f'{number:.2g}'):,.0f}"


def origin(candidate: Candidate) -> str:
    if not candidate.parent:
        return "the starting agent"
    if candidate.donor:
        return f"a merge of {candidate.parent.id} and {candidate.donor.id}"
    return "added by hand" if candidate.added else f"child of {candidate.parent.id}"


def scores_are_shares(state: RunState) -> bool:
    """Whether all scores in sight lie between 0 and 1, and so read best as percentages."""
    held_out = (state.verdict.before_score, state.verdict.after_score) if state.verdict else ()
    return all(0 <= (score or 0) <= 1 for score in (state.search.lowest, state.search.highest, *held_out))


def score_text(state: RunState, score: float, se: float | None = None) -> str:
    """`score` is as a strategy sees it, and the text is on the task's own scale."""
    shown = state.objective.orient(score)
    if scores_are_shares(state):
        return f"{shown:.1%}" + (f" ± {100 * se:.1f}" if se else "")
    return f"{shown:.4g}" + (f" ± {se:.2g}" if se else "")


def verdict_sentence(verdict: Verdict, best: str = "the new agent", noun: str = "held-out task") -> str:
    if verdict.outcome == "unchanged":
        return "Unchanged: the starting agent stays the best."
    before, after, gain, interval = verdict.before_score, verdict.after_score, verdict.gain, verdict.interval
    if before is None or after is None or gain is None or interval is None:
        return f"Unconfirmed: {best} led the search, but that was not checked."
    kind, sign = "gain", "+"
    if verdict.outcome == "worse" and interval[1] < 0:
        kind, sign, gain, interval = "loss", "", -gain, (-interval[1], -interval[0])
    if all(0 <= score <= 1 for score in (before, after)):
        scores = f"{after:.1%} against {before:.1%}"
        change, low, high = (f"{100 * value:{sign}.1f}" for value in (gain, *interval))
        change += " points"
    else:
        scores = f"{after:.4g} against {before:.4g}"
        change, low, high = (f"{value:{sign}.3g}" for value in (gain, *interval))
    confidence = f"{100 * (1 - (verdict.level or 0.05)):g}%"
    return (
        f"{verdict.outcome.capitalize()}: on {count(verdict.tasks, noun)} {best} scores {scores} before, "
        f"a {kind} of {change} ({confidence} interval {low} to {high})."
    )


def verdict_details(verdict: Verdict) -> list[str]:
    lines = [verdict.reason] if verdict.reason else []
    if verdict.outcome == "inconclusive" and not verdict.unmet:
        lines.append("The interval includes zero: chance could explain this, so no gain is claimed.")
    if verdict.groups and verdict.groups < verdict.tasks:
        lines.append(f"Related tasks count as one: these form {count(verdict.groups, 'group')}.")
    if (verdict.repeats or 1) > 1:
        lines.append(f"Each agent had each task {verdict.repeats} times.")
    if not verdict.blind:
        lines.append(
            "This verdict is no longer blind: the search was steered by hand after an earlier verdict had "
            "shown the held-out tasks. Confirm it on new ones."
        )
    before, after = verdict.before_usd_per_task or 0, verdict.after_usd_per_task or 0
    if before or after:
        lines.append(f"Cost per task: {money(before)} before, {money(after)} after.")
    if verdict.total_error and verdict.total_error != verdict.level:
        lines.append(
            "The held-out tasks were used more than once. Over all those looks, the chance of a false claim "
            f"is at most {100 * verdict.total_error:g}%."
        )
    return lines


def verdict_rows(verdict: Verdict) -> list[tuple[str, str, str]]:
    """Each metric, then the slices that fared worst: its name, and its figure before and after."""
    sign = 1 if ((verdict.after_score or 0) - (verdict.before_score or 0)) * (verdict.gain or 0) >= 0 else -1
    slices = sorted(verdict.slices.items(), key=lambda each: sign * (each[1]["after"] - each[1]["before"]))
    rows = [
        (
            f"Metric {name}",
            *("none" if own[side] is None else f"{own[side]:.4g}" for side in ("before", "after")),
        )
        for name, own in list(verdict.metrics.items())[:MOST_ROWS]
    ]
    rows += [(f"Slice {name}", *score_pair(own["before"], own["after"])) for name, own in slices[:MOST_ROWS]]
    return [(one_line(name)[:80], before, after) for name, before, after in rows]


def verdict_parts(verdict: Verdict) -> list[str]:
    lines = [f"{name}: {before} before, {after} after." for name, before, after in verdict_rows(verdict)]
    more = max(len(verdict.metrics), len(verdict.slices)) > MOST_ROWS
    return lines + ["The other metrics and slices are in --json."] * more


def score_pair(before: float, after: float) -> tuple[str, str]:
    style = ".1%" if 0 <= before <= 1 and 0 <= after <= 1 else ".4g"
    return format(before, style), format(after, style)


def saving(usd: float) -> str:
    return f" Answering repeated calls from the record saved {money(usd)}." if usd else ""


def evaluation_sentence(state: str, score: str | None) -> str:
    return f"An evaluation, {state}. {score or ''}".strip()


def _places(usd: float) -> int:
    """Enough decimal places for two digits."""
    return next((places for places in range(3, 9) if usd >= 10 ** (1 - places)), 9)
