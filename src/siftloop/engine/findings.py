"""What a verdict says beside its test: the figures, their parts, and the conditions."""

from collections.abc import Iterable
from statistics import fmean

from siftloop.core.events import JobEnded, Outcome, Verdict
from siftloop.core.labels import worse_labels
from siftloop.core.phrases import listed
from siftloop.core.state import RunState
from siftloop.engine.pairs import Pairs

MOST_LABELS_NAMED = 10


def describe(
    state: RunState,
    pairs: Pairs,
    doubted: Pairs,
    outcome: Outcome,
    interval: tuple[float, float],
    remarks: Iterable[str] = (),
) -> Verdict:
    """`doubted` also holds the pick's answers that could not be graded."""
    scores, labels, objective = pairs.scores, state.plan.labels, state.objective
    before, after = (_means(_metrics(state, _ends(pairs, side))) for side in (0, 1))
    unmet = _unmet(state, _ends(doubted, 1))
    lost = worse_labels((labels[task], *own[0]) for task, own in pairs.by_task.items() if task in labels)
    notes = list(remarks)
    if unmet:
        notes.append(f"The new agent breaks a condition, so no gain is claimed: {'; '.join(unmet.values())}.")
    if mended := [why for name, why in objective.unmet(before).items() if name not in unmet]:
        notes.append(f"It meets a condition that the starting agent breaks: {'; '.join(mended)}.")
    if lost:
        notes.append(_about_labels(lost, not state.plan.metric and outcome != "worse"))
    if all(old == new for items in pairs.by_task.values() for old, new in items):
        notes.append("It is an exact tie: both agents have the same score on every task.")
    if pairs.ungraded:
        notes.append(
            f"On {pairs.ungraded} of the tasks only the new agent's answer could not be graded. The scores "
            "leave those out, but the interval's lower end and any condition count them as the worst."
        )
    return Verdict(
        outcome="inconclusive" if unmet and outcome != "worse" else outcome,
        tasks=sum(scores.sizes),
        groups=len(scores.sizes),
        repeats=max(len(side) for sides in pairs.trials.values() for side in sides),
        before_score=objective.orient(scores.mean(scores.before)),
        after_score=objective.orient(scores.mean(scores.after)),
        gain=scores.mean(scores.gains),
        interval=interval,
        before_usd_per_task=pairs.usd.mean(pairs.usd.before),
        after_usd_per_task=pairs.usd.mean(pairs.usd.after),
        level=state.looks[-1].level,
        total_error=state.total_error,
        reason=" ".join(notes) or None,
        worse_labels=lost,
        metrics={
            name: {"before": before.get(name), "after": after.get(name)} for name in sorted(before | after)
        },
        slices=_slices(state, pairs),
        unmet=list(unmet),
    )


def _ends(pairs: Pairs, side: int) -> list[JobEnded]:
    return [end for sides in pairs.trials.values() for end in sides[side]]


def _metrics(state: RunState, ends: Iterable[JobEnded]) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    for end in ends:
        for name, value in state.metrics(end, held_out=True).items():
            values.setdefault(name, []).append(value)
    return values


def _means(values: dict[str, list[float]]) -> dict[str, float]:
    return {name: fmean(each) for name, each in values.items()}


def _unmet(state: RunState, ends: list[JobEnded]) -> dict[str, str]:
    """An unsafe answer is just what a grader's content filter would refuse."""
    values, ungraded = _metrics(state, ends), sum(end.sequel != "count" for end in ends)
    for condition in state.objective.conditions:
        if (seen := values.get(condition.metric)) and condition.metric not in ("usd", "seconds"):
            seen += [min(0.0, *seen) if ">" in condition.comparison else max(1.0, *seen)] * ungraded
    return state.objective.unmet(_means(values))


def _slices(state: RunState, pairs: Pairs) -> dict[str, dict[str, float]]:
    items: dict[str, list[tuple[float, float]]] = {}
    for task, own in pairs.by_task.items():
        if name := state.plan.slices.get(task):
            items.setdefault(name, []).extend(own)
    return {
        name: {
            side: state.objective.orient(fmean(scores))
            for side, scores in zip(("before", "after"), zip(*items[name], strict=True), strict=True)
        }
        for name in sorted(items)
    }


def _about_labels(lost: dict[str, dict[str, float]], is_hidden: bool) -> str:
    """`is_hidden` if the score does not show the fall."""
    falls = [f"{label[:60]!r} from {own['before']:.0%} to {own['after']:.0%}" for label, own in lost.items()]
    named = listed(falls, MOST_LABELS_NAMED)
    advice = ' To weigh every label alike, set tasks.metric to "balanced_accuracy" or "macro_f1".'
    return f"Right answers fell for the label{'s' * (len(lost) > 1)} {named}.{advice * is_hidden}"
