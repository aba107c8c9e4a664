"""One belief about every task's difficulty, every candidate's skill and how each judge sees it.

A child is its parent plus a step, so evidence flows along the tree. A judge's view of a child takes a
step too, which follows the true one only in part. How large steps are, and how closely a judge follows
them, is not known beforehand: the belief holds one Gaussian for each of a few hypotheses, and weighs them by
how well they have predicted the trials and votes.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from siftloop.core.events import Estimate
from siftloop.core.jobs import Judge, Merge
from siftloop.core.search import Candidate, SearchState, Vote
from siftloop.stats.mixture import Floats, Mixture, chance
from siftloop.stats.two_way import as_table, fit_effects
from siftloop.strategies.race import priors
from siftloop.strategies.race.history import Observed, Tie
from siftloop.strategies.race.scale import Scale


class Step(NamedTuple):
    """A child's gain over its parent, as seen by trials and then by each judge."""

    mean: float
    variances: Floats
    shared: Floats
    """The covariance of each with the true gain."""


GAP_INFORMATION = 0.025
"""What a trial that is passed or failed tells of the gap between two skills, as a precision."""

TIE_TRIALS = 4
"""A replayed tie has no luck in it, and tells as much of a gap as so many trials."""

UNPROVEN, PROOF = 0.5, 0.25
"""This share of a gain over the start is in doubt without trials, and half of it at this precision."""

CONTENDERS = 20
TASKS = 48
"""Only so many candidates and tasks are held jointly. The others keep their own mean and variance."""

_GAP = np.array([1.0, -1.0])
_VOTE = np.array([1.0, -1.0, 1.0])
_MERGE = np.array([1.0, 1.0, -1.0])
_DRIFT_SLOT = 0


class Belief:
    def __init__(self, state: SearchState, tasks: list[str], scale: Scale) -> None:
        self.scale = scale
        self.seats = {state.start.id: 0}
        """The contenders' seats, with the one that was last observed at the end."""
        self.gap_information = 0.25 / scale.noise if scale.noise else GAP_INFORMATION
        self._start = state.start.id
        self._judges = state.judges
        self._task_index = {task: index for index, task in enumerate(tasks)}
        self._task_slots: dict[int, int] = {}
        self._task_mean = np.zeros(len(tasks))
        self._task_variance = np.full(len(tasks), priors.TASK_SD**2)
        self._retired: dict[str, tuple[float, float]] = {}
        self._first_seat = 1 + 2 * len(self._judges)
        self._first_task = self._first_seat + CONTENDERS * (1 + len(self._judges))
        self._hypotheses = priors.Hypotheses(len(self._judges))
        self._mixture = self._start_mixture(self._first_task + min(TASKS, max(1, len(tasks))))

    def skill(self, candidate: str) -> int:
        """Where a contender's skill stands in `moments`."""
        return self._first_seat + self.seats[candidate]

    def view(self, candidate: str, judge: Judge) -> int:
        """Where a judge's view of a contender stands in `moments`."""
        return self.skill(candidate) + CONTENDERS * (1 + self._judges.index(judge))

    def moments(self) -> tuple[Floats, Floats]:
        return self._mixture.moments(self._first_task)

    def see(self, state: SearchState, observation: Observed | Tie | Vote) -> None:
        if isinstance(observation, Vote):
            self._see_vote(state, observation)
        elif isinstance(observation, Tie):
            self._seat_both(state, *observation)
            slots = [self.skill(name) for name in observation]
            self._mixture.see_value(slots, _GAP, 0, 1 / (TIE_TRIALS * self.gap_information))
        else:
            self._see_outcome(state, observation)

    def summarise(self, state: SearchState, outcomes: list[Observed]) -> None:
        """Take in a long past at once, in place of seeing each of its outcomes."""
        names, tasks, rows, columns, scores = as_table([outcome[:3] for outcome in outcomes])
        values = (scores - self.scale.centre) / self.scale.unit
        skill, difficulty = fit_effects(rows, columns, values, self.scale.noise, 0.7, priors.TASK_SD)
        indices = [self._index(task) for task in tasks]
        self._task_mean[indices], self._task_variance[indices] = difficulty
        self._retired = dict(zip(names, zip(*(part.tolist() for part in skill), strict=True), strict=True))
        if start := self._retired.pop(state.start.id, None):
            self._mixture.reset(self.skill(state.start.id), *start)
        surest = np.argsort(np.sqrt(skill.variance) - skill.mean)[: CONTENDERS // 2]
        for name in sorted((names[row] for row in surest), key=lambda name: state.by_id[name].number):
            self._seat(state, name)

    def next_step(self, parent: str) -> Step:
        weights = self._mixture.weights
        mean = weights @ self._mixture.mean
        drift = mean[_DRIFT_SLOT] - priors.PULL * (mean[self.skill(parent)] - mean[self.skill(self._start)])
        return Step(float(drift), weights @ self._hypotheses.variances, weights @ self._hypotheses.shared)

    def task_merits(self, tasks: list[str], runner: str, rival: str | None) -> Floats:
        """By task, how much of the variance of the gap between the two would go with a trial of `runner`."""
        indices = [self._index(task) for task in tasks]
        mixture, slot = self._mixture, self.skill(runner)
        weights = mixture.weights
        mean, variance = weights @ mixture.mean, weights @ mixture.variances()
        with_runner = weights @ mixture.project([slot], np.ones(1))[2]
        with_gap = weights @ mixture.project([slot, self.skill(rival)], _GAP)[2] if rival else with_runner
        held, slots = list(self._task_slots), list(self._task_slots.values())
        margin, doubt = mean[slot] - self._task_mean, variance[slot] + self._task_variance
        shared = np.full(len(margin), with_gap[slot])
        margin[held] = mean[slot] - mean[slots]
        doubt[held] = variance[slot] + variance[slots] - 2 * with_runner[slots]
        shared[held] -= with_gap[slots]
        merits: Floats = (shared**2 * self._information(margin, doubt))[indices]
        return merits

    def estimates(self, trials: Counter[str]) -> dict[str, Estimate]:
        """Each observed candidate's expected score over the search tasks."""
        mixture, weights = self._mixture, self._mixture.weights
        skills = self._retired | {name: self._level(name) for name in self.seats}
        mean, variance = np.array(list(skills.values())).T
        difficulty, doubt = self._task_mean.copy(), self._task_variance.copy()
        held, slots = list(self._task_slots), list(self._task_slots.values())
        difficulty[held] = weights @ mixture.mean[:, slots]
        doubt[held] = weights @ mixture.variances()[:, slots]
        tasks = slice(500)  # they come in a random order, so these stand for all
        if self.scale.noise:
            scores = self.scale.centre + self.scale.unit * (mean - difficulty[tasks].mean())
            errors = self.scale.unit * np.sqrt(variance)
        else:
            grid = np.linspace(mean.min(), mean.max() + 1e-6, 24)
            p, slope = chance(grid[:, None] - difficulty[tasks], doubt[tasks])
            scores = np.interp(mean, grid, p.mean(axis=1))
            errors = np.interp(mean, grid, slope.mean(axis=1)) * np.sqrt(variance)
        # Down a long line of votes, small faults in the priors add up to more than the belief allows for.
        precision = self.gap_information * np.array([trials[name] for name in skills])
        gains = scores - scores[list(skills).index(self._start)]
        errors = np.hypot(errors, UNPROVEN * gains / (1 + precision / PROOF))
        return dict(zip(skills, map(Estimate, scores.tolist(), errors.tolist()), strict=True))

    def _start_mixture(self, size: int) -> Mixture:
        hypotheses = self._hypotheses
        mixture = Mixture(hypotheses.odds, size)
        mixture.reset(_DRIFT_SLOT, hypotheses.drift, hypotheses.drift_sd**2)
        mixture.reset(self.skill(self._start), 0, priors.START_SD**2)
        for judge, spread in enumerate(hypotheses.spread.T):
            mixture.reset(self._lean_slot(judge), 0, (priors.LEAN_SD * spread) ** 2)
            mixture.reset(self._lean_slot(judge) + 1, 0, priors.ORDER_SD**2)
        return mixture

    def _lean_slot(self, judge: int) -> int:
        """The slot after it holds the judge's liking for whichever is shown first."""
        return 1 + 2 * judge

    def _seat_both(self, state: SearchState, one: str, other: str) -> None:
        """One that has a seat goes first, so that it does not lose it to the other."""
        for name in sorted((one, other), key=lambda name: name not in self.seats):
            self._seat(state, name)

    def _see_vote(self, state: SearchState, vote: Vote) -> None:
        self._seat_both(state, vote.first, vote.second)
        order = self._lean_slot(self._judges.index(vote.judge)) + 1
        slots = [self.view(vote.first, vote.judge), self.view(vote.second, vote.judge), order]
        self._mixture.see_outcome(slots, _VOTE, float(vote.winner == vote.first))

    def _see_outcome(self, state: SearchState, outcome: Observed) -> None:
        self._seat(state, outcome.candidate)
        slots = [self.skill(outcome.candidate), self._hold(outcome.task)]
        centre, unit, noise = self.scale
        if noise:
            self._mixture.see_value(slots, _GAP, (outcome.score - centre) / unit, noise / outcome.worth)
        else:
            self._mixture.see_outcome(slots, _GAP, min(max(outcome.score, 0), 1), outcome.worth)

    def _information(self, margin: Floats, doubt: Floats) -> Floats:
        if self.scale.noise:
            return 1 / (doubt + self.scale.noise)
        p, slope = chance(margin, doubt)
        return slope**2 / (p * (1 - p))

    def _seat(self, state: SearchState, name: str) -> None:
        """Make a candidate a contender, as a descendant of the nearest ancestor that still is one."""
        if name in self.seats:
            self.seats[name] = self.seats.pop(name)
            return
        ancestor, steps = state.by_id[name], 0
        while ancestor.id not in self.seats and ancestor.parent:
            ancestor, steps = ancestor.parent, steps + 1
        self.seats[name] = self._free_seat(keep=(state.start.id, ancestor.id))
        steps = priors.USERS_STEPS if state.by_id[name] in state.added else steps
        self._inherit(name, ancestor.id, steps, self._merged_gain(state.by_id[name]))
        if known := self._retired.pop(name, None):
            self._mixture.see_value([self.skill(name)], np.ones(1), *known)

    def _merged_gain(self, child: Candidate) -> list[int]:
        """For a merge by git, the skills of the donor and of its parent, if both are held."""
        donor = child.donor if isinstance(child.made_by, Merge) else None
        names = [donor.id, donor.parent.id] if donor and donor.parent else []
        return [self.skill(name) for name in names] if self.seats.keys() >= set(names) else []

    def _inherit(self, name: str, ancestor: str, steps: int, merged: list[int]) -> None:
        hypotheses, slot = self._hypotheses, self.skill(name)
        kept, ones = (1 - priors.PULL) ** steps, np.ones_like(hypotheses.step)
        sources, pulled = [self.skill(ancestor), self.skill(self._start)], np.array([kept, 1 - kept])
        loadings = np.outer(ones, [*pulled, (1 - kept) / priors.PULL])
        if merged:
            self._mixture.derive(slot, [sources[0], *merged], np.outer(ones, _MERGE), hypotheses.step**2 / 4)
        else:
            self._mixture.derive(slot, [*sources, _DRIFT_SLOT], loadings, steps * hypotheses.step**2)
        for index, judge in enumerate(self._judges):
            # A judge sees the patch, but not how little room the parent had left.
            gain = hypotheses.gain[:, [index]]
            slots = [slot, *sources, self.view(ancestor, judge), self._lean_slot(index)]
            loadings = np.hstack([gain, -gain * pulled, np.outer(ones, [1, steps])])
            self._mixture.derive(self.view(name, judge), slots, loadings, steps * hypotheses.error[:, index])

    def _free_seat(self, keep: tuple[str, ...]) -> int:
        if len(self.seats) < CONTENDERS:
            return len(self.seats)
        mean = self._mixture.weights @ self._mixture.mean
        idle = [name for name in list(self.seats)[: -CONTENDERS // 4] if name not in keep]
        weakest = min(idle, key=lambda name: mean[self.skill(name)])
        self._retired[weakest] = self._level(weakest)
        return self.seats.pop(weakest)

    def _level(self, name: str) -> tuple[float, float]:
        """A contender's mean skill, and its variance against the tasks that are held."""
        slots = [self.skill(name), *self._task_slots.values()]
        loadings = np.full(len(slots), -1 / max(1, len(slots) - 1))
        loadings[0] = 1
        mixture, weights = self._mixture, self._mixture.weights
        margin, variance, _ = mixture.project(slots, loadings)
        spread = weights @ (variance + (margin - weights @ margin) ** 2)
        return float(weights @ mixture.mean[:, slots[0]]), max(float(spread), 1e-9)

    def _hold(self, task: str) -> int:
        """A task's slot. If all are taken, the task that was run longest ago gives way."""
        index, mixture, slots = self._index(task), self._mixture, self._task_slots
        if (slot := slots.pop(index, None)) is None:
            slot = self._first_task + len(slots)
            if slot == mixture.mean.shape[1]:
                oldest = next(iter(slots))
                slot, weights = slots.pop(oldest), mixture.weights
                mean, variance, _ = mixture.project([slot], np.ones(1))
                self._task_mean[oldest], self._task_variance[oldest] = weights @ mean, weights @ variance
            mixture.reset(slot, self._task_mean[index], self._task_variance[index])
        slots[index] = slot
        return slot

    def _index(self, task: str) -> int:
        if task not in self._task_index:  # the tasks change when one is dropped
            self._task_index[task] = len(self._task_index)
            self._task_mean = np.append(self._task_mean, 0)
            self._task_variance = np.append(self._task_variance, priors.TASK_SD**2)
        return self._task_index[task]
