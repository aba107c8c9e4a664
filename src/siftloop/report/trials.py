"""What a reader may see of a run's jobs. Whatever is held out stays sealed until there is a verdict."""

from siftloop.core.endings import Ending
from siftloop.core.jobs import Checked, Conflict, Scored, Trial
from siftloop.core.state import JobRecord, RunState
from siftloop.core.trace import Trace
from siftloop.engine.evaluation import trial_scores
from siftloop.gateway.transcript import render
from siftloop.report.words import scores_are_shares
from siftloop.store.folder import read_trace
from siftloop.store.journal import Journal

Sections = list[tuple[str, str]]
"""Titles and texts."""


def is_sealed(state: RunState, record: JobRecord) -> bool:
    return record.job.kind == "verdict" and state.verdict is None


def open_scores(state: RunState) -> dict[int, float]:
    """By job, the score of each trial that counted and is not sealed. Higher is better."""
    ends = (record.end for records in state.held_out.values() for record in records if state.verdict)
    held_out = trial_scores(state, (end for end in ends if end and end.sequel == "count"))
    return {trial.job: trial.score for trial in state.search.measurements} | held_out


def try_score(state: RunState, record: JobRecord) -> float | None:
    """Of a try on a working copy that became no candidate. Higher is better."""
    is_scored = record.end and isinstance(record.end.result, Scored)
    return state.measurement(record).score if is_scored else None


def full_score(state: RunState) -> float | None:
    """A trial that scores less has failed. None on an open scale, where only a bad ending is a failure.

    This sorts trials for a reader. `SearchState.fell_short` asks only whether one could have gone better.
    """
    search = state.search
    if scores_are_shares(state):
        return 1.0
    at_the_top = {trial.task for trial in search.measurements if trial.score >= search.highest}
    return search.highest if len(at_the_top) > max(1, len(search.tasks) / 10) else None


def failed_trials(state: RunState) -> set[int]:
    """Their jobs, among those that are not sealed."""
    scores, full = open_scores(state), full_score(state)
    if full is None:
        return {job for job in scores if (end := state.jobs[job].end) and end.ending != Ending.OK}
    return {job for job, score in scores.items() if score < full}


def trials_containing(journal: Journal, state: RunState, candidate: str, words: str) -> list[int]:
    """The jobs of its trials that hold these words, in any case, in the task's id or the visible trace."""
    found, sought = [], words.lower()
    for number in sorted(open_scores(state)):
        record = state.jobs[number]
        if isinstance(job := record.job, Trial) and job.candidate == candidate and record.end:
            trace = read_trace(journal, record.end.trace)
            texts = [job.task, *(text for _, text in trace_sections(state, record, trace))]
            if any(sought in text.lower() for text in texts):
                found.append(number)
    return found


def trace_sections(state: RunState, record: JobRecord, trace: Trace) -> Sections:
    if is_sealed(state, record):
        return []
    # An evaluator's own output covers every item of its task, the sealed ones too.
    covers_sealed = bool(state.plan.sealed_items) and state.verdict is None
    sections = [
        _ending(record),
        ("Brief" if record.job.kind == "propose" else "Task", trace.instruction),
        ("Expected", trace.expected or ""),
        ("Output", trace.stdout),
        ("Grader's feedback", trace.feedback),
        *((f"Handed in: {name}", text) for name, text in trace.work.items()),
        ("Standard error", trace.stderr),
        ("Calls", render(trace.calls)),
        *((f"Log: {name}", text) for name, text in trace.logs.items()),
    ]
    if not covers_sealed:
        sections += [(f"Grader: {name}", text) for name, text in trace.private.items()]
        sections.append(("Grader's calls", render(trace.grader_calls)))
    return [(title, text) for title, text in sections if text.strip()]


def _ending(record: JobRecord) -> tuple[str, str]:
    if not (end := record.end):
        return "Note", ""
    if isinstance(end.result, Checked):
        passed = ("Result", f"The check passed: {end.detail or 'it started'}.")
        return ("What went wrong", end.result.problem) if end.result.problem else passed
    if isinstance(end.result, Conflict):
        return "Result", f"Git could not merge these files: {', '.join(end.result.files)}"
    return "Note" if end.ending == Ending.OK else "What went wrong", end.detail
