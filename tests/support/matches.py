"""A verdict's plan and stopping rule, played on scores that are given."""

from siftloop.core.events import Began, JobEnded, JobStarted, Limits, LookBegan, Plan
from siftloop.core.jobs import Scored, Trial
from siftloop.core.state import RunState
from siftloop.engine.sequential import Match


def play(before, after):
    """As `compare` does."""
    tasks = tuple(map(str, range(len(before))))
    state = RunState(Began(0.0, Plan(tasks=(), held_out=tasks), Limits(budget_usd=0, max_job_usd=0), ""))
    state.apply(LookBegan(0.0, "c1", tasks, 0.05, earliest=1))
    scores = {"c0": before, "c1": after}
    return play_look(state, lambda side, task: scores[side][int(task)])


def play_look(state, score):
    """The state's last look, one trial at a time. `score` takes a candidate and a task."""
    match, look = Match(state), state.looks[-1]
    for repeats in match.passes:
        for task in look.tasks:
            if match.is_over():
                return match.verdict()
            for side in ("c0", look.pick):
                for _ in range(repeats - len(state.held_out.get((side, task), ()))):
                    add_trial(state, Trial(side, task, held_out=True), score(side, task))
    return match.verdict()


def add_trial(state, trial, score):
    number = len(state.jobs)
    state.apply(JobStarted(0.0, number, trial))
    state.apply(JobEnded(0.0, number, result=Scored({trial.task: float(score)})))
