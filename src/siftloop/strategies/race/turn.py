"""What every part of one decision needs to know."""

from collections import Counter
from functools import cached_property

from siftloop.core.jobs import Compare, Prepare, Trial
from siftloop.core.search import Candidate, SearchState
from siftloop.strategies.race.history import SHOWN, History
from siftloop.strategies.race.prices import Prices

MOST_SHOWN_TASKS = 200


class Turn:
    def __init__(self, state: SearchState, history: History) -> None:
        self.state, self.history = state, history
        running = state.running.values()
        self.busy = Counter(job.candidate for job in running if isinstance(job, Prepare | Trial))
        """The running checks and trials, by candidate."""
        self.votes = [job for job in running if isinstance(job, Compare)]
        self.judged = {name for job in self.votes for name in (job.first, job.second)}
        self.showings = [job for job in running if isinstance(job, Trial) and job.label == SHOWN]

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.state, self.history)

    @cached_property
    def shown(self) -> list[str]:
        """The tasks that an improver may see: a third of all."""
        return [task for task in self.state.tasks if task in self._exposed] or self.state.tasks

    @cached_property
    def unshown(self) -> list[str]:
        """The tasks that decide, since no child can have learnt their answers. A lone task has to be both."""
        exposed = self._exposed
        return [task for task in self.state.tasks if task not in exposed] or self.state.tasks

    def is_contender(self, candidate: Candidate) -> bool:
        return candidate.state == "admitted" and candidate.id not in self.history.crashes

    def least_run(self, candidate: Candidate, tasks: list[str]) -> Trial | None:
        """A trial on the first of the tasks that it has run least."""
        open_tasks = (task for task in tasks if self.state.can_run(candidate, task))
        task = min(open_tasks, key=lambda task: candidate.runs.get(task, 0), default=None)
        return None if task is None else self.trial(candidate, task)

    def trial(self, candidate: Candidate, task: str) -> Trial:
        return Trial(candidate.id, task, label=SHOWN if task in self._exposed else "")

    @cached_property
    def _exposed(self) -> set[str]:
        state = self.state
        count = min(max(1, len(state.tasks) // 3), MOST_SHOWN_TASKS)
        first = state.tasks[:count] if state.limits.max_proposals != 0 else []
        # Dropping a task moves the line, but a task that was once shown stays so.
        return {*first, *self.history.last_shown, *(job.task for job in self.showings)}
