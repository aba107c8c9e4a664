"""The failure table: for each way that a job can end, whether it counts and what happens next."""

from enum import StrEnum
from typing import Literal, NamedTuple


class Ending(StrEnum):
    OK = "ok"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    OVER_JOB_CAP = "over_job_cap"
    BROKE_GRADING = "broke_grading"
    PROVIDER_DOWN = "provider_down"
    SANDBOX_FAILED = "sandbox_failed"
    GRADER_FAILED = "grader_failed"
    UNGRADABLE = "ungradable"
    """The grader works on this task, but its model gave no score for this answer."""
    LOST = "lost"
    PROVIDER_REFUSED = "provider_refused"
    OUT_OF_MONEY = "out_of_money"


Sequel = Literal["count", "retry", "drop", "pause", "stop"]
"""count: the result stands. retry: run it again. drop: go on without it.
pause: end the run so that a resume runs it again. stop: drop it, and start nothing more in this phase."""


class Policy(NamedTuple):
    retries: int
    then: Sequel


POLICIES: dict[Ending, Policy] = {
    Ending.OK: Policy(0, "count"),
    # What the agent did counts against it.
    Ending.CRASHED: Policy(0, "count"),
    Ending.TIMED_OUT: Policy(0, "count"),
    Ending.OVER_JOB_CAP: Policy(0, "count"),
    Ending.BROKE_GRADING: Policy(0, "count"),
    # What the world did never becomes a score or a vote.
    Ending.PROVIDER_DOWN: Policy(3, "pause"),
    Ending.SANDBOX_FAILED: Policy(3, "pause"),
    Ending.LOST: Policy(8, "pause"),
    Ending.GRADER_FAILED: Policy(2, "drop"),
    Ending.UNGRADABLE: Policy(2, "drop"),
    Ending.PROVIDER_REFUSED: Policy(0, "pause"),
    Ending.OUT_OF_MONEY: Policy(0, "stop"),
}


def sequel(ending: Ending, earlier_attempts: int) -> Sequel:
    policy = POLICIES[ending]
    return "retry" if earlier_attempts < policy.retries else policy.then


class Fault(NamedTuple):
    """Why a job must end early, in a sentence for the user."""

    ending: Ending
    detail: str
