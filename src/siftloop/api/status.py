"""A run as users see it."""

from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from siftloop.api.export import export_agent, export_branch
from siftloop.core.events import Verdict
from siftloop.core.search import Candidate
from siftloop.core.state import RunState
from siftloop.store.folder import RunFolder


class CandidateStatus(Struct, frozen=True):
    id: str
    parent: str | None
    parents: list[str]
    """Two for a merge, with `parent` first."""
    added: bool
    """Whether the user entered it."""
    state: Literal["admitted", "rejected", "pending"]
    reason: str | None
    trials: int
    score: float | None
    """The plain mean of its own search trials."""
    estimate: float | None
    """The strategy's view of it, comparable across candidates."""
    estimate_se: float | None
    usd_per_trial: float | None


class Run(Struct, frozen=True, kw_only=True):
    """A snapshot: call `open_run` again for a newer one."""

    path: Path
    kind: Literal["search", "evaluation", "check"]
    state: Literal["running", "paused", "interrupted", "finished"]
    reason: str | None
    """Why it is paused."""
    needed_budget_usd: float | None
    """With which to resume, if it is paused for want of money."""
    limits_reached: dict[str, float]
    """The settings, besides the budget, that keep the search from going on."""
    conclusion: str | None
    """Why the search ended, where that was not its money or a limit."""
    strategy: str
    budget_usd: float
    spent_usd: float
    saved_usd: float
    """What the calls that were answered from the record would have cost."""
    unconfirmed_usd: float
    """Held against the budget for calls that were dropped, and may have been billed."""
    spent_by: dict[str, float]
    seconds: float
    proposals: int
    """The candidates that an improver made: no merge by git, and none that the user added."""
    candidates: list[CandidateStatus]
    best: str
    other_picks: dict[str, str]
    verdict: Verdict | None
    warnings: list[str]

    def export(self, folder: Path | str, candidate: str | None = None) -> Path:
        """Write the best agent, or `candidate`, to a new folder, and its diff to `FOLDER.diff`."""
        return export_agent(RunFolder(self.path), Path(folder), candidate or self.best)

    def export_branch(self, name: str, candidate: str | None = None) -> None:
        """Commit the lineage of the best agent, or of `candidate`, to a new branch of its repository."""
        export_branch(RunFolder(self.path), name, candidate or self.best)

    def to_dict(self) -> dict[str, Any]:
        """What `status --json` prints."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self, enc_hook=str))
        return plain


def open_run(run: Path | str) -> Run:
    """Read a run, also while it is going."""
    return read_run(RunFolder(run))


def folder_of(run: Run | RunFolder | Path | str) -> RunFolder:
    if isinstance(run, RunFolder):  # It keeps what it has read.
        return run
    return RunFolder(run.path if isinstance(run, Run) else run)


def read_run(folder: RunFolder) -> Run:
    state = folder.state()
    # Asking for the lock first and reading again means that a run which just ended is not taken for dead.
    died = state.state == "running" and not folder.has_writer() and folder.state().state == "running"
    return summarise(folder, state, died=died)


def summarise(folder: RunFolder, state: RunState, *, died: bool = False) -> Run:
    spent_by = dict(state.spent_by)
    unsettled = max(state.allowed_usd - state.used_usd, 0.0) if died else 0.0
    if unsettled:
        spent_by["interrupted"] = spent_by.get("interrupted", 0.0) + unsettled
    return Run(
        path=folder.path.absolute(),
        kind=state.plan.kind,
        state="interrupted" if died else state.state,
        reason=state.reason if state.state == "paused" else None,
        needed_budget_usd=state.needed_budget_usd if state.state == "paused" else None,
        limits_reached=_limits_reached(state),
        conclusion=None if state.searching else state.conclusion or None,
        strategy=state.plan.strategy,
        budget_usd=state.limits.budget_usd,
        spent_usd=state.spent_usd + unsettled,
        saved_usd=state.saved_usd,
        unconfirmed_usd=state.unconfirmed_usd,
        spent_by=spent_by,
        seconds=state.seconds,
        proposals=state.search.proposed,
        candidates=[_status(candidate, state) for candidate in state.search.candidates],
        best=state.pick,
        other_picks=dict(state.other_picks),
        verdict=state.verdict,
        warnings=list(state.warnings),
    )


def _limits_reached(state: RunState) -> dict[str, float]:
    search, limits = state.search, state.limits
    reached: dict[str, float] = {}
    if limits.max_proposals and search.proposals >= limits.max_proposals:
        reached["search.max_proposals"] = limits.max_proposals
    if limits.max_minutes and search.out_of_time:
        reached["search.max_minutes"] = limits.max_minutes
    return reached


def _status(candidate: Candidate, state: RunState) -> CandidateStatus:
    estimate = state.shown_estimate(candidate)
    return CandidateStatus(
        id=candidate.id,
        parent=candidate.parent.id if candidate.parent else None,
        parents=[parent.id for parent in candidate.parents],
        added=candidate.added,
        state=candidate.state,
        reason=candidate.reason,
        trials=len(candidate.trials),
        score=None if candidate.score is None else state.objective.orient(candidate.score),
        estimate=state.objective.orient(estimate.mean) if estimate else None,
        estimate_se=estimate.se if estimate else None,
        usd_per_trial=candidate.usd_per_trial,
    )
