"""Small searches through the real engine, in a world whose outcomes a test can bend."""

from siftloop.core.config import SearchConfig
from siftloop.core.events import JobEnded, JobStarted, Ruled
from siftloop.core.jobs import Child, Compare, Propose, Scored, Trial, Voted
from siftloop.strategies.catalog import make_strategy
from siftloop.testing.searches import BentWorld, jobs_of, new_state, search

__all__ = ["BentWorld", "History", "jobs_of", "new_state", "search", "strategy_named"]


def strategy_named(name, **settings):
    return make_strategy(SearchConfig(strategy=name, **{name: settings}))


class History:
    """Writes a search's past directly, with every job free."""

    def __init__(self, tasks, **options):
        self.run = new_state([f"t{index}" for index in range(tasks)], **options)
        self.state = self.run.search

    def job(self, job, result):
        number = len(self.run.jobs)
        self.run.apply(JobStarted(0, number, job))
        self.run.apply(JobEnded(0, number, result=result))
        return number

    def child(self, parent, scores=(), rejection=None):
        self.job(Propose(parent), Child(commit=""))
        name = self.state.candidates[-1].id
        self.run.apply(Ruled(0, name, rejection))
        self.trials(name, scores)
        return name

    def trials(self, candidate, scores):
        tasks = zip(self.state.tasks, scores, strict=False)
        return [self.job(Trial(candidate, task, label="search"), Scored({task: s})) for task, s in tasks]

    def replay(self, candidate, scores, replayed):
        """Trials that get the replies of anyone's first trial of each task."""
        for task, score in zip(self.state.tasks, scores, strict=False):
            self.job(Trial(candidate, task), Scored({task: score}, draw=task, replayed=replayed))

    def vote(self, winner, loser, judge="judge"):
        self.job(Compare(winner, loser, judge), Voted(winner))
