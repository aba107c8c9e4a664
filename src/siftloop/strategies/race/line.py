"""Where the paired search stands. Its rulings are labelled, so this is read back from them."""

from itertools import takewhile

from siftloop.core.jobs import Merge
from siftloop.core.search import Candidate, SearchState

BEST = "best"
"""It beat the pick on unshown tasks. It is the pick, and the parent of what comes next."""
LEANER = "leaner"
"""It tied with the pick on unshown tasks, and takes its place by being cheaper or smaller."""
AHEAD = "ahead"
"""It beat the head on what was tested, and takes its place as the parent."""
LEVEL = "level"
"""It tied, and takes the head's place by being leaner, or since no gain could have shown."""
TO_MERGE = "to merge"
"""It beat its own parent, but the head has moved on."""
MERGED = "merged on"
NO_GAIN = "no gain"
SETBACK = "setback"
"""It lost to the pick on unshown tasks, so the changes since the pick are given up."""
GAINS = (BEST, AHEAD, TO_MERGE)


class Line:
    def __init__(self, state: SearchState) -> None:
        self.head = self.pick = state.start
        self.donors: list[Candidate] = []
        """Gains that the head lacks."""
        self.pending: list[Candidate] = []
        self.stalls = 0
        """The children in a row that brought no gain."""
        self._rulings, self._candidates = 0, 1

    @property
    def since_the_pick(self) -> list[Candidate]:
        """The head, then its ancestors that the pick lacks."""
        return list(takewhile(lambda each: not self.pick.descends_from(each), self.head.lineage()))

    def read(self, state: SearchState) -> None:
        for child, admits, label in state.ruled[self._rulings :]:
            if label in (BEST, LEANER, AHEAD, LEVEL):
                self.donors = [each for each in (*self.donors, self.head) if not child.descends_from(each)]
                self.head, self.pick = child, child if label in (BEST, LEANER) else self.pick
            elif label == TO_MERGE:
                self.donors.append(child)
            elif label == SETBACK:
                self.head, self.donors = self.pick, []
            if label in GAINS:
                self.stalls = 0
            elif label != MERGED:
                self.stalls += admits
        waiting = (*self.pending, *state.candidates[self._candidates :])
        self.pending = [each for each in waiting if each.state == "pending"]
        self._rulings, self._candidates = len(state.ruled), len(state.candidates)


def is_merge(candidate: Candidate) -> bool:
    """By git."""
    return isinstance(candidate.made_by, Merge)
