"""The read-only folder that an improver studies. It is made from search trials alone.

trials/NAME/   task.md, result.md, transcript.md, output.txt, work/, logs/
attempts.md    earlier changes and how they fared
attempts/      their diffs
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from siftloop.core.excerpt import shorten
from siftloop.core.jobs import Propose, Trial
from siftloop.core.sandbox import File, Files
from siftloop.core.search import Candidate, Measurement
from siftloop.core.state import RunState
from siftloop.core.trace import Trace
from siftloop.gateway.transcript import render

MOST_ATTEMPTS = 20
MOST_CHARS = 250_000


@dataclass(frozen=True, slots=True)
class ShownTrial:
    folder: str
    measurement: Measurement
    score: float
    """On the task's own scale."""
    detail: str
    trace: Trace


def shown_trials(job: Propose, state: RunState, read_trace: Callable[[str], Trace]) -> list[ShownTrial]:
    shown: list[ShownTrial] = []
    for number in dict.fromkeys(job.evidence):
        if not 0 <= number < len(state.jobs):  # A run of format 1 may have journalled one.
            continue
        record = state.jobs[number]
        trial, end = record.job, record.end
        # Whatever a strategy names, a held-out trial is never shown.
        if not isinstance(trial, Trial) or trial.held_out or not end or end.sequel != "count":
            continue
        measurement = next(m for m in state.search.by_id[trial.candidate].trials if m.job == number)
        folder = f"trials/{len(shown) + 1}-{_plain(trial.task)}"
        trace = read_trace(end.trace) if end.trace else Trace()
        shown.append(
            ShownTrial(folder, measurement, state.objective.orient(measurement.score), end.detail, trace)
        )
    return shown


def relevant_attempts(parent: Candidate, state: RunState) -> list[Candidate]:
    """What was tried on this parent, what made it, then the latest of the rest."""
    ordered = [*parent.children[::-1][:10], *parent.lineage()[:5], *state.search.candidates[:-60:-1]]
    return [each for each in dict.fromkeys(ordered) if each.parent and each.commit][:MOST_ATTEMPTS]


def describe_attempt(attempt: Candidate, parent: Candidate, state: RunState) -> str:
    assert attempt.parent
    if attempt.parent is parent:
        kinship = "a change to this very agent"
    elif attempt in parent.lineage():
        kinship = "already part of this agent"
    else:
        kinship = f"a change to {attempt.parent.id}, on another branch"
    if attempt.reason:
        return f"{attempt.id} ({kinship}): rejected. {attempt.reason}"
    facts = []
    before = {trial.task: trial.score for trial in attempt.parent.trials}
    after = {trial.task: trial.score for trial in attempt.trials if trial.task in before}
    if after:
        won = sum(score > before[task] for task, score in after.items())
        lost = sum(score < before[task] for task, score in after.items())
        facts.append(f"of {len(after)} tasks shared with its parent, better on {won} and worse on {lost}")
    if attempt.usd_per_trial:
        facts.append(f"${attempt.usd_per_trial:.3g} per task")
    if votes := [v for v in state.search.votes if v.winner and attempt.id in (v.first, v.second)]:
        facts.append(f"won {sum(v.winner == attempt.id for v in votes)} of {len(votes)} code reviews")
    return f"{attempt.id} ({kinship}): {'; '.join(facts) or 'not measured yet'}."


def evidence_files(trials: list[ShownTrial], attempts: dict[Candidate, str], diffs: dict[str, str]) -> Files:
    texts = {f"attempts/{candidate}.diff": diff for candidate, diff in diffs.items()}
    texts["attempts.md"] = "".join(f"## {line}\n\n{each.rationale}\n\n" for each, line in attempts.items())
    texts["attempts.md"] = texts["attempts.md"] or "Nothing has been tried yet.\n"
    for trial in trials:
        trace = trial.trace
        own = {
            "task.md": trace.instruction,
            "result.md": describe_result(trial),
            "transcript.md": render(trace.calls),
            "output.txt": f"--- standard output\n{trace.stdout}\n--- standard error\n{trace.stderr}\n",
            **{f"work/{_plain(name)}": text for name, text in trace.work.items()},
            **{f"logs/{_plain(name)}": text for name, text in trace.logs.items()},
        }
        texts |= {f"{trial.folder}/{name}": text for name, text in own.items()}
    return {name: File(shorten(text, MOST_CHARS).encode(errors="replace")) for name, text in texts.items()}


def describe_result(trial: ShownTrial) -> str:
    trace, measurement = trial.trace, trial.measurement
    lines = [
        f"Score {trial.score:.4g}; {len(trace.calls)} model calls; ${measurement.usd:.3g}.",
        trial.detail,
    ]
    if trace.expected is not None:
        lines += [f"Expected: {trace.expected}", f"The agent printed: {shorten(trace.stdout.strip(), 2000)}"]
    lines.append(trace.feedback and f"The grader says: {trace.feedback}")
    return "\n".join(line for line in lines if line) + "\n"


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).lstrip(".")[-60:] or "unnamed"
