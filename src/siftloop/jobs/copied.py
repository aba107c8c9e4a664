"""Which shown tasks an improver has copied into the agent, as worked examples or to retrieve from."""

import re
from collections import Counter
from collections.abc import Sequence

from siftloop.core.sandbox import Files
from siftloop.core.tasks import Task

WORDS = 4
"""A task counts as copied where most of its own runs of so many words stand in a file."""
MOST_TASK_CHARS = 2000


def copied_tasks(tasks: Sequence[Task], child: Files, start: Files) -> tuple[str, ...]:
    changed = [name for name, file in child.items() if start.get(name) != file]
    written = _phrases_in(child, changed) - _phrases_in(start, changed)
    phrases = {task.id: _phrases(task.instruction[:MOST_TASK_CHARS]) for task in tasks}
    # What many tasks share is their template.
    counts = Counter(phrase for each in phrases.values() for phrase in each)
    own = {task: {phrase for phrase in each if counts[phrase] <= 2} for task, each in phrases.items()}
    return tuple(task for task, each in own.items() if 2 * len(each & written) > len(each))


def _phrases_in(files: Files, names: Sequence[str]) -> set[int]:
    texts = (files[name].data.decode(errors="replace") for name in names if name in files)
    return {phrase for text in texts for phrase in _phrases(re.sub(r"\\[nrt]", " ", text))}


def _phrases(text: str) -> set[int]:
    words = re.findall(r"\w+", text.lower())
    return {hash(tuple(words[start : start + WORDS])) for start in range(len(words) - WORDS + 1)}
