"""Asking for a child: its evidence, its approach and its tries."""

from collections.abc import Collection

from siftloop.core.jobs import Propose, Trial
from siftloop.core.search import Candidate
from siftloop.strategies.race.context import DecisionContext
from siftloop.strategies.race.evidence import Evidence

PASSES_SHOWN = 4
MOST_TRIES = 600

OTHER_APPROACH = (
    "The last changes to this agent gained nothing. Read those attempts, work out what they had in common, "
    "and take another approach: a different part of the agent, or a different method for the same failures."
)
SIMPLIFY = (
    "The search has stalled. Simplify: remove the rules, prompt text and model calls that do not pay their "
    "way, and replace special cases with the general rule behind them. Then mend what failures you can."
)
REWRITE = (
    "Small changes have stopped helping. Use the record to design the agent anew, with another structure or "
    "method, and rewrite it. Keep what the record shows to work."
)
GENERALISE = (
    "Few failures are left to show you, if any, yet new tasks will bring more. Mend those that you see by "
    "the general rule behind each. Then read the shown tasks as a sample: list the kinds, wordings and "
    "combinations that the same source would also hold, check how the agent handles each, and mend the gaps."
)
APPROACHES = ("", OTHER_APPROACH, "", SIMPLIFY, REWRITE)
"""They come round in this order while a search stalls. The third may also start from another branch."""
OTHER_BRANCH = 2


def breed(
    context: DecisionContext,
    parent: Candidate,
    *,
    approach: int = 0,
    donor: Candidate | None = None,
    taken: Collection[str] = (),
    ways: int = 1,
) -> Propose | Trial | None:
    """A proposal, or a trial that it needs. None while either has to wait."""
    evidence, state = Evidence(context, parent, taken, ways), context.state
    if trial := evidence.next_trial():
        return trial
    failures = evidence.dealt()
    has_enough = context.prices.is_hurried and len(failures) >= evidence.wanted
    if not has_enough and any(job.candidate == parent.id for job in context.showings):
        return None
    if not failures and evidence.failures:
        return None
    # The improver may see all that has been run, and the tasks related to those.
    ran = (task for task in evidence.tasks if task not in state.shown and context.results.known(parent, task))
    shows = tuple(task for task in context.split.with_related(ran) if task not in state.shown)
    is_last = context.is_paired and (not failures or context.split.is_among_the_last(shows))
    passes = min(PASSES_SHOWN, evidence.wanted // 2) * context.is_paired if failures else PASSES_SHOWN
    return Propose(
        parent.id,
        tuple(trial.job for trial in (*failures, *evidence.passes[:passes])),
        APPROACHES[approach % len(APPROACHES)] or (GENERALISE if is_last else ""),
        donor.id if donor else None,
        shows,
        tries=min(round(context.prices.allowance) + len(failures), MOST_TRIES),
    )
