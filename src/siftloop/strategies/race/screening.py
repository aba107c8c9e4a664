"""Screening one child in the paired search: what it aimed at, what it might break, then the unshown tasks."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice, zip_longest

from siftloop.core.endings import Ending
from siftloop.core.jobs import Prepare, Propose, Trial
from siftloop.core.search import Candidate
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.race import line as labels
from siftloop.strategies.race.context import DecisionContext
from siftloop.strategies.race.line import Line
from siftloop.strategies.race.pairs import Difference, Pair

FEWEST_PASSES, PASSES_SHARE = 2, 0.25
AIMED_SHARE = 0.25
FEWEST_AUDITED, MOST_AUDITED = 16, 200
"""An audit's unshown tasks. Between these, it has as many as one child's trials."""
AUDITS_SHARE = 0.25
"""What audits may take, as a share of all children's trials."""
FIRST_BATCH = 4


def screen_child(context: DecisionContext, line: Line, child: Candidate) -> Decision | None:
    """Its next trial, or the ruling on it. None while it waits for results."""
    if not child.checked and not child.runs:
        return None if context.busy[child.id] else Prepare(child.id)
    base = base_of(child)
    if len(child.trials) >= FIRST_BATCH and _only_crashes(child) and not _only_crashes(base):
        return None if context.busy[child.id] else Ruling(child.id, "It crashed in every trial.")
    pair = Pair.of(context, child, base)
    # A batch is no larger than what has passed, so that a broken child costs little. That takes time.
    has_room = bool(context.state.limits.max_minutes) or context.busy[child.id] < max(
        FIRST_BATCH, 2 * len(child.trials)
    )
    if not _is_hopeless(pair.seen) and (task := next(_untested(context, child, base), None)):
        return context.trial(child, task) if has_room else None
    if pair.seen.lost and not _is_hopeless(pair.seen) and (step := _confirm(context, pair, pair.seen)):
        return step
    if _is_waiting(context, child, base) and audited_tasks(context)[0] not in child.runs:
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


def base_of(child: Candidate) -> Candidate:
    """Its parent, or the candidate that a run of merges began with."""
    return next(each for each in child.lineage()[1:] if each.label != labels.MERGED)


def _untested(context: DecisionContext, child: Candidate, base: Candidate) -> Iterator[str]:
    state, results, allowance = context.state, context.results, context.prices.allowance
    known = {task: cell for task in context.shown if (cell := results.known(base, task))}
    if isinstance(child.made_by, Propose) and not child.donor:
        aimed = [task for task in state.aimed_at(child.made_by) if task in known]
    else:  # A merge aims at what its donors won, and the user's own version at anything.
        failed = [task for task, cell in known.items() if state.fell_short(cell.score)]
        brought = [
            task for task in failed if (cell := results.known(child, task)) and cell is not known[task]
        ]
        aimed = list(dict.fromkeys([*brought, *results.aimed_at(child, state)])) if child.donor else failed
    rest = known.keys() - aimed
    if allowance >= len(known):
        passes = sorted(rest, key=context.split.place.__getitem__)
    else:
        passes = [task for task in rest if not state.fell_short(known[task].score)]
        passes.sort(key=lambda task: (task not in results.fragile, known[task].trials[-1].job))
        # What was mended once is the likeliest to break, and one task speaks for those that failed alike.
        passes = _in_turn(passes, results.symptoms)[: int(max(PASSES_SHARE * allowance, FEWEST_PASSES))]
        aimed = _in_turn(aimed, results.symptoms)
        enough = int(max(AIMED_SHARE * allowance, FIRST_BATCH))
        own = results.own(child)
        if (
            any(task in own and own[task].score > known[task].score for task in aimed if task in known)
            or context.busy[child.id]
        ):
            aimed = aimed[:enough]
    both = chain.from_iterable(zip_longest(aimed, passes))
    return (task for task in both if task and task not in child.runs and task in context.split.place)


def _in_turn(tasks: list[str], symptoms: dict[str, str]) -> list[str]:
    """One task of each symptom, the commonest first, then another of each."""
    groups: dict[str | None, list[str]] = {}
    for task in tasks:
        groups.setdefault(symptoms.get(task), []).append(task)
    # Tasks that never failed, or failed with no symptom, are of many kinds.
    ranked = (
        (
            (place + 1) / (len(group) ** 0.5 if symptom else len(group) / 2 + 1) if place else 0,
            -len(group),
            task,
        )
        for symptom, group in groups.items()
        for place, task in enumerate(group)
    )
    return [task for _, _, task in sorted(ranked)]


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
    tasks, state = audited_tasks(context), context.state
    if (
        child.job is None
        or tasks[0] in child.runs
        or context.prices.allowance >= len(context.shown) + len(tasks)
    ):
        return True
    if not child.descends_from(line.head) or any(tasks[0] in each.runs for each in line.pending):
        return False
    audits = sum(tasks[0] in each.runs for each in state.candidates[1:])
    return (audits + 1) * len(
        tasks
    ) <= AUDITS_SHARE * context.prices.allowance * state.proposals or not audits


def _label(context: DecisionContext, line: Line, pair: Pair) -> str:
    child, head = pair.one, line.head
    against_pick = pair if pair.other is line.pick else Pair.of(context, child, line.pick)
    was_audited = audited_tasks(context)[0] in child.runs
    if was_audited and against_pick.gain < 0 and head is not line.pick and child.descends_from(head):
        return labels.SETBACK if pair.unseen.net >= 0 and against_pick.unseen.net < 0 else labels.NO_GAIN
    gain = pair.gain
    if against_pick.memorises and was_audited and head is line.pick:
        gain = min(gain, 0)
    if gain < 0 or (gain == 0 and not pair.is_leaner):
        is_level = gain == 0 and pair.other is head and not pair.seen.failed
        return labels.LEVEL if is_level else labels.NO_GAIN
    is_ahead = child.descends_from(head) or (was_audited and Pair.of(context, child, head).gain > 0)
    if not is_ahead:
        return labels.TO_MERGE if gain > 0 else labels.NO_GAIN
    return labels.BEST if was_audited and against_pick.is_better else labels.AHEAD


def _is_hopeless(seen: Difference) -> bool:
    return len(seen.lost) >= FIRST_BATCH + 2 * len(seen.won) + (seen.tasks - seen.failed) / 5 and seen.net < 0


def _is_waiting(context: DecisionContext, child: Candidate, other: Candidate) -> bool:
    return bool(context.busy[child.id]) or any((other.id, task) in context.trials for task in child.runs)


def _only_crashes(candidate: Candidate) -> bool:
    return bool(candidate.trials) and all(trial.ending is Ending.CRASHED for trial in candidate.trials)
