"""The race under `objective = "cost"`: the cheapest candidate that scores within the tolerance of the start.

A bill is measured in a few trials, and a score is only ever compared with the start's. So candidates run the
start's tasks in the start's order, and are judged by their paired differences.
"""

import math
from statistics import fmean
from typing import NamedTuple

import numpy as np

from siftloop.core.events import Estimate, Standings
from siftloop.core.jobs import Trial
from siftloop.core.search import Candidate, SearchState
from siftloop.strategies.race.history import History

LEAST_SAVING = 0.03
FIRST_LOOK = 4
PROOF_SHARE = 0.08
"""The share of a run that may go to showing that one candidate keeps the score."""


class Pairing(NamedTuple):
    """A candidate against the start, on the unshown tasks that both have run."""

    tasks: int = 0
    gain: float = 0.0
    gain_se: float = math.inf
    cost: float = 1.0
    """As a multiple of the start's."""
    cost_se: float = math.inf


class Thrift:
    def __init__(self) -> None:
        self._pairings: dict[str, tuple[int, Pairing]] = {}

    def leader(self, state: SearchState, history: History, tasks: list[str]) -> Candidate:
        needed = _tasks_needed(state, tasks)
        proven = [
            (pairing.cost, candidate)
            for candidate, pairing in self._field(state, history)
            if pairing.tasks >= needed
            and pairing.gain >= -state.tolerance - 1e-9
            and pairing.cost + pairing.cost_se < 1 - LEAST_SAVING
        ]
        return min(proven, key=lambda entry: entry[0])[1] if proven else state.start

    def challengers(self, state: SearchState, history: History, tasks: list[str]) -> list[Candidate]:
        """Those that may yet prove cheaper than the leader and good enough, the cheapest first."""
        leader, needed = self.leader(state, history, tasks), _tasks_needed(state, tasks)
        bar = self._pairing(state, history, leader).cost * (1 - LEAST_SAVING)
        hopeful = [
            (pairing.cost if pairing.tasks >= FIRST_LOOK else 0.0, candidate)
            for candidate, pairing in self._field(state, history)
            if candidate is not leader
            and pairing.tasks < min(len(tasks), 2 * needed)
            and (
                pairing.tasks < FIRST_LOOK
                or (
                    pairing.cost - pairing.cost_se < bar and pairing.gain + pairing.gain_se > -state.tolerance
                )
            )
        ]
        return [candidate for _, candidate in sorted(hopeful, key=lambda entry: entry[0])]

    def trial(
        self, state: SearchState, history: History, tasks: list[str], runner: Candidate
    ) -> Trial | None:
        """Its next task, which the start has to have run first."""
        done = history.counts[runner.id]
        if sum(runner.runs.values()) - len(runner.trials) >= max(FIRST_LOOK, done // 2):
            return None
        ahead = (task for task in tasks if task not in runner.runs)
        for _, task in zip(range(max(FIRST_LOOK, done // 2)), ahead, strict=False):
            if task not in state.start.runs:
                return Trial(state.start.id, task)
            if task in history.cells[state.start.id]:
                return Trial(runner.id, task)
        return None

    def standings(self, state: SearchState, history: History, tasks: list[str]) -> Standings:
        estimates = {}
        if base := [trials[0].score for trials in history.cells[state.start.id].values()]:
            mean, se = fmean(base), float(np.std(base)) / math.sqrt(len(base))
            estimates[state.start.id] = Estimate(mean, se)
            for candidate, pairing in self._field(state, history):
                if pairing.tasks:
                    score = min(max(mean + pairing.gain, state.lowest), state.highest)
                    estimates[candidate.id] = Estimate(score, math.hypot(se, pairing.gain_se))
        return Standings(self.leader(state, history, tasks).id, estimates)

    def _field(self, state: SearchState, history: History) -> list[tuple[Candidate, Pairing]]:
        return [
            (candidate, self._pairing(state, history, candidate))
            for candidate in state.candidates[1:]
            if candidate.state == "admitted" and candidate.id not in history.crashes
        ]

    def _pairing(self, state: SearchState, history: History, candidate: Candidate) -> Pairing:
        count, pairing = self._pairings.get(candidate.id, (0, Pairing()))
        if count == len(candidate.trials) or candidate is state.start:
            return pairing
        own, base = history.cells[candidate.id], history.cells[state.start.id]
        rows = [
            (t[0].score - base[k][0].score, t[0].usd, base[k][0].usd) for k, t in own.items() if k in base
        ]
        if rows:
            gains, bills, base_bills = np.array(rows).T
            n, base_bill = len(rows), float(base_bills.sum())
            # One task's worth of doubt, so that a few equal scores do not pass for certainty.
            doubt = 0.25 if set(gains.tolist()) <= {-1, 0, 1} and len(state.tasks) > 1 else 0.0
            gain_se = math.sqrt(n * float(gains.var()) + doubt) / n
            cost = float(bills.sum()) / base_bill if base_bill else 1.0
            cost_se = float(np.linalg.norm(bills - cost * base_bills)) / base_bill if base_bill else 0.0
            pairing = Pairing(n, float(gains.mean()), gain_se, cost, cost_se)
        self._pairings[candidate.id] = len(candidate.trials), pairing
        return pairing


def _tasks_needed(state: SearchState, tasks: list[str]) -> int:
    """Enough that a loss of the tolerance would show in three tasks, as far as tasks and money go."""
    first_price = state.start.usd_per_trial
    affordable = PROOF_SHARE * state.budget_usd / first_price if first_price else math.inf
    return int(min(len(tasks), max(2 * FIRST_LOOK, min(affordable, 3 / max(state.tolerance, 0.01)))))
