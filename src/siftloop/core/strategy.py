"""The Strategy seam."""

from typing import NamedTuple, Protocol

from siftloop.core.events import Standings
from siftloop.core.jobs import StrategyJob
from siftloop.core.search import SearchState


class Ruling(NamedTuple):
    """Admits a pending candidate, or rejects a candidate with the reason that users will read."""

    candidate: str
    rejection: str | None = None
    label: str = ""
    """The strategy's own word for what it found, which it can read back from the candidate."""


Decision = StrategyJob | Ruling


class Strategy(Protocol):
    """Decides what to buy, and does no I/O.

    A class with a nested pydantic `Settings` model is built with an instance of it, read from
    `[search.NAME]`; any other is built with no argument. All that a strategy knows must follow from
    `state`, since a resume hands a new instance a state that is already far along. It may keep caches.
    """

    def next(self, state: SearchState) -> Decision | None:
        """What a free slot should do. None waits, or ends the search when nothing is running.

        The engine may decline a job that the money cannot cover, so a job exists only once it shows in
        `state.running`. Name no proposal unless `state.can_propose`.
        """

    def standings(self, state: SearchState) -> Standings:
        """Who would win if the search ended now. Asking must not change any later decision."""


def rewrites_start(strategy: Strategy) -> bool:
    """A strategy with a true `rewrites_start` only builds on the start, which then need not run."""
    return bool(getattr(strategy, "rewrites_start", False))


def candidate_limits(strategy: Strategy) -> dict[str, int]:
    """For a forecast: the most children that each of a strategy's own settings allows, by its key."""
    return dict(getattr(strategy, "candidate_limits", {}))
