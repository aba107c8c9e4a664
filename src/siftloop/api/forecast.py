"""What a budget buys, roughly, from a few trials of the start."""

import math
import os
from collections.abc import Sequence
from statistics import fmean, pvariance

from msgspec import Struct

from siftloop.core.config import Config, Role
from siftloop.core.events import Limits, Plan
from siftloop.core.jobs import Scored
from siftloop.core.power import DISAGREEMENT, FEWEST_TO_CONFIRM, FOUR_IN_FIVE, pairs_needed, verdict_money
from siftloop.core.search import Measurement
from siftloop.core.state import RunState
from siftloop.core.strategy import candidate_limits
from siftloop.core.trace import Usage
from siftloop.engine.looks import PRICE_MARGIN
from siftloop.engine.pairs import grouped
from siftloop.gateway.models import models_of
from siftloop.gateway.secrets import Secrets
from siftloop.strategies.catalog import make_strategy

# Assumed, since measuring one proposal could cost more than the whole check.
PROPOSAL, PROPOSAL_S = Usage(input=100_000, cache_read=60_000, output=6_000), 120
VOTE, VOTE_S, VOTES = Usage(input=8_000, output=600), 10, 4
TRIALS_PER_CANDIDATE = (50, 8)


class Forecast(Struct, frozen=True, kw_only=True):
    usd_per_trial: float
    seconds_per_trial: float
    usd_per_proposal: float
    """With its votes. From assumed sizes at the models' prices: not measured."""
    trials_per_candidate: tuple[int, int]
    candidates: tuple[int, int]
    """With many trials each, and with few."""
    limited_by: str
    seconds: tuple[float, float]
    verdict_tasks: int
    """The held-out tasks, or items, that the verdict's money covers."""
    smallest_gain: float | None
    """The least that could be confirmed at all. None unless tasks are pass-or-fail."""
    likely_gain: float | None
    """A true gain of this size is confirmed about four times in five."""


def forecast(
    config: Config, plan: Plan, limits: Limits, state: RunState, trials: Sequence[Measurement]
) -> Forecast:
    """`trials` are the start's, in `state`."""
    ends = list(filter(None, (state.jobs[trial.job].end for trial in trials)))
    trial_usd = fmean(trial.usd for trial in trials)
    trial_s = fmean(end.at - state.jobs[end.number].started for end in ends)
    scores = [score for end in ends if isinstance(end.result, Scored) for score in end.result.items.values()]
    votes = VOTES if plan.judges else 0
    proposal_usd = _price(config, "improver", PROPOSAL) + (votes and votes * _price(config, "judge", VOTE))
    most_pairs = pairs_needed(0, DISAGREEMENT)
    pair_usd, held_out = 2 * plan.repeats * trial_usd, min(len(plan.held_out), math.ceil(most_pairs))
    kept_usd = verdict_money(plan, limits.budget_usd, 2 * trial_usd, most_pairs)
    held_out = min(held_out, int(kept_usd / (pair_usd * PRICE_MARGIN))) if pair_usd else held_out
    verdict_s = math.ceil(2 * plan.repeats * held_out / limits.workers) * trial_s
    own_limits = candidate_limits(make_strategy(config.search, config.folder))

    def buys(trials: int) -> tuple[int, str, float]:
        usd = proposal_usd + trials * trial_usd
        seconds = (PROPOSAL_S + votes * VOTE_S + trials * trial_s) / limits.workers
        ends = {
            **own_limits,
            "search.max_proposals": limits.max_proposals,
            "search.max_minutes": limits.max_minutes and 60 * limits.max_minutes / seconds,
            "the budget": (limits.budget_usd - kept_usd - trials * trial_usd) / usd if usd else None,
        }
        most, end = min(((max(int(n), 0), end) for end, n in ends.items() if n is not None), default=(0, ""))
        return most, end, (max(most, limits.workers) if most else 0) * seconds + verdict_s

    many, few = (min(trials, len(plan.tasks)) for trials in TRIALS_PER_CANDIDATE)
    (fewest, end, one_s), (most, _, other_s) = buys(many), buys(few)
    items = len(plan.sealed_items) if held_out and plan.sealed_items else held_out
    units = len(plan.sealed_items or grouped(plan, plan.held_out))
    smallest, likely = _confirmable(scores, min(items, units), plan.repeats)
    return Forecast(
        usd_per_trial=trial_usd,
        seconds_per_trial=trial_s,
        usd_per_proposal=proposal_usd,
        trials_per_candidate=(many, few),
        candidates=(fewest, most),
        limited_by=end,
        seconds=(min(one_s, other_s), max(one_s, other_s)),
        verdict_tasks=items,
        smallest_gain=smallest,
        likely_gain=likely,
    )


def _price(config: Config, role: Role, usage: Usage) -> float:
    model = next(iter(models_of(config, role, Secrets(os.environ)).values()), None)
    return model.tariff.cost(usage) if model else 0.0


def _confirmable(scores: Sequence[float], items: int, repeats: int) -> tuple[float | None, float | None]:
    if items < FEWEST_TO_CONFIRM:
        return None, None
    if set(scores) <= {0, 1}:
        smallest = FEWEST_TO_CONFIRM / (items * repeats)
        likely = FOUR_IN_FIVE * math.sqrt(DISAGREEMENT / (items * repeats))
        # With few tasks, what matters is to win enough of them even on a bad day.
        return smallest, min(max(likely, (FEWEST_TO_CONFIRM + 2) / (items * repeats)), 1.0)
    return None, FOUR_IN_FIVE * math.sqrt(2 * pvariance(scores) / items) or None
