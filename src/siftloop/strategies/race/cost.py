"""The race under `objective = "cost"`: the cheapest candidate that scores within the tolerance of the start.

A bill shows in a few trials, and a score is only ever compared with the start's. So no judge is paid:
candidates run the start's tasks in the start's order, and stand or fall by their paired differences.
"""

import math
from itertools import islice
from typing import NamedTuple

import numpy as np

from siftloop.core.events import Estimate, Standings
from siftloop.core.jobs import StrategyJob, Trial
from siftloop.core.search import Candidate
from siftloop.strategies.common import estimate
from siftloop.strategies.race.breeding import breed
from siftloop.strategies.race.context import DecisionContext

LEAST_SAVING = 0.03
FIRST_LOOK = 4
PROOF_SHARE = 0.08
"""The share of the budget that may be asked of one candidate, to show that it keeps the score."""


class Pairing(NamedTuple):
    """A candidate against the start, on the unshown tasks that both have run."""

    tasks: int = 0
    gain: float = 0.0
    gain_se: float = math.inf
    cost: float = 1.0
    """As a multiple of the start's."""
    cost_se: float = math.inf


class CostObjective:
    def __init__(self) -> None:
        self._pairings: dict[str, Pairing] = {}

    def next(self, context: DecisionContext) -> StrategyJob | None:
        """Prove or drop the cheapest challenger; with none waiting, build on the leader."""
        field, needed = self._field(context), _tasks_needed(context)
        leader = _leader(context, field, needed)
        challengers = _challengers(context, field, needed, leader)
        for runner in challengers[:2]:
            if trial := _paired_trial(context, runner):
                return trial
        if context.prices.room_for_children(trials=needed if field else FIRST_LOOK):
            return (
                breed(context, leader)
                if len(challengers) < 2 and not context.prices.is_crowded("propose")
                else None
            )
        # The leader was chosen for its good luck too, so it gets as many tasks again before it is believed.
        unsure = leader in field and field[leader].tasks < 2 * needed
        return _paired_trial(context, leader) if unsure else None

    def standings(self, context: DecisionContext) -> Standings:
        state, field, estimates = context.state, self._field(context), {}
        if trials := [runs[0] for runs in context.history.cells[state.start.id].values()]:
            base = estimates[state.start.id] = estimate(trials)
            for candidate, pairing in field.items():
                if pairing.tasks:
                    score = min(max(base.mean + pairing.gain, state.lowest), state.highest)
                    estimates[candidate.id] = Estimate(score, math.hypot(base.se or 0, pairing.gain_se))
        return Standings(_leader(context, field, _tasks_needed(context)).id, estimates)

    def _field(self, context: DecisionContext) -> dict[Candidate, Pairing]:
        field = {}
        for candidate in filter(context.is_contender, context.state.candidates[1:]):
            if self._pairings.setdefault(candidate.id, Pairing()).tasks != len(
                context.history.cells[candidate.id]
            ):
                self._pairings[candidate.id] = _pair(context, candidate)
            field[candidate] = self._pairings[candidate.id]
        return field


def _leader(context: DecisionContext, field: dict[Candidate, Pairing], needed: int) -> Candidate:
    proven = (
        candidate
        for candidate, pairing in field.items()
        if pairing.tasks >= needed
        and pairing.gain >= -context.state.tolerance - 1e-9
        and pairing.cost + pairing.cost_se < 1 - LEAST_SAVING
        and not context.state.broken_condition(candidate)
    )
    return min(proven, key=lambda candidate: field[candidate].cost, default=context.state.start)


def _challengers(
    context: DecisionContext, field: dict[Candidate, Pairing], needed: int, leader: Candidate
) -> list[Candidate]:
    """Those that may yet prove good enough and cheaper than the leader: the new, and then the cheapest."""
    bar = field.get(leader, Pairing()).cost * (1 - LEAST_SAVING)
    most = min(len(context.unshown), 2 * needed)
    waiting = {c: p for c, p in field.items() if c is not leader and p.tasks < most}
    new = [candidate for candidate, pairing in waiting.items() if pairing.tasks < FIRST_LOOK]
    hopeful = [
        candidate
        for candidate, (tasks, gain, gain_se, cost, cost_se) in waiting.items()
        if tasks >= FIRST_LOOK and cost - cost_se < bar and gain + 1.5 * gain_se > -context.state.tolerance
    ]
    return new + sorted(hopeful, key=lambda candidate: field[candidate].cost)


def _paired_trial(context: DecisionContext, runner: Candidate) -> Trial | None:
    """Its next task, which the start has to have run first. The more it has passed, the more run at once."""
    start, stride = context.state.start, max(FIRST_LOOK, context.history.counts[runner.id] // 2)
    ahead = (task for task in context.unshown if task not in runner.runs or task not in start.runs)
    for task in islice(ahead, max(0, stride - context.busy[runner.id])):
        if task not in start.runs:
            return context.trial(start, task)
        if task in context.history.cells[start.id]:
            return context.trial(runner, task)
    return None


def _pair(context: DecisionContext, candidate: Candidate) -> Pairing:
    own, base = context.history.cells[candidate.id], context.history.cells[context.state.start.id]
    pairs = [(runs[0], base[task][0]) for task, runs in own.items() if task in base]
    if not pairs:
        return Pairing()
    gains, bills, base_bills = np.array([(a.score - b.score, a.usd, b.usd) for a, b in pairs]).T
    # Some doubt is added, so that a few equal marks do not pass for certainty.
    doubt = 0.25 * all(trial.score in (0, 1) for trial, _ in pairs)
    gain_se = math.sqrt(len(pairs) * gains.var() + doubt) / len(pairs)
    if not (base_bill := float(base_bills.sum())):
        return Pairing(len(pairs), float(gains.mean()), gain_se, 1.0, 0.0)
    cost = float(bills.sum()) / base_bill
    cost_se = float(np.linalg.norm(bills - cost * base_bills)) / base_bill
    return Pairing(len(pairs), float(gains.mean()), gain_se, cost, cost_se)


def _tasks_needed(context: DecisionContext) -> int:
    """Enough that a loss of the tolerance would show in three tasks, as far as tasks and money go."""
    state = context.state
    first = state.start.trials[: 2 * FIRST_LOOK]
    # From figures that hold still, or a leader that was proven could cease to be.
    usd = sum(trial.usd for trial in first)
    affordable = PROOF_SHARE * state.limits.budget_usd * len(first) / usd if usd else math.inf
    return int(
        min(len(context.unshown), max(2 * FIRST_LOOK, min(affordable, 3 / max(state.tolerance, 0.01))))
    )
