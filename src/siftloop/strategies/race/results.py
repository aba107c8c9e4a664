"""Every candidate's results by task. Where it has not run a task, its nearest ancestor's result stands in."""

import math
from collections import Counter, defaultdict
from statistics import fmean

from siftloop.core.endings import Ending
from siftloop.core.jobs import Propose
from siftloop.core.search import Candidate, Measurement, SearchState
from siftloop.strategies.race.line import GAINS, NO_GAIN

PROBE = "noise"
"""The label of a trial that repeats a pass of the start, to see whether passes hold."""
FEWEST_REPEATS = 12
"""After so many repeats that changed nothing, no more are bought."""
THOROUGH = 0.7
"""An improver that mends this share of what it is shown gains nothing from being shown less."""
KEPT, LOST = math.log(0.6 / 0.9), math.log(0.4 / 0.1)
"""What a pass that holds or not says for a world where 40% do not hold, against one where 10% do not."""
MOST_FROM_A_CHILD, NOISY = 1.5, 4.0
MISS, HIT = 1.0, -0.7
"""What a child adds to that, without a gain and with one. Luck misleads most where most changes miss."""
FEWEST_OTHER_ANSWERS = 3
"""One answer for all is no chance once so many tasks wanted another than the most common."""


class Cell:
    """One candidate's trials on one task."""

    __slots__ = ("score", "trials")

    def __init__(self) -> None:
        self.trials: list[Measurement] = []
        self.score = 0.0

    def add(self, trial: Measurement) -> None:
        self.trials.append(trial)
        # A task is run again because its first result stood out, and that one would keep its luck.
        self.score = trial.score if len(self.trials) < 3 else fmean(each.score for each in self.trials[1:])

    @property
    def worst(self) -> Measurement:
        return min(reversed(self.trials), key=lambda trial: trial.score)


class Results:
    def __init__(self) -> None:
        self.cells: defaultdict[int, dict[str, Cell]] = defaultdict(dict)
        """By the candidate's number."""
        self._aimed: defaultdict[str, int] = defaultdict(int)
        """By task, a bit for each child that was to mend it."""
        self._aims_met: Counter[bool] = Counter()
        self.fragile: set[str] = set()
        """The tasks that a child has lost."""
        self.donors: set[str] = set()
        """The candidates that were merged into another."""
        self.repeats = self.changes = 0
        self._noise: defaultdict[Candidate, float] = defaultdict(float)
        self.symptoms: dict[str, str] = {}
        """By task, how it last failed."""
        self._mended: defaultdict[str, int] = defaultdict(int)
        """By symptom, a bit for each candidate that has won a task with it."""
        self._ran: defaultdict[str, int] = defaultdict(int)
        """By task, a bit for each candidate that has run it."""
        self._blind: dict[Candidate, tuple[int, bool]] = {}
        self._measurements = self._candidates = 0

    def read(self, state: SearchState) -> None:
        for child in state.candidates[self._candidates :]:
            for task in self.aimed_at(child, state):
                self._aimed[task] |= 1 << child.number
            self.donors.update([child.donor.id] if child.donor else [])
        for trial in state.measurements[self._measurements :]:
            candidate = state.by_id[trial.candidate]
            before = self.known(candidate, trial.task)
            cell = self.cells[candidate.number].setdefault(trial.task, Cell())
            if cell.trials:
                self.repeats += 1 if trial.score in (0, 1) else 6  # a fraction seldom recurs by luck
                self.changes += trial.score != cell.trials[-1].score
            # Later repeats are bought where results differ, which is where luck was likely.
            is_unbiased = not cell.trials or trial.label == PROBE
            if before and before.score >= 1 and is_unbiased and trial.ending is Ending.OK:
                # Replies that are replayed hold by design, and a loss with no new reply is no luck.
                fresh = 1 - trial.replayed
                self._noise[candidate] += KEPT * fresh if trial.score >= 1 else LOST * bool(fresh)
                self.fragile.update([trial.task] if trial.score < 1 else [])
            if state.fell_short(trial.score):
                self.symptoms[trial.task] = trial.behaviour.symptom
            elif before and state.fell_short(before.score) and not cell.trials:
                self._mended[before.worst.behaviour.symptom] |= 1 << candidate.number
            if not cell.trials and self._aimed[trial.task] >> candidate.number & 1:
                self._aims_met[not state.fell_short(trial.score)] += 1
            cell.add(trial)
            self._ran[trial.task] |= 1 << candidate.number
        self._measurements, self._candidates = len(state.measurements), len(state.candidates)

    def known(self, candidate: Candidate, task: str) -> Cell | None:
        return self.nearest(candidate.ancestry, task)

    def nearest(self, ancestry: int, task: str) -> Cell | None:
        """Of the newest of these candidates that has run the task."""
        relatives = self._ran[task] & ancestry
        return self.cells[relatives.bit_length() - 1][task] if relatives else None

    def may_be_mended(self, failure: Measurement, candidate: Candidate, state: SearchState) -> bool:
        """Whether the candidate's line has since aimed at this task, or won another that failed alike."""
        menders = (self._aimed[failure.task] | self._mended[failure.behaviour.symptom]) & candidate.ancestry
        return bool(menders & ~state.by_id[failure.candidate].ancestry)

    def aims(self, task: str) -> int:
        """How many proposals were to mend it."""
        return self._aimed[task].bit_count()

    def own(self, candidate: Candidate) -> dict[str, Cell]:
        return self.cells[candidate.number]

    @staticmethod
    def aimed_at(child: Candidate, state: SearchState) -> list[str]:
        return state.aimed_at(child.made_by) if isinstance(child.made_by, Propose) else []

    @property
    def is_noisy(self) -> bool:
        """Whether passes hold so seldom that single tasks say little. One bad child cannot make it so."""
        odds = (min(odds, MOST_FROM_A_CHILD) if each.parent else odds for each, odds in self._noise.items())
        misses = sum(MISS if each.label == NO_GAIN else HIT * (each.label in GAINS) for each in self._noise)
        return self.changes > 1 and sum(odds) + misses > NOISY

    @property
    def is_improver_thorough(self) -> bool:
        return self._aims_met[True] > THOROUGH * self._aims_met.total() + 2

    @property
    def repeats_tell(self) -> bool:
        return self.repeats < FEWEST_REPEATS or self.changes * 2 * FEWEST_REPEATS > self.repeats

    def is_blind(self, child: Candidate) -> bool:
        """Whether it has stopped reading the task: one answer or one request, where tasks want others."""
        if self._blind.get(child, (0,))[0] != len(child.trials) or not child.trials:
            self._blind[child] = len(child.trials), bool(child.parent) and _is_blind(self.own(child))
        return self._blind[child][1]


def _is_blind(cells: dict[str, Cell]) -> bool:
    trials = [trial for cell in cells.values() if (trial := cell.trials[0]).ending is Ending.OK]
    expected = Counter(trial.behaviour.expected for trial in trials if trial.behaviour.expected)
    commonest = max(expected.values(), default=0)
    if expected.total() - commonest < FEWEST_OTHER_ANSWERS:
        return False
    if len({trial.behaviour.answer for trial in trials}) == 1:
        return True
    # One that does better than any fixed answer could has read the task, whatever it asked its model.
    requests = {trial.behaviour.requests for trial in trials}
    return len(requests) == 1 and "" not in requests and sum(t.score >= 1 for t in trials) <= commonest + 1
