"""The read-only folder that an improver studies. It is made from trials on shown tasks alone.

trials/NAME/   task.md, result.md, transcript.md, output.txt, work/, logs/
attempts.md    earlier changes and how they fared
attempts/      their diffs

`record.py` adds record/ and candidates/.
"""

import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

from siftloop.core.excerpt import shorten
from siftloop.core.failures import GradedTrial
from siftloop.core.jobs import NO_START, Scored
from siftloop.core.sandbox import File, Files
from siftloop.core.search import Candidate, Measurement, SearchState
from siftloop.core.state import RunState
from siftloop.core.trace import Trace
from siftloop.gateway.transcript import render
from siftloop.store.folder import read_trace
from siftloop.store.journal import Journal

MOST_ATTEMPTS = 20
MOST_NAMED_TASKS = 8
MOST_CHARS = 250_000


@dataclass(frozen=True, slots=True)
class ShownTrial:
    measurement: Measurement
    score: float
    """On the task's own scale."""
    detail: str
    trace: Trace
    metrics: dict[str, float]

    @classmethod
    def read(cls, measurement: Measurement, state: RunState, journal: Journal) -> "ShownTrial":
        end = state.jobs[measurement.job].end
        assert end and isinstance(end.result, Scored)
        trace = read_trace(journal, end.trace)
        metrics = end.result.metrics.get(measurement.task, {})
        return cls(measurement, state.objective.orient(measurement.score), end.detail, trace, metrics)

    @property
    def graded(self) -> GradedTrial:
        own = self.measurement
        return GradedTrial(own.task, own.score, own.ending, self.detail).with_trace(self.trace)

    def fell_short(self, search: SearchState) -> bool:
        return search.fell_short(self.measurement.score) or bool(search.goal.unmet(self.measurement.metrics))

    def texts(self) -> dict[str, str]:
        """Its folder. What is private to the user or the grader stays out."""
        trace = self.trace
        texts = {
            "task.md": trace.instruction,
            "result.md": self._result(),
            "transcript.md": render(trace.calls),
            "output.txt": f"--- standard output\n{trace.stdout}\n--- standard error\n{trace.stderr}\n",
            **{f"work/{plain_name(name)}": text for name, text in trace.work.items()},
            **{f"logs/{plain_name(name)}": text for name, text in trace.logs.items()},
        }
        return {name: shorten(text, MOST_CHARS) for name, text in texts.items()}

    def summary(self, room: int, feedback: bool) -> list[str]:
        """The task, the answer and what was wrong with it, in about `room` characters."""
        trace, graded = self.trace, self.graded
        parts = {
            "task": trace.instruction,
            "answered": graded.answer,
            "expected": trace.expected or "",
            "ended": self.detail,
            "grader": trace.feedback if feedback else "",
            "metrics": self._metrics(),
            "stderr": "" if self.detail else trace.stderr.strip().rpartition("\n")[2][:200],
        }
        texts = {label: text.strip() for label, text in parts.items() if text.strip() or label == "answered"}
        most = _level(map(len, texts.values()), room)
        return [f"{label}: {shorten(text, most) or '(nothing)'}" for label, text in texts.items()]

    def _result(self) -> str:
        trace = self.trace
        lines = [
            f"Score {self.score:.4g}; {len(trace.calls)} model calls; ${self.measurement.usd:.3g}.",
            self.detail,
            self.metrics and f"Metrics: {self._metrics()}",
        ]
        if trace.expected is not None:
            lines += [
                f"Expected: {trace.expected}",
                f"The agent printed: {shorten(trace.stdout.strip(), 2000)}",
            ]
        lines.append(trace.feedback and f"The grader says: {trace.feedback}")
        return "".join(f"{line}\n" for line in lines if line)

    def _metrics(self) -> str:
        return ", ".join(f"{name} {value:.4g}" for name, value in self.metrics.items())


def summaries(trials: Sequence[ShownTrial], room: int) -> list[str]:
    """Indented. Feedback that is the same beside every expected answer says nothing, and is left out."""
    tells = len({each.trace.feedback for each in trials if each.trace.feedback}) > 1 or len(trials) == 1
    parts = (each.summary(room, tells or each.trace.expected is None) for each in trials)
    return [textwrap.indent("\n".join(lines), "  ") for lines in parts]


def trial_folders(trials: Sequence[ShownTrial]) -> dict[str, ShownTrial]:
    return {
        f"trials/{place}-{plain_name(each.measurement.task)}": each for place, each in enumerate(trials, 1)
    }


def evidence_files(
    trials: Sequence[ShownTrial], attempts: dict[Candidate, str], diffs: Sequence[str]
) -> Files:
    """`diffs` are those of `attempts`."""
    texts = {
        f"attempts/{each.id}.diff": shorten(diff, MOST_CHARS)
        for each, diff in zip(attempts, diffs, strict=True)
    }
    texts["attempts.md"] = "".join(f"## {line}\n\n{each.rationale}\n\n" for each, line in attempts.items())
    texts["attempts.md"] = texts["attempts.md"] or "Nothing has been tried yet.\n"
    for folder, trial in trial_folders(trials).items():
        texts |= {f"{folder}/{name}": text for name, text in trial.texts().items()}
    return {name: File(text.encode(errors="replace")) for name, text in texts.items()}


def relevant_attempts(parent: Candidate, state: RunState) -> list[Candidate]:
    """What was tried on this parent, what made it, then the latest of the rest."""
    ordered = [*parent.children[::-1][:10], *parent.lineage()[:5], *state.search.candidates[:-60:-1]]
    return [each for each in dict.fromkeys(ordered) if each.parent and each.commit][:MOST_ATTEMPTS]


def describe_attempt(attempt: Candidate, parent: Candidate, state: RunState) -> str:
    assert attempt.parent
    if attempt.parent is parent:
        kinship = "a change to this very agent"
    elif parent.descends_from(attempt):
        kinship = "already part of this agent"
    else:
        kinship = f"a change to {attempt.parent.id}, on another branch"
    if attempt.reason:
        # With no task shown, it crashed on an unshown one, which its error may quote.
        is_withheld = not attempt.seen and attempt.reason.startswith(NO_START)
        return f"{attempt.id} ({kinship}): rejected. {NO_START if is_withheld else attempt.reason}"
    before, after = scores_by_task(attempt.parent), scores_by_task(attempt)
    gains = {task: score - before[task] for task, score in after.items() if task in before}
    facts = []
    if shown := {task: gain for task, gain in gains.items() if task in state.search.shown}:
        won, lost = ([task for task, gain in shown.items() if sign * gain > 0] for sign in (1, -1))
        facts.append(f"of {len(shown)} shown tasks it won {_named(won)} and lost {_named(lost)}")
    if unshown := [gain for task, gain in gains.items() if task not in shown]:
        wins, losses = sum(gain > 0 for gain in unshown), sum(gain < 0 for gain in unshown)
        facts.append(f"of {len(unshown)} unshown tasks it won {wins} and lost {losses}")
    if broken := state.search.broken_condition(attempt):
        facts.append(broken)
    if attempt.usd_per_trial:
        facts.append(f"${attempt.usd_per_trial:.3g} per task")
    if votes := [v for v in state.search.votes if v.winner and attempt.id in (v.first, v.second)]:
        facts.append(f"won {sum(v.winner == attempt.id for v in votes)} of {len(votes)} code reviews")
    return f"{attempt.id} ({kinship}): {'; '.join(facts) or 'not measured yet'}."


def scores_by_task(candidate: Candidate) -> dict[str, float]:
    runs: dict[str, list[float]] = {}
    for trial in candidate.trials:
        runs.setdefault(trial.task, []).append(trial.score)
    return {task: fmean(scores) for task, scores in runs.items()}


def trial_name(trial: Measurement) -> str:
    return f"{trial.job}-{plain_name(trial.task)}"


@lru_cache(maxsize=10_000)  # A long record names each task many times.
def plain_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).lstrip(".")[-60:] or "unnamed"


def _named(tasks: list[str]) -> str:
    more = ", ..." if len(tasks) > MOST_NAMED_TASKS else ""
    return f"{len(tasks)} ({', '.join(tasks[:MOST_NAMED_TASKS])}{more})" if tasks else "0"


def _level(lengths: Iterable[int], room: int) -> int:
    """The length to which the longest texts must be cut, so that all of them fit in `room`."""
    waiting = sorted(lengths, reverse=True)
    while waiting and waiting[-1] * len(waiting) <= room:
        room -= waiting.pop()
    return max(room // len(waiting), 100) if waiting else MOST_CHARS
