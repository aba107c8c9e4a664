"""One search by siftloop, and the terms that every method's search is given."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import siftloop
from perf.live.answer import Json
from perf.live.home import Home, Outcome, Pick
from siftloop.core.events import Ranked
from siftloop.core.search import START
from siftloop.core.state import RunState
from siftloop.store.folder import RunFolder, read_trace

SEE_ALL = "perf.live.see_all:SeeAll"
PROPOSAL_S = 24 * 3600
"""Waiting for an answerer must not end a proposal."""


@dataclass(frozen=True)
class Terms:
    home: Home
    folder: Path
    workload: str
    seed: int
    models: dict[str, Json]
    """The improver's and the judge's, as in a configuration."""
    budget_usd: float
    gepa_proposals: int
    overrides: list[str]


def race(terms: Terms) -> Outcome:
    return _search(terms)


def see_all(terms: Terms) -> Outcome:
    # Its proposals are few and large, so it is spared the cap on one job.
    return _search(terms, strategy=SEE_ALL, max_job_usd=terms.budget_usd)


def _search(terms: Terms, **search: object) -> Outcome:
    home = terms.home
    config = home.config(terms.workload, "search", budget_usd=terms.budget_usd, seed=terms.seed, **search)
    config["models"] |= terms.models
    config["improver"] = {"timeout_s": PROPOSAL_S}
    run = siftloop.run(config, terms.folder / "run", overrides=terms.overrides)
    state, leaders = _leaders(RunFolder(run.path))
    picks = []
    for usd, candidate in leaders:
        with tempfile.TemporaryDirectory() as scratch:
            picks.append(Pick(usd, home.keep_agent(run.export(Path(scratch, "agent"), candidate))))
    notes = [f"It is {run.state}. {run.reason or ''}".strip()] if run.state != "finished" else []
    if sorted(state.search.tasks) != sorted(row["id"] for row in home.rows(terms.workload, "search")):
        notes.append("It did not have the same search tasks as the other methods.")
    notes += [f"It ran with {override}." for override in terms.overrides]
    trials, reused = len(state.search.measurements), reused_share(RunFolder(run.path))
    return Outcome(run.spent_usd, run.proposals, trials, picks, notes + run.warnings, reused)


def reused_share(folder: RunFolder) -> float | None:
    """Of the calls in trials and tries. The agent's model is free here, so no bill would show it."""
    ends = [record.end for record in folder.state().jobs if record.end and record.job.kind == "trial"]
    with folder.reading() as journal:
        calls = [call.replayed for end in ends for call in read_trace(journal, end.trace).calls]
    return fmean(calls) if calls else None


def _leaders(folder: RunFolder) -> tuple[RunState, list[tuple[float, str]]]:
    """Each new pick, with the cost of all the jobs that had ended by then."""
    leaders = [(0.0, START)]
    with folder.reading() as journal:
        events = journal.events()
        state = RunState(next(events))
        for event in events:
            state.apply(event)
            if isinstance(event, Ranked) and state.pick != leaders[-1][1]:
                leaders.append((state.spent_usd, state.pick))
    if state.pick != leaders[-1][1]:
        leaders.append((state.spent_usd, state.pick))
    return state, leaders
