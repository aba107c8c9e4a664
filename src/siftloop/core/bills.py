"""What a trial is likely to be billed, when some of its calls will be answered from the record."""

from collections import defaultdict
from dataclasses import dataclass


@dataclass(slots=True)
class _Mean:
    total: float = 0.0
    count: int = 0

    def add(self, value: float) -> None:
        self.total += value
        self.count += 1

    def given(self, prior: float, weight: float) -> float:
        return (self.total + weight * prior) / (self.count + weight)


Kinship = tuple[int, bool]
"""Whose history tells how much will be shared, and whether that is with its parent or with anyone else."""
PRIOR_TRIALS = 0.25
"""A change shares about as much on one task as on the next, so a candidate's own trials soon decide."""


class Bills:
    """Candidates stand here as their numbers, and sets of them as bits."""

    def __init__(self) -> None:
        self._parents: dict[int, int] = defaultdict(int)
        self._children: dict[int, int] = defaultdict(int)
        self._drawn_by: dict[tuple[str, int], int] = {}
        self._saved: dict[Kinship, _Mean] = defaultdict(_Mean)
        self._usually_saved = {True: _Mean(), False: _Mean()}
        self._usd = _Mean()
        self._task_usd: dict[str, _Mean] = defaultdict(_Mean)

    def relate(self, child: int, parent: int) -> None:
        self._parents[child] |= 1 << parent
        self._children[parent] |= 1 << child

    def start(self, candidate: int, task: str, repeat: int) -> Kinship | None:
        """Gives what `end` is to be told."""
        kinship = self._kinship(candidate, task, repeat)
        self._drawn_by[task, repeat] = self._drawn_by.get((task, repeat), 0) | 1 << candidate
        return kinship

    def end(self, kinship: Kinship | None, task: str, nominal_usd: float, saved_usd: float) -> None:
        self._usd.add(nominal_usd)
        self._task_usd[task].add(nominal_usd)
        if kinship and nominal_usd:
            self._saved[kinship].add(saved_usd / nominal_usd)
            self._usually_saved[kinship[1]].add(saved_usd / nominal_usd)

    def likely(self, candidate: int, task: str, repeat: int, usd_per_trial: float | None) -> float:
        if not self._usd.total:
            return 0.0
        usual = self._usd.total / self._usd.count
        usd = (
            (usual if usd_per_trial is None else usd_per_trial) * self._task_usd[task].given(usual, 1) / usual
        )
        if not (kinship := self._kinship(candidate, task, repeat)):
            return usd
        return usd * (
            1 - self._saved[kinship].given(self._usually_saved[kinship[1]].given(0, 1), PRIOR_TRIALS)
        )

    def _kinship(self, candidate: int, task: str, repeat: int) -> Kinship | None:
        """None where nobody else has had this repeat of the task, so that nothing can be shared."""
        others = self._drawn_by.get((task, repeat), 0) & ~(1 << candidate)
        if others & self._parents[candidate]:
            return candidate, True
        if children := others & self._children[candidate]:
            return children.bit_length() - 1, True
        return (candidate, False) if others else None
