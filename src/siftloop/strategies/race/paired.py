"""The search for cheap trials: test each child against its parent, merge what gains, and build on it."""

import math
from functools import partial

from siftloop.core.events import Standings
from siftloop.core.jobs import Merge, Trial
from siftloop.core.search import MOST_BARREN_PROPOSALS, Candidate
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.race import line as labels
from siftloop.strategies.race.breeding import APPROACHES, OTHER_BRANCH, breed
from siftloop.strategies.race.context import DecisionContext
from siftloop.strategies.race.evidence import Evidence
from siftloop.strategies.race.line import Line, is_merge
from siftloop.strategies.race.pairs import Pair
from siftloop.strategies.race.prices import BASE_TRIALS
from siftloop.strategies.race.results import PROBE
from siftloop.strategies.race.screening import audit, audited_tasks, screen_child, was_audited

GENERATIONS = 12
"""While time allows, proposals run side by side only so far that the money covers so many rounds of them."""
FLAWLESS = "{} passes every search task that it was given. To find more, add harder ones."
MOST_PROBES = 10
LAST_ROUNDS = 2
STALLS_PER_APPROACH = 2
PATIENCE, SHORT_PATIENCE = 10, 3
"""The search ends after so many children in a row with no gain, or fewer if it has nothing new to show."""


def next_job(context: DecisionContext, line: Line) -> Decision | None:
    if step := _merge(context, line):
        return step
    if step := _audit_with_the_last_money(context, line):
        return step
    being_merged = {job.parent for job in context.merges}
    for child in sorted(line.pending, key=lambda each: not is_merge(each)):
        if child.id not in being_merged and (step := screen_child(context, line, child)):
            return step
    if not _has_room(context, line) or conclusion(context, line):
        return _last_audit(context, line)
    # The next proposals may take every slot and outlast the time. With no audit the start stays the pick.
    is_urgent = line.pick is context.state.start and context.prices.rounds_left < LAST_ROUNDS
    return (_last_audit(context, line) if is_urgent else None) or _breed(context, line)


def standings(context: DecisionContext, line: Line) -> Standings:
    pick, enough = line.pick, len(audited_tasks(context)) / 2
    head = next((each for each in line.since_the_pick if each.trials), None)  # A merge may have none.
    # The money or the time may have ended before the ruling.
    for each in (*reversed(line.since_the_pick), *line.pending):
        if each is head or was_audited(context, each):
            pair = Pair.of(context, each, pick)
            is_tested = each is head or pair.unseen.tasks >= enough
            if is_tested and pair.is_better and not context.results.is_blind(each):
                pick = each
    return Standings(pick.id, conclusion=conclusion(context, line))


def conclusion(context: DecisionContext, line: Line) -> str:
    """Why nothing more is worth proposing, if that is so."""
    state, head = context.state, line.head
    cells = map(context.results.own(head).get, context.split.order)
    if all(cell and not state.fell_short(cell.score) for cell in cells) and not state.broken_condition(head):
        return FLAWLESS.format(head.id)
    if line.stalls >= max(PATIENCE, state.proposals // 2):
        return f"{line.stalls} children in a row gained nothing, though the approach was changed."
    if all(each.state == "rejected" for each in state.candidates[-MOST_BARREN_PROPOSALS:]):
        reason = state.candidates[-1].reason
        return f"{MOST_BARREN_PROPOSALS} children in a row were rejected. The last one: {reason}"
    if line.stalls >= SHORT_PATIENCE and (evidence := Evidence(context, head)).is_exhausted:
        but = f", but for {len(evidence.failures)} that no change has mended" if evidence.failures else ""
        return f"{head.id} passes every task that improvers may see{but}. To find more, add tasks."
    return ""


def _merge(context: DecisionContext, line: Line) -> Decision | None:
    """Git first. All waiting gains go into one candidate before that is tested."""
    merges = [each for each in line.pending if is_merge(each)]
    for each in merges:
        if any(child.state != "rejected" for child in each.children):
            return Ruling(each.id, label=labels.MERGED)
    if context.merges or any(each.runs or context.busy[each.id] for each in merges):
        return None
    target = (merges or [line.head])[-1]
    donor = next((each for each in _unmerged(context, line) if each.id not in context.conflicted), None)
    return Merge(target.id, donor.id) if donor and not target.descends_from(donor) else None


def _breed(context: DecisionContext, line: Line) -> Decision | None:
    # Tests and merges are short beside a proposal, which had better start from what they yield.
    if (line.pending or context.merges) and not context.prices.is_hurried:
        return None
    if (ways := _breadth(context) - len(context.proposals) - len(line.pending) // 2) <= 0:
        return None
    if step := _full_marks(context, line.head) or _probe(context):
        return step
    donor = next((each for each in _unmerged(context, line) if each.id in context.conflicted), None)
    approach = (line.stalls + len(context.proposals) * bool(line.stalls)) // STALLS_PER_APPROACH
    parent = (approach % len(APPROACHES) == OTHER_BRANCH and _other_branch(context, line)) or line.head
    if context.is_one_shot:  # Any of them may be the one that ends in time.
        return breed(context, parent)
    ask = partial(breed, context, parent, approach=approach, donor=donor, ways=ways)
    # With nothing under way, the failures that a donor has mended can only wait for this very proposal.
    return ask(taken=_taken(context, line)) or (None if context.state.running else ask())


def _taken(context: DecisionContext, line: Line) -> set[str]:
    """The failures that changes on their way to the head are to mend, or have mended."""
    state, results, taken = context.state, context.results, context.aimed_at
    taken.update(task for each in line.pending for task in results.aimed_at(each, state))
    for donor in line.donors:
        if donor.id not in results.donors or any(each.descends_from(donor) for each in line.pending):
            taken.update(trial.task for trial in donor.trials if not state.fell_short(trial.score))
    return taken


def _audit_with_the_last_money(context: DecisionContext, line: Line) -> Trial | None:
    """Without it all the gains since the pick could be lost, so it comes before another child's test."""
    if line.head is line.pick:
        return None
    usd = (_audit_trials(context, line) + 1) * context.state.price("trial")
    return None if context.state.remaining_usd > usd else audit(context, line.head, line.pick)


def _audit_trials(context: DecisionContext, line: Line) -> int:
    tasks = audited_tasks(context)
    return len(tasks) + sum(task not in line.pick.runs for task in tasks)


def _last_audit(context: DecisionContext, line: Line) -> Trial | None:
    if line.head is line.pick:
        return None
    if not (context.proposals or context.merges or line.pending):
        return audit(context, line.head, line.pick)
    # Time may end before the last children do, so what has been gained so far is audited meanwhile.
    runner = next((each for each in line.since_the_pick if was_audited(context, each)), line.head)
    return audit(context, runner, line.pick) if context.prices.is_hurried else None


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
    if context.state.highest > 1 or not len(context.shown) <= len(head.trials) <= head.total_score:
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
    merges = state.tallies["merge"].count
    clean = (merges - len(state.conflicts) + 1) / (merges + 1)
    unhurried = int(clean * min(prices.expected_proposals, 1e6) / GENERATIONS)
    return math.ceil(min(max(unhurried, prices.proposals_at_once, 1), state.limits.workers))


def _has_room(context: DecisionContext, line: Line) -> bool:
    """For one more child and its test, and then for the last audit."""
    prices = context.prices
    tested = math.ceil(min(BASE_TRIALS + prices.allowance / 2, len(context.shown)))
    if prices.room_for_children(tested, then=_audit_trials(context, line) + tested * len(line.pending)):
        return True
    # A short test and audit are better than a search with no child.
    return not context.state.proposals and prices.room_for_children(BASE_TRIALS)
