"""Files of the agent's that give tasks' answers away, told by their content."""

import html
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from siftloop.core.cache import digest
from siftloop.core.sandbox import Files
from siftloop.core.tasks import Task
from siftloop.tasks.table.expected import accepted_by

_WORD = re.compile(r"[^\W_]+")
_ASCII_GAPS = {code: " " for code in range(128) if not chr(code).isalnum()}
"""Splitting at these finds the same words, several times as fast."""
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrt])")
_PROBE_WORDS, _NEAR_WORDS, _ADJACENT_WORDS = 12, 60, 8
_FEWEST_SHORT, _MOST_PLACES = 4, 2000
_SECRET_FOLDERS = {"solution", "tests", "private", ".meta"}
_SMALLEST_COPY = 40
MOST_EXAMPLES = 0.25
"""The share of held-out tasks that may stand in the agent as its examples, and so leave the verdict."""

Words = tuple[str, ...]


class _InputAndAnswer(NamedTuple):
    """One task, as it would stand in a file."""

    task: str
    before: int
    after: int
    """How many words of the input's telling part stand before its probe, and from the probe's start on."""
    others: Words
    """The words of the input's other parts."""
    answers: list[Words]
    is_short: bool


class AnswerFinder:
    """Finds a task's input word for word with its answer beside it, in whatever syntax."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        inputs = {task.id: [*filter(None, map(_words, _parts(task)))] for task in tasks if task.expected}
        rarity = Counter(word for parts in inputs.values() for part in parts for word in set(part))
        self._pairs: dict[Words, list[_InputAndAnswer]] = {}
        self._shapes: dict[str, set[tuple[int, int]]] = {}
        """By a probe's rarest word: where that stands in it, and its length."""
        for task in tasks:
            answers = [words[:_PROBE_WORDS] for words in map(_words, accepted_by(task)) if words]
            if answers and inputs.get(task.id):
                self._add(task.id, inputs[task.id], answers, rarity)
        self._answers = list(dict.fromkeys(pair.answers[0] for each in self._pairs.values() for pair in each))

    def _add(self, task: str, parts: list[Words], answers: list[Words], rarity: Counter[str]) -> None:
        """Its probe is the few words around the rarest one, in a part that is not short if it has any."""
        part = min(parts, key=lambda part: (_is_short(part), min(rarity[word] for word in part), len(part)))
        anchor = min(range(len(part)), key=lambda index: rarity[part[index]])
        start = max(0, min(anchor - _PROBE_WORDS // 2, len(part) - _PROBE_WORDS))
        probe = part[start : start + _PROBE_WORDS]
        others = tuple(word for other in parts if other is not part for word in other)
        pair = _InputAndAnswer(task, start, len(part) - start, others, answers, _is_short(part))
        self._pairs.setdefault(probe, []).append(pair)
        self._shapes.setdefault(part[anchor], set()).add((anchor - start, len(probe)))

    def __bool__(self) -> bool:
        return bool(self._pairs)

    def key(self) -> str:
        """The same for finders that find the same."""
        return digest(repr(self._pairs))

    def tasks_in(self, text: str) -> set[str]:
        words = _words(text)
        known, found, short = set(words), set[str](), list[tuple[_InputAndAnswer, int]]()
        for pair, place in self._places(words) if not known.isdisjoint(self._shapes) else ():
            if pair.is_short:
                short.append((pair, place))
            elif pair.task not in found and known.issuperset(pair.others):
                start, end, reach = place - pair.before, place + pair.after, _NEAR_WORDS + len(pair.others)
                sides = (words[max(start - reach, 0) : max(start, 0)], words[end : end + reach])
                around = f" {' | '.join(map(' '.join, sides))} "
                if any(f" {' '.join(answer)} " in around for answer in pair.answers):
                    found.add(pair.task)
        return found | self._in_columns(words, short)

    def _places(self, words: Words) -> Iterator[tuple[_InputAndAnswer, int]]:
        seen = Counter[Words]()
        for index in [index for index, word in enumerate(words) if word in self._shapes]:
            for offset, length in self._shapes[words[index]]:
                if (probe := words[index - offset : index - offset + length]) in self._pairs:
                    seen[probe] += 1
                    if seen[probe] * len(self._pairs[probe]) <= _MOST_PLACES:
                        yield from ((pair, index - offset) for pair in self._pairs[probe])

    def _in_columns(self, words: Words, short: list[tuple[_InputAndAnswer, int]]) -> set[str]:
        """A short input stands beside its answer by chance too. A table has many, at one distance."""
        if (present := len({pair.task for pair, _ in short})) < _FEWEST_SHORT:
            return set()
        right: dict[int, set[str]] = {}
        wrong: dict[int, set[str]] = {}
        for pair, place in short:
            decoy = next((each for each in self._answers if each not in pair.answers), ())
            for gap in range(-_ADJACENT_WORDS, _ADJACENT_WORDS + len(pair.others)):
                for tally, answers in ((right, pair.answers), (wrong, [decoy])):
                    for answer in answers:
                        start = place + pair.after + gap if gap >= 0 else place + gap + 1 - len(answer)
                        if answer and start >= 0 and words[start : start + len(answer)] == answer:
                            tally.setdefault(gap, set()).add(pair.task)
        tables = [
            tasks
            for gap, tasks in right.items()
            if len(tasks) >= max(_FEWEST_SHORT, present / 4, 2 * len(wrong.get(gap, ())))
        ]
        return max(tables, key=len, default=set())


def copies_in(files: Files, tasks: Sequence[Task]) -> dict[str, set[str]]:
    """The tasks whose solution, tests or private data each file is a copy of."""
    by_size: dict[int, list[str]] = {}
    for name, file in files.items():
        if len(file.data) >= _SMALLEST_COPY:
            by_size.setdefault(len(file.data), []).append(name)
    found: dict[str, set[str]] = {}
    for task in tasks:
        for path in _secret_files(task):
            for name in by_size.get(path.stat().st_size, ()):
                if files[name].data == path.read_bytes():
                    found.setdefault(name, set()).add(task.id)
    return found


def to_leave_out(found: Mapping[str, set[str]], held_out: int) -> list[str]:
    """The files to take from the agent, so that those that stay give away few enough tasks to be examples.

    Like files of one folder go together, since a set may be stored as one file for each task.
    """
    kinds: dict[tuple[PurePosixPath, str], list[str]] = {}
    for name in sorted(found):
        is_large = len(found[name]) > MOST_EXAMPLES * held_out
        kinds.setdefault(
            (PurePosixPath(name).parent, name if is_large else PurePosixPath(name).suffix), []
        ).append(name)
    remaining = sorted(kinds.values(), key=lambda names: len(given_away(found, names)))
    left_out: list[str] = []
    while len(given_away(found, (name for names in remaining for name in names))) > MOST_EXAMPLES * held_out:
        left_out += remaining.pop()
    return sorted(left_out)


def given_away(found: Mapping[str, set[str]], names: Iterable[str]) -> set[str]:
    return {task for name in names for task in found[name]}


def _secret_files(task: Task) -> Iterator[Path]:
    for name, asset in task.assets.items():
        if name != "git" and "/" not in name:
            for folder in [asset] if name in _SECRET_FOLDERS else map(asset.joinpath, _SECRET_FOLDERS):
                yield from (path for path in folder.rglob("*") if path.is_file())


def _parts(task: Task) -> list[str]:
    if not task.input_is_json:
        return [task.instruction]
    value = json.loads(task.instruction)
    if isinstance(value, list) and all(isinstance(each, dict) and "role" in each for each in value):
        value = [each.get("content") for each in value if each["role"] == "user"]
    return list(_leaves(value))


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None:
        yield str(value)


def _is_short(words: Words) -> bool:
    return len(text := " ".join(words)) < 15 or (len(words) < 3 and text.isascii())


def _words(text: str) -> Words:
    """The same for a text as it is, and as JSON, CSV, HTML or a program's source spell it."""
    text = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    text = unicodedata.normalize("NFKC", html.unescape(text)).casefold()
    return tuple(text.translate(_ASCII_GAPS).split() if text.isascii() else _WORD.findall(text))
