"""Screening one child in the paired search: what it aimed at, what it might break, then the unshown tasks."""

from collections import Counter
from itertools import chain, islice, zip_longest

from siftloop.core.endings import Ending
from siftloop.core.jobs import Prepare, Trial
from siftloop.core.search import Candidate
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.race import line as labels
from siftloop.strategies.race.context import DecisionContext
from siftloop.strategies.race.kinds import in_turn
from siftloop.strategies.race.line import Line, is_merge
from siftloop.strategies.race.pairs import Difference, Pair
from siftloop.strategies.race.results import Cell

PASSES_SHARE, AIMED_SHARE = 0.25, 0.25
"""Of a child's allowance."""
FEWEST_AUDITED, MOST_AUDITED = 16, 200
"""An audit's unshown tasks. Between these, it has as many as one child's trials."""
AUDITS_SHARE = 0.25
"""What audits may take, as a share of all children's trials."""
FIRST_BATCH = 4
FEWEST_TRIALS = 2
NEVER_FAILED = "never failed"


def screen_child(context: DecisionContext, line: Line, child: Candidate) -> Decision | None:
    """Its next trial, or the ruling on it. None while it waits for results."""
    if not child.checked and not child.runs:
        return None if context.busy[child.id] else Prepare(child.id)
    base = next(each for each in child.lineage()[1:] if each.label != labels.MERGED)
    if len(child.trials) >= FEWEST_TRIALS and _only_crashes(child) and not _only_crashes(base):
        return None if context.busy[child.id] else Ruling(child.id, "It crashed in every trial.")
    pair = Pair.of(context, child, base)
    if not _is_hopeless(pair.seen):
        if task := _next_task(context, child, base):
            return context.trial(child, task) if _has_room(context, child) else None
        if pair.seen.lost and (step := _confirm(context, pair, pair.seen)):
            return step
    if _is_waiting(context, child, base) and not was_audited(context, child):
        return None
    if context.results.is_blind(child):
        return Ruling(child.id, "It has stopped reading the task: it has one answer or one request for all.")
    is_hopeful = pair.seen.expected_net >= 0 or pair.by_conditions > 0
    if is_hopeful and _is_due_for_audit(context, line, child) and (step := audit(context, child, line.pick)):
        return step
    if _is_waiting(context, child, base) or _is_waiting(context, child, line.pick):
        return None
    return Ruling(child.id, label=_label(context, line, pair))


def audit(context: DecisionContext, runner: Candidate, pick: Candidate) -> Trial | None:
    """The next trial that sets the two side by side on unshown tasks."""
    for task in audited_tasks(context):
        for each in (runner, pick):
            if task not in each.runs:
                return context.trial(each, task)
    pair = Pair.of(context, runner, pick)
    return _confirm(context, pair, pair.unseen)


def audited_tasks(context: DecisionContext) -> list[str]:
    """From the end of the order, where tasks stay unshown."""
    count = min(max(context.prices.allowance, FEWEST_AUDITED), MOST_AUDITED)
    return context.unshown[::-1][: int(count)]


def was_audited(context: DecisionContext, candidate: Candidate) -> bool:
    """Or is being."""
    return context.unshown[-1] in candidate.runs


def _next_task(context: DecisionContext, child: Candidate, base: Candidate) -> str | None:
    """What it aimed at and what it might break take turns. Where trials are cheap, it runs all the rest."""
    known = {task: cell for task in context.shown if (cell := context.results.known(base, task))}
    if not (untried := next((task for task in known if task not in child.runs), None)):
        return None
    aimed, allowance = _aimed(context, child, known), context.prices.allowance_of(child, untried)
    rest = [task for task in known if task not in aimed]
    if allowance >= len(known):
        first, second = list(aimed), rest
    elif (
        is_merge(child) and context.prices.is_hurried
    ):  # Its parts were tested, so it need only be seen to work.
        first, second = _sample(context, list(aimed))[:FEWEST_TRIALS], []
    else:
        own = context.results.own(child)
        has_won = any(own[task].score > known[task].score for task in aimed if task in own)
        enough = int(max(AIMED_SHARE * allowance, FIRST_BATCH)) if has_won or context.busy[child.id] else None
        first = _sample(context, list(aimed))[:enough]
        second = _at_risk(context, rest, known)[: round(PASSES_SHARE * allowance)]
    turns = chain.from_iterable(zip_longest(first, second))
    return next((task for task in turns if task and task not in child.runs), None)


def _aimed(context: DecisionContext, child: Candidate, known: dict[str, Cell]) -> dict[str, None]:
    """A merge aims at what its donors won too, and the user's own version at any failure."""
    state, results = context.state, context.results
    failed = [task for task, cell in known.items() if state.fell_short(cell.score)]
    if child.added:
        return dict.fromkeys(failed)
    brought = [task for task in failed if child.donor and _differs(context, child, task, known[task])]
    return dict.fromkeys(task for task in (*brought, *results.aimed_at(child, state)) if task in known)


def _differs(context: DecisionContext, child: Candidate, task: str, base: Cell) -> bool:
    cell = context.results.known(child, task)
    return bool(cell and (cell.score > base.score or task in child.runs))


def _at_risk(context: DecisionContext, tasks: list[str], known: dict[str, Cell]) -> list[str]:
    """The passes. What a child has lost before, or was mended once, is the likeliest to break."""
    results = context.results
    passes = [task for task in tasks if not context.state.fell_short(known[task].score)]
    passes.sort(key=lambda t: (t not in results.fragile, t not in results.symptoms, known[t].trials[-1].job))
    return _sample(context, passes)


def _sample(context: DecisionContext, tasks: list[str]) -> list[str]:
    """A kind counts by all that ever failed so, since few of them were run again once it was mended."""
    symptoms = context.results.symptoms
    sizes = {kind: count for kind, count in Counter(symptoms.values()).items() if kind}
    return in_turn(tasks, lambda task: symptoms.get(task, NEVER_FAILED), sizes)


def _confirm(context: DecisionContext, pair: Pair, found: Difference) -> Trial | None:
    """Run both again where they differ, unless the answer is clear or repeats are known to tell nothing."""
    has_all = len(context.results.own(pair.one)) == len(pair.one.runs)
    if not has_all or (found.is_clear and found.net > 0):
        return None
    results, repeats = context.results, context.results.repeats_tell
    # A loss that is like no other is the likeliest to be luck. Until luck is seen, one will do.
    alike = Counter(results.symptoms.get(task) for task in found.lost)
    lost = sorted(found.lost, key=lambda task: alike[results.symptoms.get(task)])
    most = max(FIRST_BATCH, int(context.prices.allowance / 2)) if results.changes else 1
    for task in islice(chain(lost, found.won), most):
        for each in (pair.other, pair.one):
            # With no run of its own, the parent may have lost this task already.
            if each.runs.get(task, 0) < (2 if repeats else task in found.lost):
                return context.trial(each, task)
    return None


def _is_due_for_audit(context: DecisionContext, line: Line, child: Candidate) -> bool:
    tasks, state, prices = audited_tasks(context), context.state, context.prices
    is_free = prices.allowance_of(child, tasks[0]) >= len(context.shown) + len(tasks)
    if child.added or is_free or was_audited(context, child):
        return True
    if context.prices.is_hurried or not child.descends_from(line.head):
        return False
    audited = [each for each in state.candidates[1:] if was_audited(context, each)]
    is_affordable = (len(audited) + 1) * len(tasks) <= AUDITS_SHARE * prices.allowance * state.proposals
    return not audited or (is_affordable and not any(each.state == "pending" for each in audited))


def _label(context: DecisionContext, line: Line, pair: Pair) -> str:
    """`pair` sets the child against what it was made from."""
    child, head, gain = pair.one, line.head, pair.gain
    is_ahead, is_best = child.descends_from(head), False
    if was_audited(context, child):
        against_pick = pair if pair.other is line.pick else Pair.of(context, child, line.pick)
        if is_ahead and head is not line.pick and against_pick.gain < 0:
            # If it lost nothing itself, the loss lies in the changes before it.
            return labels.SETBACK if against_pick.unseen.net < 0 <= pair.unseen.net else labels.NO_GAIN
        if against_pick.memorises and head is line.pick:
            gain = min(gain, 0)
        is_ahead, is_best = is_ahead or Pair.of(context, child, head).gain > 0, against_pick.is_better
    if gain > 0:
        return labels.TO_MERGE if not is_ahead else labels.BEST if is_best else labels.AHEAD
    if gain == 0 and is_ahead and pair.is_leaner:
        return labels.LEANER if is_best else labels.LEVEL
    return labels.LEVEL if gain == 0 and pair.other is head and not pair.seen.failed else labels.NO_GAIN


def _has_room(context: DecisionContext, child: Candidate) -> bool:
    """A batch is no larger than what has passed, so that a broken child costs little. That takes time."""
    is_small = context.busy[child.id] < max(FIRST_BATCH, 2 * len(child.trials))
    return is_small or bool(context.state.limits.max_minutes)


def _is_hopeless(seen: Difference) -> bool:
    return len(seen.lost) >= FIRST_BATCH + 2 * len(seen.won) + (seen.tasks - seen.failed) / 5 and seen.net < 0


def _is_waiting(context: DecisionContext, child: Candidate, other: Candidate) -> bool:
    return bool(context.busy[child.id]) or any((other.id, task) in context.trials for task in child.runs)


def _only_crashes(candidate: Candidate) -> bool:
    return bool(candidate.trials) and all(trial.ending is Ending.CRASHED for trial in candidate.trials)
