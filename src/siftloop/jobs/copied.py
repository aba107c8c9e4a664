"""Which shown tasks an improver has copied into the agent, as worked examples or to retrieve from."""

import re
from collections import Counter
from collections.abc import Sequence

from siftloop.core.files import changed_files
from siftloop.core.sandbox import Files
from siftloop.core.tasks import Task

WORDS = 4
"""A task counts as copied where most of its own runs of so many words stand in a file."""
MOST_TASK_CHARS = 2000
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
"""Thai, kana and Chinese characters. Each counts as a word, since no spaces part them."""
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]")
_ESCAPE = re.compile(r"\\(?:[nrt]|u([0-9a-fA-F]{4}))")


def copied_tasks(tasks: Sequence[Task], child: Files, start: Files) -> tuple[str, ...]:
    changed = changed_files(start, child)
    written = _phrases_in(child, changed) - _phrases_in(start, changed)
    phrases = {task.id: _phrases(task.instruction[:MOST_TASK_CHARS]) for task in tasks}
    # What many tasks share is their template.
    counts = Counter(phrase for each in phrases.values() for phrase in each)
    own = {task: {phrase for phrase in each if counts[phrase] <= 2} for task, each in phrases.items()}
    return tuple(task for task, each in own.items() if 2 * len(each & written) > len(each))


def _phrases_in(files: Files, names: Sequence[str]) -> set[int]:
    texts = (files[name].data.decode(errors="replace") for name in names if name in files)
    return {phrase for text in texts for phrase in _phrases(_unescaped(text))}


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)) if match[1] else " ", text)


def _phrases(text: str) -> set[int]:
    words = _WORD.findall(text.lower())
    return {hash(tuple(words[start : start + WORDS])) for start in range(len(words) - WORDS + 1)}
