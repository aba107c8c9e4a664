"""Signs that a run will get no further: a silent provider, or proposals that keep failing."""

import re
import time
from collections.abc import Collection

from siftloop.core.endings import Ending
from siftloop.core.jobs import Child, Propose
from siftloop.core.money import Account, Wait
from siftloop.core.state import RunState

LEAST_PATIENCE_S = 30.0
PATIENCE_FACTOR = 5
"""Times the longest that the model has taken."""
VERDICT_PATIENCE_S = 600.0
"""For a model that has not answered yet, and may only be slow."""
SAME_CRASHES, SAME_REJECTIONS = 3, 5


def longest_wait(accounts: Collection[Account]) -> Wait | None:
    return min((wait for account in accounts for wait in account.waits), key=lambda w: w.since, default=None)


def silence_past_the_limit(state: RunState, now_s: float, accounts: Collection[Account]) -> str | None:
    """Why to give up the running jobs, if the time is up and each waits on a provider that says nothing."""
    if not (state.limits.max_minutes and now_s > 60 * state.limits.max_minutes):
        return None
    now, unknown_s = time.monotonic(), 0.0 if state.searching else VERDICT_PATIENCE_S

    def is_overdue(wait: Wait) -> bool:
        patience_s = unknown_s if wait.longest_s is None else PATIENCE_FACTOR * wait.longest_s
        return wait.is_silence and now - wait.since > max(patience_s, LEAST_PATIENCE_S)

    # A job with no call under way may be waiting for the money that a silent call holds.
    waiting = [account for account in accounts if account.waits or account.queued]
    overdue = [wait for account in waiting for wait in account.waits if is_overdue(wait)]
    if not overdue or len(waiting) < len(accounts) or len(overdue) < sum(len(each.waits) for each in waiting):
        return None
    wait = overdue[0]
    return f"search.max_minutes has passed, and {wait.what} had not come after {now - wait.since:.0f} s."


def repeated_failure(state: RunState) -> str | None:
    """Why to pause, if the latest proposals all failed for one cause and more would follow."""
    search = state.search
    if search.barren_proposals < SAME_CRASHES or not search.can_propose:
        return None
    ends = [job.end for job in state.jobs if isinstance(job.job, Propose) and job.end and job.end.result]
    ends.sort(key=lambda end: end.at)
    children = [end.result for end in ends if isinstance(end.result, Child)]
    reasons = [child.rejection or "" for child in children]
    # An improver that has no idea, or no more, has not failed: that search just ends.
    if children[-1].declined:
        return None
    have_crashed = all(end.ending == Ending.CRASHED for end in ends[-SAME_CRASHES:])
    count = SAME_CRASHES if have_crashed else SAME_REJECTIONS
    # Rejections are part of any search, unless the improver has never yet made a child.
    if count > search.barren_proposals or not (have_crashed or all(reasons)):
        return None
    if len({re.sub(r"\w*\d\w*", "", reason.strip().rpartition("\n")[2]) for reason in reasons[-count:]}) > 1:
        return None
    return f"The last {count} proposals failed for one cause. Mend it, then resume. {reasons[-1]}"
