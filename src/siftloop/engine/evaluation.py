"""Evaluation: these candidates, on these tasks, until a stopping rule says that it is enough."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

from siftloop.core.jobs import Scored, Trial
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


def trial_scores(state: RunState, *, held_out: bool = True) -> dict[int, float]:
    """By job, the score of each trial that counted. Higher is better, and a failure takes the worst known."""
    scores = {trial.job: trial.score for trial in state.search.measurements}
    if not held_out:
        return scores
    items = {
        record.number: state.item_scores(record.end.result, held_out=True).values()
        for records in state.held_out.values()
        for record in records
        if record.end and isinstance(record.end.result, Scored)
    }
    worst = min([state.search.lowest, *(score for each in items.values() for score in each)])
    return scores | {job: fmean(each) if each else worst for job, each in items.items()}
