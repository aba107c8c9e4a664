"""`compare`'s stopping rule, played on scores that are given."""

from siftloop.core.events import Began, JobEnded, JobStarted, Limits, Plan
from siftloop.core.jobs import Scored, Trial
from siftloop.core.state import RunState
from siftloop.engine.sequential import Match


def play(before, after):
    tasks = tuple(map(str, range(len(before))))
    plan = Plan(strategy="", tasks=(), held_out=tasks)
    state = RunState(Began(0.0, plan, Limits(budget_usd=0, max_job_usd=0), ""))
    for task, scores in zip(tasks, zip(before, after, strict=True), strict=True):
        for side, score in zip(("c0", "c1"), scores, strict=True):
            number = len(state.jobs)
            state.apply(JobStarted(0.0, number, Trial(side, task, held_out=True)))
            state.apply(JobEnded(0.0, number, result=Scored({task: float(score)})))
    return Match(state, "c1", tasks).verdict()
