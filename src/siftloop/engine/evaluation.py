"""Evaluation: these candidates, on these tasks, until a stopping rule says that it is enough."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from siftloop.core.events import JobEnded
from siftloop.core.jobs import Trial
from siftloop.core.state import RunState
from siftloop.engine.loop import Engine


async def run_trials(
    engine: Engine,
    candidates: Sequence[str],
    tasks: Sequence[str],
    *,
    repeats: int = 1,
    stop: Callable[[], bool] = lambda: False,
    each_turn: Callable[[], None] | None = None,
) -> None:
    """Task by task, start each trial that the run does not have yet. Once `stop` holds, none starts."""
    held_out = set(engine.state.plan.held_out)
    have = Counter(
        record.job for record in engine.state.jobs if not (record.end and record.end.sequel == "stop")
    )
    missing = (
        trial
        for task in tasks
        for repeat in range(repeats)
        for candidate in candidates
        if repeat >= have[trial := Trial(candidate, task, task in held_out)]
    )
    await engine.drive(lambda _: None if stop() else next(missing, None), each_turn)


def trial_scores(state: RunState, ends: Iterable[JobEnded]) -> dict[int, float]:
    """By job, for trials outside the search. Higher is better, and a failure takes the worst known."""
    items = {end.number: state.item_scores(end.result, held_out=True).values() for end in ends}
    worst = min([state.search.lowest, *(score for each in items.values() for score in each)])
    return {job: fmean(each) if each else worst for job, each in items.items()}
