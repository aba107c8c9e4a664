"""The failure digest: a candidate's failed trials in groups, for the user and the improver alike."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from siftloop.core.endings import Ending
from siftloop.core.phrases import one_line
from siftloop.core.trace import Trace

Grouping = Literal["slice", "label", "shape", "ending", "error"]
HEADINGS: dict[Grouping, str] = {
    "slice": "By slice",
    "label": "By confused labels",
    "shape": "By the shape of the expected answer (9 is a digit, a and A are letters)",
    "ending": "By ending",
    "error": "By error",
}
MOST_LABELS = 200
MOST_SHAPES = 12
LABEL_CHARS = 60
ERROR_CHARS = 160

_ENDINGS = {
    Ending.OK: "finished, but scored low",
    Ending.CRASHED: "crashed",
    Ending.TIMED_OUT: "ran out of time",
    Ending.OVER_JOB_CAP: "spent more than one job may",
    Ending.BROKE_GRADING: "left work that could not be graded",
    Ending.UNGRADABLE: "gave an answer that the grader's model refused or could not score",
}
_ERROR_LINE = re.compile(r"(?:Error|Exception)\b|\b(?:error|ERROR|fatal|FATAL|panic|panicked)\b")
_ERROR_NAME = re.compile(r"\b[A-Z]\w{1,40}(?:Error|Exception)\b")
_PATH = re.compile(r"(?<![\w.~@+:/-])(?:\w+://)?[\w.~@+:-]*(?:/[\w.~@+-]+)+/?")
_NUMBER = re.compile(r"\b(?:0x[0-9a-f]+|(?=[a-f-]*\d)[0-9a-f-]{8,})\b|(?<![A-Za-z\d])\d+(?:\.\d+)?")


class GradedTrial(NamedTuple):
    """What the digest needs of one trial. `score` is on the scale where higher is better."""

    task: str
    score: float
    ending: Ending = Ending.OK
    detail: str = ""
    answer: str = ""
    expected: str | None = None
    error: str = ""
    """The agent's standard error, or its end."""
    slice: str | None = None
    job: int = 0
    feedback: str = ""
    """What the grader said, as far as an improver may see it."""

    def with_trace(self, trace: Trace) -> "GradedTrial":
        answer = trace.work.get("answer", trace.stdout)
        return self._replace(
            answer=answer[-2000:],
            expected=trace.expected,
            error=trace.stderr[-4000:],
            feedback=trace.feedback[:2000],
        )


class FailureGroup(Struct, frozen=True):
    by: Grouping
    name: str
    failed: int
    """In trials."""
    of: int | None
    """The trials that could have failed this way, where that is not all of them."""
    tasks: tuple[str, ...]
    """Every task with such a failure, the most often failed first."""
    jobs: tuple[int, ...]


class FailureDigest(Struct, frozen=True):
    trials: int
    failed: int
    groups: tuple[FailureGroup, ...]
    """In the order of `HEADINGS`, then the largest first. A failure stands in one group of each kind."""

    def by(self, grouping: Grouping) -> list[FailureGroup]:
        return [group for group in self.groups if group.by == grouping]


def digest_failures(trials: Sequence[GradedTrial]) -> FailureDigest:
    """Give it the passed trials too: they show the labels, and how large each slice is."""
    failures = [trial for trial in trials if trial.score < 1]
    groups = _groups("slice", failures, lambda t: t.slice, Counter(t.slice for t in trials))
    expected = {t.task: one_line(t.expected) for t in trials if t.expected is not None}
    answered = [t for t in failures if t.task in expected and t.ending == Ending.OK]
    if _are_few(expected.values(), MOST_LABELS):
        labels = set(expected.values())
        groups += _groups("label", answered, lambda t: _confusion(expected[t.task], t.answer, labels))
    else:
        shapes = {task: shape_of(text) for task, text in expected.items()}
        if len(set(shapes.values())) > 1 and _are_few(shapes.values(), MOST_SHAPES):
            sizes = Counter(shapes.get(t.task) for t in trials)
            groups += _groups("shape", answered, lambda t: shapes[t.task], sizes)
    groups += _groups("ending", failures, lambda t: describe_ending(t.ending))
    groups += _groups("error", failures, _error)
    return FailureDigest(len(trials), len(failures), tuple(groups))


def describe_ending(ending: Ending) -> str:
    """Of a failed trial, in words that hold nothing of its task."""
    return _ENDINGS.get(ending, ending.replace("_", " "))


def render_failures(digest: FailureDigest, most_groups: int = 6, most_examples: int = 3) -> str:
    """Plain text that also reads as Markdown. Empty if nothing failed."""
    if not digest.failed:
        return ""
    lines = [f"{digest.failed} of {digest.trials} trials failed."]
    for grouping, heading in HEADINGS.items():
        groups = digest.by(grouping)
        if not groups or (grouping == "ending" and [g.name for g in groups] == [_ENDINGS[Ending.OK]]):
            continue
        lines.append(f"{heading}:")
        for group in groups[:most_groups]:
            count = f"{group.failed} of {group.of}" if group.of else str(group.failed)
            more = ", ..." if len(group.tasks) > most_examples else ""
            examples = f" ({', '.join(group.tasks[:most_examples])}{more})" if most_examples else ""
            lines.append(f"- {group.name}: {count}{examples}")
        if rest := groups[most_groups:]:
            lines.append(f"- {len(rest)} more: {sum(group.failed for group in rest)}")
    return "\n".join(lines)


def _groups(
    by: Grouping,
    failures: Iterable[GradedTrial],
    name_of: Callable[[GradedTrial], str | None],
    sizes: Counter[str | None] | None = None,
) -> list[FailureGroup]:
    members: dict[str, list[GradedTrial]] = {}
    for trial in failures:
        if name := name_of(trial):
            members.setdefault(name, []).append(trial)
    groups = []
    for name, trials in members.items():
        tasks = tuple(task for task, _ in Counter(trial.task for trial in trials).most_common())
        jobs = tuple(trial.job for trial in trials)
        groups.append(FailureGroup(by, name, len(trials), sizes[name] if sizes else None, tasks, jobs))
    return sorted(groups, key=lambda group: (-group.failed, group.of or 0, group.name))


def _are_few(texts: Iterable[str], most: int) -> bool:
    """Whether these are short and recur, as labels do: most tasks share theirs with another."""
    counts = Counter(texts)
    alone = sum(count == 1 for count in counts.values())
    return 0 < len(counts) <= most and 2 * alone < counts.total() and max(map(len, counts)) <= LABEL_CHARS


def _confusion(expected: str, answer: str, labels: set[str]) -> str:
    answer = one_line(answer)
    if not answer:
        return "gave no answer"
    if answer not in labels:
        if re.search(rf"(?<!\w){re.escape(expected)}(?!\w)", answer, re.IGNORECASE):
            return "gave the right label in another case or among other text"
        if len(answer) > LABEL_CHARS:
            return "gave a long answer that is no label"
    return f'expected "{expected}", answered "{answer}"'


def shape_of(text: str) -> str:
    """With 9 for each digit, and a or A for each word."""
    lettered = re.sub(
        r"[^\W\d_]+", lambda word: "A" if word[0][0].isupper() else "a", text[: 4 * LABEL_CHARS]
    )
    return re.sub(r"\d", "9", lettered)


def _error(trial: GradedTrial) -> str | None:
    """The line that names the error, less what differs from one trial to the next."""
    lines = [line.strip()[: 4 * ERROR_CHARS] for line in trial.error.splitlines() if line.strip()]
    # A stack frame is indented, and may well mention an error.
    unindented = (line for line in reversed(trial.error.splitlines()) if not line[:1].isspace())
    line = next((line for line in unindented if _ERROR_LINE.search(line)), None)
    if line is None and trial.ending == Ending.CRASHED and lines:
        line = lines[-1]
    if trial.ending == Ending.BROKE_GRADING or (line is None and trial.ending == Ending.CRASHED):
        line = trial.detail
    if not line:
        # Only its kind, since a failed test's message is its task's own.
        named = _ERROR_NAME.search(trial.feedback)
        return f"the grader reports {named[0]}" if named else None
    return _NUMBER.sub("N", _PATH.sub("PATH", one_line(line[: 4 * ERROR_CHARS])))[:ERROR_CHARS]
