"""SIFT's reading of a search: who is admitted, how accurate, and how the judge ranks them."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from siftloop.core.events import Estimate
from siftloop.core.jobs import Judge
from siftloop.core.search import Candidate, SearchState
from siftloop.stats.bradley_terry import strengths
from siftloop.strategies.common import estimate, results
from siftloop.strategies.sift.settings import SiftSettings

EVALUATION = "search"
"""The label of the trials of a full evaluation."""

Ranks = NDArray[np.float64]


class SiftArchive:
    """A cache that `catch_up` keeps current. It holds for one list of tasks."""

    def __init__(self, state: SearchState, settings: SiftSettings) -> None:
        self.state, self.settings = state, settings
        self.all_tasks = len(state.tasks)
        # Replacing a task that was dropped after the start ran it would unmeasure every node.
        dropped = len(state.start.runs.keys() - set(state.tasks))
        self.tasks = state.tasks[: max(settings.tasks - dropped, 1)]
        self.pending: list[Candidate] = []
        self.nodes: list[Candidate] = []
        """The admitted candidates, oldest first. Every array of ranks is in this order."""
        self.measured: dict[str, Estimate] = {}
        self.partly_measured: set[Candidate] = set()
        self.met: defaultdict[str, set[str]] = defaultdict(set)
        """Whom the cheap judge has compared each candidate with, whether or not it gave a vote."""
        self._candidates = self._measurements = self._votes = 0

    def catch_up(self) -> None:
        state = self.state
        self.pending += state.candidates[self._candidates :]
        touched = set()
        for candidate in [each for each in self.pending if each.state != "pending"]:
            self.pending.remove(candidate)
            if candidate.state == "admitted":
                insort(self.nodes, candidate, key=lambda node: node.number)
                touched.add(candidate)
                self._forget("judge_ranks", "accuracy_ranks", "by_priority")
        for trial in state.measurements[self._measurements :]:
            if trial.label == EVALUATION:
                touched.add(node := state.by_id[trial.candidate])
                self.partly_measured.add(node)
        for node in touched:
            if trials := results(node, self.tasks):
                self.measured[node.id] = estimate(trials)
                self.partly_measured.discard(node)
                self._forget("accuracy_ranks", "by_priority")
        for vote in state.votes[self._votes :]:
            if vote.judge == "judge":
                self.met[vote.first].add(vote.second)
                self.met[vote.second].add(vote.first)
        self._candidates, self._measurements = len(state.candidates), len(state.measurements)
        self._votes = len(state.votes)

    @cached_property
    def gate(self) -> list[str]:
        """The tasks that the start did best on. Read it only once the start is measured."""
        trials = sorted(results(self.state.start, self.tasks) or [], key=lambda trial: -trial.score)
        return [trial.task for trial in trials[: self.settings.gate_tasks]]

    @cached_property
    def judge_ranks(self) -> Ranks:
        """A child is admitted after its last vote, so only an admission changes these."""
        return self.ranks_by("judge", self.nodes)

    @cached_property
    def accuracy_ranks(self) -> Ranks:
        """A node that is not measured borrows its parent's accuracy."""
        accuracy: dict[Candidate | None, float] = {}
        for node in self.nodes:
            own = self.measured.get(node.id)
            accuracy[node] = own.mean if own else accuracy.get(node.parent, 0.0)
        return self.ranks_of(list(accuracy.values()))

    @cached_property
    def by_priority(self) -> list[Candidate]:
        """The strongest first by both ranks, with ties to the older."""
        return [self.nodes[index] for index in np.argsort(self._penalties(), kind="stable").tolist()]

    def parent_chances(self) -> NDArray[np.float64]:
        visits = np.log1p([node.draws for node in self.nodes])
        penalties = self._penalties() + self.settings.visit_penalty * visits
        weights: NDArray[np.float64] = np.exp(penalties.min() - penalties)
        return weights / float(weights.sum())

    def ranks_by(self, judge: Judge, field: Sequence[Candidate]) -> Ranks:
        place = {node.id: index for index, node in enumerate(field)}
        wins = [
            (place[vote.winner], place[vote.second if vote.winner == vote.first else vote.first])
            for vote in self.state.votes
            if vote.winner and vote.judge == judge and vote.first in place and vote.second in place
        ]
        if not wins:
            return np.zeros(len(field))
        return self.ranks_of(np.log(strengths(len(field), wins, self.settings.virtual_wins)).tolist())

    def ranks_of(self, values: list[float]) -> Ranks:
        """The highest value has the lowest rank, and equal values share one."""
        _, dense, counts = np.unique(-np.round(values, 9), return_inverse=True, return_counts=True)
        if self.settings.ties == "dense":
            return dense.astype(np.float64)
        average: Ranks = np.cumsum(counts) - (counts + 1) / 2
        return average[dense]

    def _penalties(self) -> Ranks:
        settings = self.settings
        return settings.judge_weight * self.judge_ranks + settings.accuracy_weight * self.accuracy_ranks

    def _forget(self, *cached: str) -> None:
        for name in cached:
            vars(self).pop(name, None)
