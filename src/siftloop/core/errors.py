"""Every error that siftloop raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches
from traceback import extract_tb


class SiftloopError(Exception):
    """The root of our errors. The message is a sentence that names the cause and the fix."""


class InputError(SiftloopError):
    """The user's input cannot be used. Nothing was spent; the command exits with status 2."""


class StorageError(SiftloopError):
    """A run folder or a git repository cannot be used, as on a full disk. The exit status is 3."""


class SandboxError(SiftloopError):
    """The sandbox itself failed. A command that merely fails inside one is a result, not this."""


class UnavailableError(SandboxError):
    """An image cannot be had for now, as at a registry's pull limit. The command exits with status 3."""


class TooLargeError(SiftloopError):
    """What a sandboxed program left behind is past a stated limit."""


class GradingError(SiftloopError):
    """A grader gave no score."""


class GraderFaultError(GradingError):
    """The grader failed, as when its model's reply is unreadable. The trial then has no score."""


class OutOfMoneyError(SiftloopError):
    """The run's money cannot cover a call, even after every other call has settled."""


class JobCapError(SiftloopError):
    """One job has spent all that a single job may."""


class UnconfirmedError(SiftloopError):
    """So many calls were dropped, and may have been billed, that the run must pause."""


def describe_bug(error: BaseException) -> str:
    """An error that nobody raised on purpose, and where, in place of a traceback."""
    place = extract_tb(error.__traceback__)[-1]
    return f"{repr(error)[:300]} at {place.filename}, line {place.lineno}"


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown X": the nearest known name, or else all of them."""
    names = sorted(known)
    if nearest := get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."


class Refusal(Exception):
    """Our own answer to an HTTP request that we will not pass on."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status
