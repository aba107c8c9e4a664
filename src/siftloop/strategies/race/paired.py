"""The search for cheap trials: test each child against its parent, merge what gains, and build on it."""

import math

from siftloop.core.events import Standings
from siftloop.core.jobs import Merge, Trial
from siftloop.core.search import MOST_BARREN_PROPOSALS, Candidate
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.race import line as labels
from siftloop.strategies.race.breeding import THEMES, Evidence, breed
from siftloop.strategies.race.context import DecisionContext
from siftloop.strategies.race.line import Line
from siftloop.strategies.race.pairs import Pair
from siftloop.strategies.race.results import PROBE
from siftloop.strategies.race.screening import audit, audited_tasks, screen_child

GENERATIONS = 12
"""While time allows, proposals run side by side only so far that the money covers so many rounds of them."""
DEAR_PROPOSAL_USD = 3
FLAWLESS = "{} passes every search task that it was given. To find more, add harder ones."
MOST_PROBES = 10
STALLS_PER_APPROACH = 2
PATIENCE, BLIND_PATIENCE = 10, 3
"""The search ends after so many children in a row with no gain, or fewer if it has no failure to show."""


def next_job(context: DecisionContext, line: Line) -> Decision | None:
    if step := _merge(context, line):
        return step
    for child in sorted(line.pending, key=lambda each: not _is_merge(each)):
        if not any(job.parent == child.id for job in context.merges) and (
            step := screen_child(context, line, child)
        ):
            return step
    if _has_room(context, line) and not conclusion(context, line):
        return _breed(context, line)
    if context.proposals or context.merges or line.pending or line.head is line.pick:
        return None
    return audit(context, line.head, line.pick)


def standings(context: DecisionContext, line: Line) -> Standings:
    pick = line.pick
    # The money or the time may have ended before the ruling.
    for each in (line.head, *line.pending):
        pair = Pair.of(context, each, pick)
        is_tested = each is line.head or 2 * pair.unseen.tasks >= len(audited_tasks(context))
        if each is not pick and is_tested and pair.is_better and not context.results.is_blind(each):
            pick = each
    return Standings(pick.id, conclusion=conclusion(context, line))


def conclusion(context: DecisionContext, line: Line) -> str:
    """Why nothing more is worth proposing, if that is so."""
    state, head = context.state, line.head
    cells = [context.results.own(head).get(task) for task in context.split.order]
    if all(cell and not state.fell_short(cell.score) for cell in cells) and not state.broken_condition(head):
        return FLAWLESS.format(head.id)
    if line.stalls >= max(PATIENCE, state.proposals // 2):
        return f"{line.stalls} children in a row gained nothing, though the approach was changed."
    if all(each.state == "rejected" for each in state.candidates[-MOST_BARREN_PROPOSALS:]):
        reason = state.candidates[-1].reason
        return f"{MOST_BARREN_PROPOSALS} children in a row were rejected. The last one: {reason}"
    if line.stalls >= BLIND_PATIENCE and not Evidence(context, head, (), 1).failures:
        return f"{head.id} passes every task that improvers may see. To find more, add tasks."
    return ""


def _merge(context: DecisionContext, line: Line) -> Decision | None:
    """Git first. All waiting gains go into one candidate before that is tested."""
    merges = [each for each in line.pending if _is_merge(each)]
    for each in merges:
        if any(child.state != "rejected" for child in each.children):
            return Ruling(each.id, label=labels.MERGED)
    if context.merges or any(each.runs or context.busy[each.id] for each in merges):
        return None
    target = (merges or [line.head])[-1]
    donor = next((each for each in _unmerged(context, line) if each.id not in context.conflicted), None)
    return Merge(target.id, donor.id) if donor and not target.descends_from(donor) else None


def _breed(context: DecisionContext, line: Line) -> Decision | None:
    state, head = context.state, line.head
    # Tests and merges are short beside a proposal, which had better start from what they yield.
    if line.pending or context.merges or (ways := _breadth(context) - len(context.proposals)) <= 0:
        return None
    if step := _full_marks(context, head) or _probe(context):
        return step
    donor = next((each for each in _unmerged(context, line) if each.id in context.conflicted), None)
    taken = {task for job in context.proposals for task in state.aimed_at(job)}
    approach = (line.stalls + len(context.proposals) * bool(line.stalls)) // STALLS_PER_APPROACH
    # The approaches come round in this order: as usual, another theme, another branch, simplify, rewrite.
    themes = ("", THEMES[0], "", *THEMES[1:])
    parent = approach % len(themes) == 2 and _other_branch(context, line)
    return breed(
        context, parent or head, theme=themes[approach % len(themes)], donor=donor, taken=taken, ways=ways
    )


def _probe(context: DecisionContext) -> Trial | None:
    """Before any task is shown, see whether the start's passes hold."""
    start, results = context.state.start, context.results
    if context.state.proposals or results.repeats > 2 * results.changes + 1 or context.busy[start.id] > 1:
        return None
    passes = (task for task, cell in results.own(start).items() if cell.score >= 1 and start.runs[task] == 1)
    task = next((task for task in passes if task in context.split.place), None)
    return None if task is None or results.repeats >= MOST_PROBES else Trial(start.id, task, label=PROBE)


def _full_marks(context: DecisionContext, head: Candidate) -> Decision | None:
    """A head that has lost no mark runs the unshown tasks too, since there may be nothing left to gain."""
    if (
        head.total_score < len(head.trials)
        or context.state.highest > 1
        or len(head.trials) < len(context.shown)
    ):
        return None
    task = next((task for task in context.split.order if task not in head.runs), None)
    return None if task is None else context.trial(head, task)


def _other_branch(context: DecisionContext, line: Line) -> Candidate | None:
    """The child that was passed over with most wins that the head lacks."""
    others = [
        each for each in context.state.candidates[-30:] if each.label == labels.NO_GAIN and not each.draws
    ]
    pairs = [Pair.of(context, each, line.head) for each in others]
    hopeful = [
        pair for pair in pairs if 0 < len(pair.seen.won) >= len(pair.seen.lost) / 2 and not pair.memorises
    ]
    return max(hopeful, key=lambda pair: len(pair.seen.won)).one if hopeful else None


def _unmerged(context: DecisionContext, line: Line) -> list[Candidate]:
    used = {job.donor for job in context.proposals}
    return [each for each in line.donors if each.id not in context.results.donors and each.id not in used]


def _breadth(context: DecisionContext) -> int:
    state, prices = context.state, context.prices
    if not state.tallies["propose"].count:  # Nothing is known yet of what one costs.
        rushed = 1 + int(state.budget_usd / DEAR_PROPOSAL_USD) if state.limits.max_minutes else 1
        return min(rushed, state.limits.workers)
    if prices.short_of_time:
        return state.limits.workers
    merges = state.tallies["merge"].count
    clean = (merges - len(state.conflicts) + 1) / (merges + 1)
    unhurried = int(clean * min(prices.expected_proposals, 1e6) / GENERATIONS)
    return math.ceil(min(max(unhurried, prices.proposals_at_once, 1), state.limits.workers))


def _has_room(context: DecisionContext, line: Line) -> bool:
    """For one more child and its test, and then for the last audit."""
    prices, audited = context.prices, len(audited_tasks(context))
    tested = min(prices.allowance / 2, len(context.shown))
    return prices.room_for_children(math.ceil(tested), then=audited + math.ceil(tested) * len(line.pending))


def _is_merge(candidate: Candidate) -> bool:
    return isinstance(candidate.made_by, Merge)
