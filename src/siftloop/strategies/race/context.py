"""What every part of one decision needs to know."""

from collections import Counter
from functools import cached_property

from siftloop.core.jobs import Compare, Merge, Prepare, Propose, Trial
from siftloop.core.search import Candidate, SearchState
from siftloop.strategies.race.history import History
from siftloop.strategies.race.prices import Prices
from siftloop.strategies.race.results import Results
from siftloop.strategies.race.split import TaskSplit

SHOWN = "evidence"
"""The label of a trial on a task that improvers may see."""
SHOWN_SHARE, PAIRED_SHOWN_SHARE = 1 / 3, 2 / 3
"""Paired trials decide with fewer tasks, and cheap ones make more of them worth showing."""
PAIRED_FROM = 6
"""Candidates are compared task by task where a proposal is worth at least so many trials."""
FEWEST_PAIRED_TRIALS, TRIALS_PER_TASK = 60, 3
"""And where the run has room for so many, or so many for each task. One child and its audit need them."""


class DecisionContext:
    def __init__(self, state: SearchState, history: History, results: Results, split: TaskSplit) -> None:
        self.state, self.history, self.results, self.split = state, history, results, split
        running = state.running.values()
        self.busy = Counter(job.candidate for job in running if isinstance(job, Prepare | Trial))
        """The running checks and trials, by candidate."""
        self.trials = {(job.candidate, job.task) for job in running if isinstance(job, Trial)}
        self.votes = [job for job in running if isinstance(job, Compare)]
        self.judged = {name for job in self.votes for name in (job.first, job.second)}
        self.showings = [job for job in running if isinstance(job, Trial) and job.label == SHOWN]
        self.proposals = [job for job in running if isinstance(job, Propose)]
        self.merges = [job for job in running if isinstance(job, Merge)]

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.state, self.history)

    @cached_property
    def is_paired(self) -> bool:
        """Only the paired search labels its rulings. It may hand over to the belief, but not take over."""
        state = self.state
        if state.objective == "cost" or len(state.tasks) < 2 or state.limits.max_proposals == 0:
            return False
        ruled = next((each for each in reversed(state.ruled) if each.candidate.parent and each.admits), None)
        return (bool(ruled.label) if ruled else self._are_trials_cheap) and not self.results.is_noisy

    @property
    def _are_trials_cheap(self) -> bool:
        fewest = min(FEWEST_PAIRED_TRIALS, TRIALS_PER_TASK * len(self.state.tasks))
        return self.prices.trials_per_proposal >= PAIRED_FROM and self.prices.most_trials >= fewest

    @property
    def is_one_shot(self) -> bool:
        """There is time for one round of proposals and no merging, and each can be shown every failure."""
        prices = self.prices
        return not self.state.proposed and prices.rounds_left < 1.5 and prices.allowance >= len(self.shown)

    @cached_property
    def shown(self) -> list[str]:
        """The tasks that an improver may see."""
        return self.split.showable(self.state, PAIRED_SHOWN_SHARE if self.is_paired else SHOWN_SHARE)

    @cached_property
    def revealed(self) -> list[str]:
        return self.split.revealed(self.state)

    @cached_property
    def unshown(self) -> list[str]:
        """The tasks that decide. A lone task has to be both."""
        return [task for task in self.split.order if task not in self._shown] or self.split.order

    @cached_property
    def _shown(self) -> set[str]:
        return set(self.shown)

    @property
    def aimed_at(self) -> set[str]:
        """The failures that the running proposals are to mend."""
        return {task for job in self.proposals for task in self.state.aimed_at(job)}

    @cached_property
    def conflicted(self) -> set[str]:
        """The donors that git could not merge."""
        return {job.donor for job in self.state.conflicts}

    def is_contender(self, candidate: Candidate) -> bool:
        works = candidate.state == "admitted" and candidate.id not in self.history.crashes
        return works and not self.results.is_blind(candidate)

    def least_run(self, candidate: Candidate, tasks: list[str]) -> Trial | None:
        """A trial on the first of the tasks that it has run least."""
        open_tasks = (task for task in tasks if self.state.can_run(candidate, task))
        task = min(open_tasks, key=lambda task: candidate.runs.get(task, 0), default=None)
        return None if task is None else self.trial(candidate, task)

    def trial(self, candidate: Candidate, task: str) -> Trial:
        return Trial(candidate.id, task, label=SHOWN if task in self._shown else "")
