"""Why a candidate fails, and which of the start's failures it has mended."""

from collections import defaultdict
from functools import cached_property

import msgspec
from msgspec import Struct

from siftloop.core.endings import Ending
from siftloop.core.failures import (
    HEADINGS,
    FailureDigest,
    GradedTrial,
    Grouping,
    digest_failures,
    render_failures,
)
from siftloop.core.jobs import Trial
from siftloop.core.phrases import count, listed
from siftloop.core.state import JobRecord, RunState
from siftloop.core.trace import Trace
from siftloop.report.trials import failed_trials, open_scores
from siftloop.store.journal import Journal

MOST_GROUPS = 10

TrialCache = dict[int, GradedTrial]
"""What was read from traces, by job."""


class MendedGroup(Struct, frozen=True):
    """What became of the tasks in one group of the start's failures."""

    by: Grouping
    name: str
    mended: list[str]
    """The candidate passed every trial of these."""
    remain: list[str]
    """It failed these too, in whatever way."""
    untried: int


class CandidateFailures(Struct, frozen=True):
    """On the search tasks, or on the held-out ones."""

    held_out: bool
    digest: FailureDigest
    mending: list[MendedGroup]
    broken: list[str]
    """The tasks that it fails, and the start always passed."""


class _TraceWithoutCalls(Struct):
    stdout: str = ""
    stderr: str = ""
    expected: str | None = None
    feedback: str = ""
    work: dict[str, str] = {}


class Digests:
    """Of any of a run's candidates. A trace is read only if it failed, or for its task's expected answer."""

    def __init__(self, journal: Journal, state: RunState, cache: TrialCache | None = None) -> None:
        self.traces_read = self.bytes_read = 0
        self._journal, self._state = journal, state
        self._cache = {} if cache is None else cache
        self._failed = failed_trials(state)
        self._expected: dict[str, str | None] = {}
        self._records: dict[tuple[str, bool], list[JobRecord]] = defaultdict(list)
        for number in sorted(open_scores(state)):
            record = state.jobs[number]
            assert isinstance(record.job, Trial)
            self._records[record.job.candidate, record.job.held_out].append(record)

    def of(self, candidate: str) -> list[CandidateFailures]:
        found = []
        for held_out in (False, True):
            if not (trials := self._trials(candidate, held_out)):
                continue
            passed = _passed(trials)
            start, passed_before = self._start[held_out] if candidate != self._state.baseline else (None, {})
            mending = [
                MendedGroup(
                    group.by,
                    group.name,
                    mended=[task for task in group.tasks if passed.get(task)],
                    remain=[task for task in group.tasks if passed.get(task) is False],
                    untried=sum(task not in passed for task in group.tasks),
                )
                for group in (start.groups if start else ())
            ]
            broken = [task for task in passed if passed_before.get(task) and not passed[task]]
            mending = [group for group in mending if group.mended or group.remain]
            found.append(CandidateFailures(held_out, digest_failures(trials), mending, broken))
        return found

    @cached_property
    def _start(self) -> dict[bool, tuple[FailureDigest, dict[str, bool]]]:
        sides = {held_out: self._trials(self._state.baseline, held_out) for held_out in (False, True)}
        return {held_out: (digest_failures(trials), _passed(trials)) for held_out, trials in sides.items()}

    def _trials(self, candidate: str, held_out: bool) -> list[GradedTrial]:
        return [self._trial(record) for record in self._records.get((candidate, held_out), ())]

    def _trial(self, record: JobRecord) -> GradedTrial:
        """Its score is 1 for a pass and 0 for a failure."""
        job, end = record.job, record.end
        assert isinstance(job, Trial) and end
        passed = record.number not in self._failed
        trial = GradedTrial(
            job.task,
            float(passed),
            end.ending,
            end.detail,
            slice=self._state.plan.slices.get(job.task),
            job=record.number,
        )
        if passed and job.task in self._expected:
            return trial._replace(expected=self._expected[job.task])
        if record.number not in self._cache:
            self._cache[record.number] = trial.with_trace(self._read(end.trace))
        trial = self._cache[record.number]._replace(score=trial.score)
        if end.ending == Ending.OK:
            self._expected[job.task] = trial.expected
        return trial

    def _read(self, key: str | None) -> Trace:
        blob = self._journal.blob(key) if key else b"{}"
        self.traces_read += 1
        self.bytes_read += len(blob)
        return Trace(**msgspec.structs.asdict(msgspec.json.decode(blob, type=_TraceWithoutCalls)))


def failure_sections(failures: CandidateFailures) -> list[tuple[str, str]]:
    """For the terminal."""
    where = " on held-out tasks" if failures.held_out else ""
    lines = []
    for grouping, heading in HEADINGS.items():
        groups = [group for group in failures.mending if group.by == grouping]
        if groups:
            lines += [f"{heading}:", *map(_mending_line, groups[:MOST_GROUPS])]
        if rest := groups[MOST_GROUPS:]:
            lines.append(f"- {len(rest)} more")
    if broken := failures.broken:
        lines.append(f"It fails {count(len(broken), 'task')} that the start passed: {listed(broken, 5)}")
    return [
        (f"Failures{where}", render_failures(failures.digest, most_groups=MOST_GROUPS)),
        (f"The start's failures{where}, and what became of them", "\n".join(lines)),
    ]


def _mending_line(group: MendedGroup) -> str:
    untried = f", {group.untried} not run" if group.untried else ""
    return f"- {group.name}: {len(group.mended)} mended, {len(group.remain)} still failing{untried}"


def _passed(trials: list[GradedTrial]) -> dict[str, bool]:
    """By task, whether every trial of it passed."""
    return {trial.task: True for trial in trials} | {trial.task: False for trial in trials if not trial.score}
