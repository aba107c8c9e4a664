"""Measure the start. Then, overlapping: draw a parent, gate and judge its child, evaluate the best queued."""

from itertools import combinations
from math import comb
from typing import NamedTuple

from siftloop.core.events import Standings
from siftloop.core.jobs import Compare, Judge, Propose, Trial
from siftloop.core.money import covers
from siftloop.core.search import Candidate, Measurement, SearchState, Vote
from siftloop.core.strategy import Decision, Ruling
from siftloop.strategies.common import (
    all_crashed,
    choose_evidence,
    next_trial,
    results,
    startup_check,
)
from siftloop.strategies.sift.archive import EVALUATION, SiftArchive
from siftloop.strategies.sift.settings import SiftSettings

LAST_EVALUATION_MARGIN = 1.1
"""Prices vary, and an evaluation that the money cuts short is worth nothing."""
STRONG_JUDGE_MARKUP = 5
"""What is kept for a strong judge's call, in cheap calls: its price is unknown until the end."""


class Costs(NamedTuple):
    spare: float
    """The money that no begun step and no final round robin has a claim on."""
    expansion: float
    evaluation: float


class Sift:
    Settings = SiftSettings

    def __init__(self, settings: SiftSettings | None = None) -> None:
        self.settings = settings or SiftSettings()
        self._archive: SiftArchive | None = None

    @property
    def candidate_limits(self) -> dict[str, int]:
        return {"search.sift.expansions": most} if (most := self.settings.expansions) else {}

    def next(self, state: SearchState) -> Decision | None:
        archive = self._read(state)
        if state.start.id not in archive.measured:
            return next_trial(state.start, archive.tasks, EVALUATION)
        for child in archive.pending:
            if step := self._vet(archive, child):
                return step
        # What the user added neither meets the gate nor waits in the queue.
        evaluating = archive.partly_measured.union(
            (own for own in state.added if own.state == "admitted" and own.id not in archive.measured),
            (
                state.by_id[job.candidate]
                for job in state.running.values()
                if isinstance(job, Trial) and job.label == EVALUATION
            ),
        )
        for node in sorted(evaluating, key=lambda node: node.number):
            if trial := next_trial(node, archive.tasks, EVALUATION):
                return trial
        return self._begin(archive, evaluating)

    def standings(self, state: SearchState) -> Standings:
        archive = self._read(state)
        if not archive.measured:
            return Standings(state.start.id)
        field = [node for node in archive.by_priority if node.id in archive.measured]
        judge_rank = dict(zip(archive.nodes, archive.judge_ranks.tolist(), strict=True))
        picks = {
            "score": min(field, key=lambda node: (-archive.measured[node.id].mean, judge_rank[node])).id,
            "judge": min(field, key=judge_rank.__getitem__).id,
            "both": field[0].id,
        }
        if state.tallies["strong_judge"].count:
            finalists = self._finalists(archive)
            strong = archive.ranks_by("strong_judge", finalists)
            accuracy = archive.ranks_of([archive.measured[node.id].mean for node in finalists])
            picks["judge"] = finalists[strong.argmin()].id
            picks["both"] = finalists[(strong + accuracy).argmin()].id
        if not state.judges:
            return Standings(picks["score"], dict(archive.measured))
        return Standings(picks[self.settings.pick], dict(archive.measured), picks)

    def _read(self, state: SearchState) -> SiftArchive:
        if self._archive is None or self._archive.all_tasks != len(state.tasks):
            self._archive = SiftArchive(state, self.settings)
        self._archive.catch_up()
        return self._archive

    def _vet(self, archive: SiftArchive, child: Candidate) -> Decision | None:
        """A child's next step: the start-up check, the gate, the judge, admission."""
        state = archive.state
        if not child.checked:
            return startup_check(state, child)
        met = archive.met[child.id].union(
            job.second if job.first == child.id else job.first
            for job in state.running.values()
            if isinstance(job, Compare) and child.id in (job.first, job.second)
        )
        if archive.gate and not met and not child.added:
            if not (trials := results(child, archive.gate)):
                return next_trial(child, archive.gate, "gate")
            if rejection := self._gate_rejection(archive, trials):
                return Ruling(child.id, rejection)
        if state.judges and len(met) < min(self.settings.opponents, len(archive.nodes)):
            opponent = next(node for node in archive.by_priority if node.id not in met)
            return _compare(state, child, opponent, "judge")
        return Ruling(child.id) if len(met) == len(archive.met[child.id]) else None

    def _gate_rejection(self, archive: SiftArchive, trials: list[Measurement]) -> str | None:
        """A pass is any score above the lowest. No child needs more of them than the start had."""
        state = archive.state
        start_trials = results(state.start, archive.gate) or []
        passed, start_passed = (sum(t.score > state.lowest for t in each) for each in (trials, start_trials))
        needed = min(self.settings.gate_passes, start_passed)
        if passed < needed:
            return f"It passed {passed} of the {len(trials)} gate tasks, and needed {needed}."
        if self.settings.gate_passes and not passed and all_crashed(trials) and not all_crashed(start_trials):
            return "It did not finish any of the gate tasks."
        return None

    def _begin(self, archive: SiftArchive, evaluating: set[Candidate]) -> Decision | None:
        """With every begun step staffed: pop the queue, or expand, or hold the final round robin."""
        state, settings = archive.state, self.settings
        expanding = len(archive.pending) + state.tallies["propose"].running
        if not settings.overlap and (expanding or evaluating):
            return None
        spare, expansion, evaluation = self._costs(archive)
        given = 1 + sum(own.state == "admitted" for own in state.added)
        bought = len(archive.measured) + len(evaluating) - given
        owed = (len(archive.nodes) - given) // settings.evaluate_every - bought
        kept = (max(owed - 1, 0) + LAST_EVALUATION_MARGIN) * evaluation
        may_expand = self._below_caps(archive, expanding) and covers(spare, expansion + kept)
        closing = not may_expand and not expanding
        # The last evaluation that the money allows waits until the change has gone on more children.
        is_last = not covers(spare, (1 + LAST_EVALUATION_MARGIN) * evaluation + expansion)
        due = owed >= 0 and covers(spare, evaluation) if closing else owed > 0 and not is_last
        if due and len(evaluating) < settings.evaluations_at_once:
            for node in archive.by_priority:
                if node.id not in archive.measured and node not in evaluating:
                    return next_trial(node, archive.tasks, EVALUATION)
        if may_expand and expanding < settings.expansions_at_once:
            rng = state.rng()
            parent = archive.nodes[rng.choice(len(archive.nodes), p=archive.parent_chances())]
            return Propose(parent.id, choose_evidence(state, parent, rng), record=False)
        return self._round_robin(archive) if closing and not evaluating else None

    def _below_caps(self, archive: SiftArchive, expanding: int) -> bool:
        state, target = archive.state, self.settings.expansions
        return state.can_propose and (
            target is None
            or (
                len(archive.nodes) - 1 + expanding
                < target + sum(own.state != "rejected" for own in state.added)
                and state.proposals < target * self.settings.attempts_per_expansion
            )
        )

    def _costs(self, archive: SiftArchive) -> Costs:
        state, settings = archive.state, self.settings
        # Agents tend to get dearer as they improve, so the newest one measured may be the better guide.
        newest = next(node for node in reversed(archive.nodes) if node.id in archive.measured)
        trial = max(state.price("trial"), newest.usd_per_trial or 0.0)
        vetting = len(archive.gate) * trial + settings.opponents * state.price("judge")
        claimed = (len(archive.pending) + state.tallies["propose"].running) * vetting
        if "strong_judge" in state.judges:
            price = max(state.price("strong_judge"), STRONG_JUDGE_MARKUP * state.price("judge"))
            claimed += comb(settings.finalists, 2) * price
        evaluation = (len(archive.tasks) - len(archive.gate)) * trial
        return Costs(state.remaining_usd - claimed, state.price("propose") + vetting, evaluation)

    def _finalists(self, archive: SiftArchive) -> list[Candidate]:
        return [node for node in archive.by_priority if node.id in archive.measured][
            : self.settings.finalists
        ]

    def _round_robin(self, archive: SiftArchive) -> Compare | None:
        state = archive.state
        if "strong_judge" not in state.judges:
            return None
        running = [job for job in state.running.values() if isinstance(job, Compare)]
        calls: list[Vote | Compare] = [*state.votes, *running]
        asked = [{call.first, call.second} for call in calls if call.judge == "strong_judge"]
        for one, other in combinations(self._finalists(archive), 2):
            if {one.id, other.id} not in asked:
                return _compare(state, one, other, "strong_judge")
        return None


def _compare(state: SearchState, one: Candidate, other: Candidate, judge: Judge) -> Compare:
    first, second = (one, other) if state.rng().random() < 0.5 else (other, one)
    return Compare(first.id, second.id, judge)
