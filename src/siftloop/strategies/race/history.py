"""What has happened so far, read from the state once and kept in the forms that the race needs."""

from collections import Counter, defaultdict
from typing import NamedTuple, TypeVar

import numpy as np

from siftloop.core.endings import Ending
from siftloop.core.jobs import Compare
from siftloop.core.search import Candidate, Measurement, SearchState, Vote
from siftloop.stats.mixture import Floats
from siftloop.strategies.common import original_of
from siftloop.strategies.race.results import Results

BROKEN_DOUBT = 0.02
MOST_CRASHES = 8
MOST_RUNS = 100
"""Of one candidate on one task. Free trials would otherwise never stop trying to part two equals."""
LASTING_LUCK = 0.3
"""The share of a trial's noise that a rerun does not draw anew: how well the task suits the agent."""

Runs = TypeVar("Runs", float, Floats)


class Observed(NamedTuple):
    """A trial on a task that the candidate cannot have learnt."""

    candidate: str
    task: str
    score: float
    worth: float
    """Less than 1 where the candidate had run this task before."""


class Tie(NamedTuple):
    """A trial that replayed another candidate's. It shows that they are alike, not that either is good."""

    candidate: str
    other: str


class History:
    def __init__(self, state: SearchState, results: Results) -> None:
        self._results = results
        self.observations: list[Observed | Tie | Vote] = []
        """The clear votes, the ties and the outcomes, in the order in which they came."""
        self.outcomes: list[Observed] = []
        self.cells: defaultdict[str, dict[str, list[Measurement]]] = defaultdict(dict)
        """The trials behind the outcomes and ties, by candidate and task."""
        self.counts: Counter[str] = Counter()
        """The number of those trials, by candidate."""
        self.asked: set[Compare] = set()
        self.clear_votes: Counter[str] = Counter()
        self.unclear: set[str] = set()
        """The candidates on which a judge has failed to give a vote."""
        self.working: set[str] = set()
        """The candidates that have got through a trial without crashing."""
        self.crashes: dict[str, list[Measurement]] = {}
        """The trials of those that have only ever crashed."""
        self.newcomers: list[Candidate] = []
        """The candidates still in the running about which nothing has been observed."""
        self.streak = 0
        """How many of the latest trials in a row had full marks."""
        self._observed: set[str] = set()
        self._endings: Counter[bool] = Counter()
        self._candidates = self._measurements = self._votes = 0
        self._only_task = len(state.tasks) == 1

    def read(self, state: SearchState) -> None:
        for vote in state.votes[self._votes :]:
            self._read_trials(state, vote.trials_before)
            self.asked.add(Compare(vote.first, vote.second, vote.judge))
            if vote.winner:
                self.observations.append(vote)
                self.clear_votes[vote.judge] += 1
                self._observed.update((vote.first, vote.second))
            else:
                self.unclear.update((vote.first, vote.second))
        self._read_trials(state, len(state.measurements))
        self.newcomers = [
            candidate
            for candidate in self.newcomers + state.candidates[self._candidates :]
            if candidate.state != "rejected" and candidate.id not in self._observed
        ]
        self._votes, self._candidates = len(state.votes), len(state.candidates)

    def is_broken(self, candidate: str) -> bool:
        """It has only crashed, and more often than a working agent would by chance on these tasks."""
        rate = (self._endings[True] + 0.5) / (self._endings.total() + 1)
        crashes = len(self.crashes.get(candidate, ()))
        return crashes >= MOST_CRASHES or rate**crashes < BROKEN_DOUBT

    @property
    def observed(self) -> int:
        """How many candidates have been voted on or have an outcome."""
        return len(self._observed)

    def repeat_worth(self, earlier_runs: Floats) -> Floats:
        """What one more run of a task is expected to tell, as a share of what the first told."""
        if not self._results.repeats_tell:
            return np.equal(earlier_runs, 0) * 1.0
        return self._worth(earlier_runs) * (earlier_runs < MOST_RUNS)

    def _worth(self, runs: Runs) -> Runs:
        lasting = 0.0 if self._only_task else LASTING_LUCK
        return (1 - lasting) / ((1 + runs * lasting) * (1 + (runs - 1) * lasting))

    def _read_trials(self, state: SearchState, end: int) -> None:
        for trial in state.measurements[self._measurements : end]:
            name = trial.candidate
            # A broken child says nothing of its parent or the task, so its crashes wait until it has worked.
            if trial.ending is Ending.CRASHED and name not in self.working and name != state.start.id:
                self.crashes.setdefault(name, []).append(trial)
                continue
            self.working.add(name)
            for counted in (*self.crashes.pop(name, ()), trial):
                self.streak = self.streak + 1 if counted.score >= 1 else 0
                self._endings[counted.ending is Ending.CRASHED] += 1
                if self._decides(state, state.by_id[name], counted.task):
                    self._count(state, counted)
        self._measurements = max(self._measurements, end)

    def _decides(self, state: SearchState, candidate: Candidate, task: str) -> bool:
        """Tasks that it has seen count only if there is no other, as when all the rest were dropped."""
        if self._only_task or not state.has_seen(candidate, task):
            return True
        return all(state.has_seen(candidate, each) for each in reversed(state.tasks))

    def _count(self, state: SearchState, trial: Measurement) -> None:
        earlier = self.cells[trial.candidate].setdefault(trial.task, [])
        original = original_of(state, trial)
        if (
            original
            and original.candidate != trial.candidate
            and trial.task in self.cells[original.candidate]
        ):
            self.observations.append(Tie(trial.candidate, original.candidate))
        else:
            outcome = Observed(trial.candidate, trial.task, trial.score, self._worth(float(len(earlier))))
            self.observations.append(outcome)
            self.outcomes.append(outcome)
        earlier.append(trial)
        self.counts[trial.candidate] += 1
        self._observed.add(trial.candidate)
