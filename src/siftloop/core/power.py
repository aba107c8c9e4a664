"""How many held-out trials it takes to confirm a gain, and what the search must leave for them."""

import math

from siftloop.core.events import Plan
from siftloop.core.search import Candidate, SearchState

FEWEST_TO_CONFIRM = 6
"""With fewer held-out tasks, even winning them all could be chance."""
FEWEST_TO_STOP = 40
"""Fewer tasks may well show that there is a gain, but say little of its size."""
DISAGREEMENT = 0.33
"""The share of pass-or-fail tasks on which two runs differ. It reproduces `perf/verdict.py`."""
FOUR_IN_FIVE = 1.96 + 0.84
"""Standard errors that a gain needs for a 5% test to find it four times in five."""
SMALLEST_EFFECT = 0.05
"""In standard deviations of a task's difference: about 3 points on pass-or-fail tasks."""

VERDICT_SHARE, REPEATS_SHARE = 0.25, 0.05
MOST_KEPT_REPEATS = 4
VERDICT_MARGIN = 1.25
"""Held-out tasks may cost more than the search's did, and the pick may yet change."""


def pairs_needed(gain: float, variance: float) -> float:
    """Pairs of trials that confirm `gain` four times in five. `variance` is that of a pair's difference."""
    if gain > 0 and not variance:
        return 0.0
    return (FOUR_IN_FIVE / max(gain / math.sqrt(variance) if gain > 0 else 0, SMALLEST_EFFECT)) ** 2


def items_per_task(plan: Plan) -> float:
    return len(plan.sealed_items) / len(plan.held_out) if plan.sealed_items else 1.0


def verdict_money(plan: Plan, budget_usd: float, pair_usd: float, pairs: float = math.inf) -> float:
    """For so many pairs of trials: up to a quarter of the budget, or a twentieth where they are repeats."""
    usd = VERDICT_MARGIN * pair_usd * plan.repeats
    tasks = max(pairs, FEWEST_TO_STOP) / items_per_task(plan)
    once = min(math.ceil(min(tasks, len(plan.held_out))) * usd, VERDICT_SHARE * budget_usd)
    if not plan.choose_repeats:
        return once
    return max(
        once, min(min(tasks, MOST_KEPT_REPEATS * len(plan.held_out)) * usd, REPEATS_SHARE * budget_usd)
    )


def money_to_keep(plan: Plan, search: SearchState, pick: Candidate) -> float:
    """As the search stands: a clear gain needs few trials, and free trials need nothing."""
    budget_usd, start, usual = search.limits.budget_usd, search.start, search.price("trial")
    if not (plan.held_out and search.tallies["trial"].count):
        return VERDICT_SHARE * budget_usd if plan.held_out else 0.0
    pair_usd = sum(max(usual, each.usd_per_trial or 0.0) for each in (start, pick))
    if pick.score is None or start.score is None or not plan.needs_only_a_gain:
        return verdict_money(plan, budget_usd, pair_usd)
    # The pick was chosen for its score, so its gain is taken at two standard errors less.
    gain = search.unit(pick.score) - search.unit(start.score)
    gain -= math.sqrt(1 / len(pick.trials) + 1 / len(start.trials))
    return verdict_money(plan, budget_usd, pair_usd, pairs_needed(gain, DISAGREEMENT))
