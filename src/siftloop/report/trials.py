"""What a reader may see of a run's jobs. Whatever is held out stays sealed until there is a verdict."""

from statistics import fmean

from siftloop.core.jobs import Scored
from siftloop.core.state import JobRecord, RunState
from siftloop.core.trace import Trace
from siftloop.engine.verdict import sealed_scores
from siftloop.gateway.transcript import render

Sections = list[tuple[str, str]]
"""Titles and texts."""


def is_sealed(state: RunState, record: JobRecord) -> bool:
    return record.job.kind == "verdict" and state.verdict is None


def open_scores(state: RunState) -> dict[int, float]:
    """By job, the score of each trial that counted and is not sealed. Higher is better."""
    scores = {trial.job: trial.score for trial in state.search.measurements}
    if state.verdict:
        held_out = {
            record.number: sealed_scores(state, record).values()
            for records in state.held_out.values()
            for record in records
            if record.end and isinstance(record.end.result, Scored)
        }
        worst = min([state.search.lowest, *(score for items in held_out.values() for score in items)])
        scores |= {job: fmean(items) if items else worst for job, items in held_out.items()}
    return scores


def trace_sections(state: RunState, record: JobRecord, trace: Trace) -> Sections:
    if is_sealed(state, record):
        return []
    # An evaluator's own output covers every item of its task, the sealed ones too.
    covers_sealed = bool(state.plan.sealed_items) and state.verdict is None
    sections = [
        ("What went wrong", record.end.detail if record.end else ""),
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
