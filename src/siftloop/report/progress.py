"""How a run stands this moment, in a few short phrases."""

from collections import Counter
from time import monotonic
from typing import NamedTuple

from siftloop.core.excerpt import headline
from siftloop.core.phrases import count
from siftloop.core.state import RunState
from siftloop.engine.loop import Engine
from siftloop.report.words import duration, score_text, spending

LEAST_DONE = 0.02
"""Before so much is done, a forecast would be noise."""
USUAL_VERDICT_TASKS = 100
NEARLY_DONE = 0.95
"""Shown once a limit is reached, while the last candidates still get their trials."""
NOTABLE_WAIT_S = 10
_JOB_NAMES = {
    "propose": "proposal",
    "merge": "merge",
    "prepare": "start check",
    "judge": "vote",
    "strong_judge": "vote",
}


class RunProgress(NamedTuple):
    phase: str
    done: float
    """The share of this phase."""
    money: str
    time: str
    running: str
    standing: str = ""
    tried: str = ""
    latest: str = ""


def describe_progress(engine: Engine) -> RunProgress:
    """It never holds a held-out score."""
    state, search, now = engine.state, engine.state.search, engine.now()
    if state.searching:
        phase, done, began = f"Searching with {state.plan.strategy}", _search_done(engine), 0.0
        tried = (
            f"{count(len(search.candidates) - 1, 'candidate')}, {count(len(search.measurements), 'trial')}"
        )
        tried += f", {count(len(search.votes), 'vote')}" if search.votes else ""
    else:
        ended, total = held_out_progress(state)
        phase = "Checking on held-out tasks" if state.plan.kind == "search" else "Scoring"
        done, began = ended / total if total else 1.0, state.looks[-1].at if state.looks else 0.0
        tried = f"{ended:,} of {count(total, 'trial')}"
    time = f"{duration(now)} so far"
    if engine.halt:
        phase = "Stopping"
    elif LEAST_DONE <= done < 1:
        time += f", about {duration((now - began) * (1 - done) / done + _verdict_seconds(state))} left"
    elif state.searching and done >= 1:
        phase, done = "Finishing the search", NEARLY_DONE
    kinds = Counter(_JOB_NAMES.get(state.jobs[number].job.kind, "trial") for number in engine.running)
    return RunProgress(
        phase=phase,
        done=done,
        money=spending(engine.spent_usd, state.limits.budget_usd),
        time=time,
        running=", ".join(count(number, kind) for kind, number in sorted(kinds.items())) + _waiting(engine),
        standing=_standing(state) if state.plan.kind == "search" else "",
        tried=tried,
        latest=_latest(state) if state.searching else "",
    )


def _waiting(engine: Engine) -> str:
    wait = engine.longest_wait
    if not wait or (seconds := monotonic() - wait.since) < NOTABLE_WAIT_S:
        return ""
    return f" (waiting {duration(seconds)} for {wait.what})"


def _search_done(engine: Engine) -> float:
    """By whichever limit is nearest."""
    search, limits = engine.state.search, engine.state.limits
    shares = [
        (engine.spent_usd, search.budget_usd),
        (search.proposed, limits.max_proposals),
        (engine.now() / 60, limits.max_minutes),
    ]
    return min(max((used / most for used, most in shares if most), default=0.0), 1.0)


def held_out_progress(state: RunState) -> tuple[int, int]:
    """How many of this look's trials have ended, and how many it has by the end of the present pass."""
    plan = state.plan
    if not state.looks:
        trials = len(state.search.candidates) * len({*plan.tasks, *plan.held_out}) * plan.repeats
        return len(state.jobs) - len(state.unfinished), trials
    look = state.looks[-1]
    ended = [
        len(state.held_out.get((side, task), ()))
        for side in (state.baseline, look.pick)
        for task in look.tasks
    ]
    passes, fewest = look.repeats or (plan.repeats,), min(ended, default=0)
    repeats = next((each for each in passes if each > fewest), passes[-1])
    return sum(min(each, repeats) for each in ended), len(ended) * repeats


def _verdict_seconds(state: RunState) -> float:
    trials = (
        2 * min(len(state.plan.held_out), USUAL_VERDICT_TASKS) * state.plan.repeats if state.searching else 0
    )
    return trials * state.search.duration("trial", replayed=False) / min(state.limits.workers, trials or 1)


def _standing(state: RunState) -> str:
    if not (best := state.estimate(state.pick)):
        return ""
    text = f"{state.pick} at {score_text(state, best.mean, best.se)}"
    if state.pick == state.baseline:
        return f"{text} (the start)"
    start = state.estimate(state.baseline)
    return f"{text} (the start: {score_text(state, start.mean, start.se)})" if start else text


def _latest(state: RunState) -> str:
    newest = state.search.candidates[-1]
    if not newest.parent:
        return ""
    what = f"rejected. {newest.reason}" if newest.state == "rejected" else newest.rationale
    source = "you" if newest.added else " and ".join(parent.id for parent in newest.parents)
    return f"{newest.id} from {source}: {headline(what) or 'no rationale was given'}"
