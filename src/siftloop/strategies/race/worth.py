"""What a job is worth: the gain in the leader's expected skill that it would bring, for its price."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from siftloop.core.jobs import Compare, Judge, Kind, Trial
from siftloop.core.search import SearchState
from siftloop.stats.mixture import Floats
from siftloop.strategies.race.belief import Belief
from siftloop.strategies.race.history import History
from siftloop.strategies.race.prices import Prices

VOTE_INFORMATION = 0.18
GAP_NOISE = 2.5
"""Trials measure a gap less well than a skill: 1 times if the other's skill is known, and 4 times if not."""
MOST_ASKS = 2
"""A judge is shown one pair in one order at most so often, since a real one repeats itself."""
KEENNESS = 1.0
CHALLENGERS = 8

_BATCHES = 2.0 ** np.arange(9)[:, None, None]


class Question(NamedTuple):
    """Whether `challenger` is better than the leader, as put to a judge or to trials."""

    rate: float
    kind: Kind
    challenger: str


def gain(gap: Floats | float, shift: Floats) -> Floats:
    """The expected gain from news that will move a lead of `gap` by a normal amount with sd `shift`."""
    z = np.abs(gap) / (shift + 1e-12)
    # Within 2% of the normal loss function, which numpy lacks, as far as z = 3.
    result: Floats = shift * 0.3989 * np.exp(-z * (1.253 + z * (0.293 + 0.021 * z)))
    return result


class Field:
    """The contenders as they stand now, best first, and the worth of finding out more about them."""

    def __init__(self, state: SearchState, history: History, belief: Belief, unshown: list[str]) -> None:
        self._state, self._history, self._belief, self._tasks = state, history, belief, unshown
        self._mean, self._covariance = belief.moments()
        skills = self._mean.tolist()
        able = [n for n in belief.seats if state.by_id[n].state == "admitted" and n not in history.crashes]
        self.ranking = sorted(able, key=lambda name: -skills[belief.skill(name)])
        self.trials = Counter(job.candidate for job in state.running.values() if isinstance(job, Trial))
        """The running trials, by candidate."""
        self._votes = [job for job in state.running.values() if isinstance(job, Compare)]
        self.judged = {name for job in self._votes for name in (job.first, job.second)}

    def questions(self, prices: Prices) -> list[Question]:
        """The open questions, the one that pays best first."""
        if len(self.ranking) < 2:
            return []
        belief, cov, (leader, *challengers) = self._belief, self._covariance, self.ranking
        challengers = challengers if not self._state.judges else challengers[:CHALLENGERS]
        first, others = belief.skill(leader), np.array([belief.skill(name) for name in challengers])
        with_gap = cov[others] - cov[first]
        rows = np.arange(len(others))
        gap_variance = with_gap[rows, others] - with_gap[:, first]
        freshness = [max(self._freshness(name), self._freshness(leader)) for name in challengers]
        signals = [
            (
                gap_variance,
                gap_variance,
                belief.trial_information / GAP_NOISE * np.array(freshness),
                [self.trials[name] + self.trials[leader] for name in challengers],
            )
        ]
        for judge in self._state.judges:
            rivals = [self._rival(name, judge) for name in challengers]
            offset = belief.view_offset(judge)
            a, b = others + offset, np.array([belief.skill(rival or leader) for rival in rivals]) + offset
            p = 0.5 + 0.5 * np.tanh(0.4 * (self._mean[a] - self._mean[b]))
            free = [bool(rival) and name not in self.judged for name, rival in zip(challengers, rivals)]
            variance = cov[a, a] + cov[b, b] - 2 * cov[a, b]
            information = 4 * VOTE_INFORMATION * p * (1 - p) * np.array(free)
            signals.append((with_gap[rows, a] - with_gap[rows, b], variance, information, [0] * len(a)))
        kinds: list[Kind] = ["trial", *self._state.judges]
        shared, variance, information, running = np.array(signals).transpose(1, 0, 2)
        cost = _BATCHES * np.array([[prices.of[kind]] for kind in kinds])
        damping = 1 / (1 + variance * information * running)
        shift = _shift(shared * damping, variance * damping, information * _BATCHES)
        worth = gain(self._mean[others] - self._mean[first], shift)
        rates = np.where((cost <= prices.left) | (_BATCHES == 1), worth / cost, 0).max(axis=0)
        return [
            Question(rates.item(index), kinds[index // len(others)], challengers[index % len(others)])
            for index in np.argsort(-rates, axis=None)[:6].tolist()
        ]

    def proposal_rate(self, prices: Prices) -> tuple[float, Kind]:
        """What a new child of the leader would pay, and the kind of job that would best find that out."""
        state = self._state
        drift, step, views, shared = self._belief.next_child()
        kinds: list[Kind] = ["trial", *state.judges]
        information = [self._belief.trial_information / GAP_NOISE] + [VOTE_INFORMATION] * len(views)
        batches = _BATCHES[:, 0]
        shift = _shift(np.append(step, shared), np.append(step, views), batches * information)
        usable = (1 + self._history.observed) / (1 + state.tallies["propose"].count)
        cost = prices.proposal / min(usable, 1) + batches * [prices.of[kind] for kind in kinds]
        rates = np.where(cost <= prices.left, (gain(drift, shift) + max(drift, 0)) / cost, 0).max(axis=0)
        return KEENNESS * float(rates.max()), kinds[int(rates.argmax())]

    def vote(self, name: str, judge: Judge) -> Compare | None:
        """Against the best rival that is left, in the order that the judge has seen less often."""
        if not (rival := self._rival(name, judge)):
            return None
        ahead = self._asks(judge, name, rival) - self._asks(judge, rival, name)
        second = ahead > 0 or (ahead == 0 and self._state.by_id[name].number % 2)
        return Compare(rival, name, judge) if second else Compare(name, rival, judge)

    def trial(self, runners: list[str], rival: str) -> Trial | None:
        """The trial of one of `runners` that tells most about the gap between the first of them and `rival`."""
        best, job = 0.0, None
        for name in runners:
            merits = self._merits(name, rival if name != rival else runners[0])
            if merits.size and merits.max() > best:
                best, job = merits.max(), Trial(name, self._tasks[int(merits.argmax())])
        return job

    def _merits(self, name: str, rival: str) -> Floats:
        state, candidate = self._state, self._state.by_id[name]
        runs = np.array([candidate.runs.get(task, 0) for task in self._tasks], dtype=float)
        worth = runs == 0 if self._history.deterministic else self._belief.repeat_worth(runs)
        if state.max_runs is not None:
            worth = worth * np.array([state.can_run(candidate, task) for task in self._tasks])
        return worth * self._belief.task_merits(self._tasks, name, rival)

    def _freshness(self, name: str) -> float:
        """What its next trial would tell, as a share of what one on a new task would."""
        history = self._history
        if len(history.cells[name]) < len(self._tasks):
            return 1.0
        rounds = np.float64(history.counts[name] // len(self._tasks))
        return 0.0 if history.deterministic else float(self._belief.repeat_worth(rounds))

    def _rival(self, name: str, judge: Judge) -> str | None:
        for rival in self.ranking[:3]:
            if (
                rival != name
                and self._asks(judge, name, rival) + self._asks(judge, rival, name) < 2 * MOST_ASKS
            ):
                return rival
        return None

    def _asks(self, judge: Judge, first: str, second: str) -> int:
        running = self._votes.count(Compare(first, second, judge)) if self._votes else 0
        return self._history.asked.get((judge, first, second), 0) + running


def _shift(shared: Floats, variance: Floats, information: Floats) -> Floats:
    """The sd of the change in a gap's mean, once a signal that covaries with it is measured so precisely."""
    result: Floats = np.abs(shared) * np.sqrt(information / (1 + variance * information))
    return result
