"""The contenders, and what each job is worth: the expected gain in the leader's skill, per cost."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from siftloop.core.jobs import Compare, Judge, Merge, Propose, StrategyJob, Trial
from siftloop.core.search import Candidate
from siftloop.stats.information import expected_gain, shift
from siftloop.stats.mixture import Floats
from siftloop.strategies.race.belief import Belief, Step
from siftloop.strategies.race.context import DecisionContext

VOTE_INFORMATION = 0.2
"""What a vote between equals tells of the judge's logit, as a precision."""
KEENNESS = 0.55
"""A child is worth less than it seems, since it will push out others whose worth was counted too."""
RIVALS = 3
CHALLENGERS = 6

WORTH_MERGING = 0.7
"""In standard errors of the change's gain. When time is short, any gain will do."""

_GAP = np.array([1.0, -1.0])
_BATCHES = 2.0 ** np.arange(9)
"""One observation seldom changes the leader, so each question is valued at its best number of them."""


class Prospect(NamedTuple):
    rate: float
    judge: Judge | None
    """Who would best look at the child, or None for trials."""


class Acquisition:
    def __init__(self, context: DecisionContext, belief: Belief) -> None:
        self._context, self._belief = context, belief
        self._mean, self._covariance = belief.moments()
        self._judges: list[Judge | None] = [None, *context.state.judges]
        means, seated = self._mean.tolist(), map(context.state.by_id.__getitem__, belief.seats)
        ranking = sorted(filter(context.is_contender, seated), key=lambda c: -means[belief.skill(c.id)])
        self.ranking = [each for each in ranking if not context.state.broken_condition(each)] or ranking

    @cached_property
    def proposal(self) -> Prospect:
        """What a new child of the leader would pay, with the cost of finding out whether it is better."""
        state, prices, belief = self._context.state, self._context.prices, self._belief
        step = self._step
        information = np.array([belief.gap_information] + [VOTE_INFORMATION] * len(state.judges))
        # A judge that is believed to be wrong is not asked, though its votes could be read backwards.
        moves = shift(step.shared.clip(0), step.variances, _BATCHES[:, None] * information)
        usable = min(1, (1 + self._context.history.observed) / (1 + state.tallies["propose"].count))
        cost = prices.proposal / usable + _BATCHES[:, None] * self._costs
        rates = self._best_rates(expected_gain(step.mean, moves) + max(step.mean, 0), cost)
        best = int(np.argmax(rates * (step.shared > 0)))
        return Prospect(KEENNESS * rates.item(best), self._judges[best])

    def best_question(self, above: float) -> StrategyJob | None:
        """The vote or trial that best tests the leader against a challenger, if it pays more than `above`."""
        if len(self.ranking) < 2:
            return None
        leader, challengers = self.ranking[0], self._challengers()
        rates = self._question_rates(leader, challengers)
        for index in np.argsort(-rates, axis=None).tolist():
            if not rates.item(index) > above:
                break
            judge, challenger = self._judges[index // len(challengers)], challengers[index % len(challengers)]
            pair = (challenger, leader)
            if job := self.vote(challenger, judge) if judge else self.trial(list(pair), pair):
                return job
        return None

    def donor(self, leader: Candidate) -> Candidate | None:
        """A change on another branch that is believed to have helped, and was never merged."""
        context, belief = self._context, self._belief
        used = {
            *context.results.donors,
            *(job.donor for job in context.state.running.values() if isinstance(job, Merge | Propose)),
        }
        least = 0 if context.prices.is_hurried else WORTH_MERGING
        for each in self.ranking[1 : CHALLENGERS + 1]:
            is_apart = each.parent and leader.descends_from(each.parent) and not leader.descends_from(each)
            if is_apart and each.parent and each.parent is not leader and each.parent.id in belief.seats:
                slots = [belief.skill(each.id), belief.skill(each.parent.id)]
                gain, spread = _GAP @ self._mean[slots], _GAP @ self._covariance[np.ix_(slots, slots)] @ _GAP
                if each.id not in used and gain > least * math.sqrt(abs(spread)):
                    return each
        return None

    def vote(self, candidate: Candidate, judge: Judge) -> Compare | None:
        """Against the best rival that the judge has not yet seen it with in both orders."""
        state = self._context.state
        usd = state.price(judge) + 2 * state.price("trial")  # the leader must still get its trial
        return self._next_vote(candidate, judge) if not usd or usd <= state.remaining_usd else None

    def first_trial(self, candidate: Candidate) -> Trial | None:
        """On a task that tells much about the leader, since nothing is known about the candidate itself."""
        if not self.ranking or not self._context.history.outcomes:
            return self._context.least_run(candidate, self._context.unshown)
        leader = self.ranking[0]
        return self._best_task(candidate, self._belief.task_merits(self._context.unshown, leader.id, None))[1]

    def trial(self, runners: list[Candidate], pair: tuple[Candidate, Candidate]) -> Trial | None:
        """The trial of one of `runners` that tells most about the gap between the two of `pair`."""
        options = []
        for runner in runners:
            rival = next((other.id for other in pair if other is not runner), None)
            options.append(
                self._best_task(runner, self._belief.task_merits(self._context.unshown, runner.id, rival))
            )
        return max(options, key=lambda option: option[0])[1]

    def _challengers(self) -> list[Candidate]:
        """Those from which most could be gained, if the truth were known."""
        slots = [self._belief.skill(candidate.id) for candidate in self.ranking]
        mean, own, shared = (
            self._mean[slots],
            self._covariance[slots, slots],
            self._covariance[slots[0], slots],
        )
        gains = expected_gain(mean - mean[0], np.sqrt(np.abs(own + own[0] - 2 * shared)))[1:]
        return [self.ranking[1 + index] for index in np.argsort(-gains)[:CHALLENGERS].tolist()]

    def _question_rates(self, leader: Candidate, challengers: list[Candidate]) -> Floats:
        """By way of asking (trials, then each judge) and challenger."""
        context, belief, covariance = self._context, self._belief, self._covariance
        first, others = belief.skill(leader.id), np.array([belief.skill(c.id) for c in challengers])
        with_gap, rows = covariance[others] - covariance[first], np.arange(len(others))
        variance = with_gap[rows, others] - with_gap[:, first]
        freshness = np.maximum([self._freshness(c) for c in challengers], self._freshness(leader))
        information = belief.gap_information * freshness
        running = np.array([context.busy[c.id] + context.busy[leader.id] for c in challengers])
        variance = variance / (1 + variance * information * running)
        signals = [(variance, variance, information)]
        for judge in context.state.judges:
            # One vote at a time: the next is worth asking only if this one goes the challenger's way.
            votes = [None if c.id in context.judged else self._next_vote(c, judge) for c in challengers]
            pairs = [(vote.first, vote.second) if vote else (leader.id, leader.id) for vote in votes]
            a, b = np.array([[belief.view(name, judge) for name in pair] for pair in pairs]).T
            openness = 1 - np.tanh(0.4 * (self._mean[a] - self._mean[b])) ** 2
            trusted = self._step.shared[self._judges.index(judge)] > 0
            shared = trusted * np.abs(with_gap[rows, a] - with_gap[rows, b])
            variance = covariance[a, a] + covariance[b, b] - 2 * covariance[a, b]
            signals.append((shared, variance, VOTE_INFORMATION * openness))
        shared, variance, information = np.array(signals).transpose(1, 0, 2)
        batches = _BATCHES[:, None, None]
        gains = expected_gain(
            self._mean[others] - self._mean[first], shift(shared, variance, batches * information)
        )
        return self._best_rates(gains, batches * self._costs[:, None])

    @cached_property
    def _step(self) -> Step:
        return self._belief.next_step((self.ranking or [self._context.state.start])[0].id)

    @cached_property
    def _costs(self) -> Floats:
        return np.array([self._context.prices.of[judge or "trial"] for judge in self._judges])

    def _best_rates(self, gains: Floats, costs: Floats) -> Floats:
        """Over the batches that can be afforded. The smallest is left for the engine to refuse."""
        affordable = costs <= self._context.prices.left
        affordable[0] = True
        rates: Floats = (gains * (affordable / costs)).max(axis=0)
        return rates

    def _best_task(self, runner: Candidate, merits: Floats) -> tuple[float, Trial | None]:
        context, tasks = self._context, self._context.unshown
        runs = np.array([runner.runs.get(task, 0) for task in tasks])
        merits = merits * context.history.repeat_worth(runs)
        if context.state.max_runs is not None:
            merits *= [context.state.can_run(runner, task) for task in tasks]
        best = int(merits.argmax())
        return merits[best], context.trial(runner, tasks[best]) if merits[best] > 0 else None

    def _freshness(self, candidate: Candidate) -> float:
        """What its next trial would tell, as a share of what one on a new task would."""
        history, tasks = self._context.history, len(self._context.unshown)
        if len(history.cells[candidate.id]) < tasks:
            return 1.0
        return float(history.repeat_worth(np.array(history.counts[candidate.id] // tasks)))

    def _next_vote(self, candidate: Candidate, judge: Judge) -> Compare | None:
        """A real judge repeats itself, so it is shown a pair once in each order. The orders take turns."""
        for rival in self.ranking[:RIVALS]:
            pair = (candidate.id, rival.id)
            for first, second in (pair, pair[::-1]) if candidate.number % 2 else (pair[::-1], pair):
                vote = Compare(first, second, judge)
                if (
                    first != second
                    and vote not in self._context.history.asked
                    and vote not in self._context.votes
                ):
                    return vote
        return None
