"""The tasks that a folder already holds, and the form of every guess that `init` makes."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from siftloop.core.errors import InputError
from siftloop.core.plugins import find_class
from siftloop.store.source import is_source
from siftloop.tasks.catalog import KINDS
from siftloop.tasks.rows import Row, read_rows
from siftloop.tasks.table.matching import problem_with

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx")
_TASK_WORDS = re.compile("task|eval|bench|case|ticket|question|data")
_INPUTS = (
    "input",
    "instruction",
    "question",
    "prompt",
    "query",
    "problem",
    "task",
    "text",
    "message",
    "body",
)
_EXPECTED = ("expected", "expected_output", "expected_answer", "answer", "label", "target", "ground_truth")
_LESS_SURELY_EXPECTED = ("gold", "reference", "output", "category", "class", "queue", "intent", "solution")
_MODEL_NAME = re.compile(
    r"""["'`]((?:gpt-|o\d\b|claude-|gemini-|grok-|deepseek-|text-embedding-)[\w.-]*)["'`]"""
)
LONGEST_LABEL_WORDS = 8
RUBRIC = "1 if the answer says the same as the expected one, 0.5 if it does in part, and 0 if not."


@dataclass(frozen=True, slots=True)
class Guess:
    table: dict[str, Any]
    """The keys for the configuration."""
    sentence: str
    source: str = ""
    """An agent's code."""

    @property
    def models(self) -> list[str]:
        """The names in the code, the likeliest main model first."""
        names = [name for name, _ in Counter(_MODEL_NAME.findall(self.source)).most_common()]
        return sorted(names, key=lambda name: "embedding" in name)


def find_tasks(folder: Path) -> Guess | None:
    places = [path for path in folders_in(folder) if _TASK_WORDS.search(path.name.lower())]
    files = [file for place in (folder, *places) for file in sorted(place.iterdir()) if _is_table(file)]
    files.sort(key=lambda file: (file.stem != "tasks", not _TASK_WORDS.search(file.stem.lower())))
    sets = [path for path in (*files, *folders_in(folder)) if is_task_set(path)]
    if sets and not (files and files[0].stem == "tasks" and files[0] not in sets):
        name = sets[0].relative_to(folder).as_posix()
        return Guess({"path": name}, f"{name}.")
    if not files:
        return None
    name = files[0].relative_to(folder).as_posix()
    try:
        rows = read_rows(files[0], [])
    except InputError as error:
        return Guess({"path": name}, f"{name}, which needs mending first. {error}")
    if not rows or len(rows[0].named()) < 2:
        return Guess({"path": name}, f"{name}, which still needs rows with the columns input and expected.")
    return _table_of(name, rows)


def folders_in(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith("."))
    return [path for path in found if is_source(path.name)]


def is_task_set(path: Path) -> bool:
    kinds = (find_class("tasks.benchmark", name, KINDS) for name in KINDS if name != "table")
    return any(kind.recognises(path) for kind in kinds)


def _is_table(path: Path) -> bool:
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in _TABLES or path.name.startswith((".", "~")):
        return False
    return suffix != ".json" or bool(_TASK_WORDS.search(path.stem.lower()))


def _table_of(name: str, rows: Sequence[Row]) -> Guess:
    ids = [column for column in rows[0].named() if re.fullmatch(r"(.*_)?id", column)]
    names = [column for column in rows[0].named() if column not in ids] or ids
    known = (*_EXPECTED, *_LESS_SURELY_EXPECTED)
    expected = next((column for column in known if column in names), names[-1])
    rest = [column for column in names if column not in (expected, *known)]
    inputs = [column for column in _INPUTS if column in rest][:1]
    if inputs and inputs != ["input"]:
        inputs = [column for column in rest if column in (*inputs, "subject", "title", "context")]
    inputs = inputs or rest or ["input"]
    table: dict[str, Any] = {"path": name}
    if (inputs, expected) != (["input"], "expected"):
        table["columns"] = {"input": inputs if len(inputs) > 1 else inputs[0], "expected": expected}
    unique = [column for column in ids if len({row.text(column) for row in rows} - {""}) == len(rows)]
    if unique and "id" not in ids:
        table["columns"] = {"id": unique[0], **table.get("columns", {})}
    table["grader"] = grader = _grader([row.text(expected) for row in rows])
    if grader == "model":
        table["rubric"] = RUBRIC
    given = " and ".join(inputs) + (" as one JSON object" if len(inputs) > 1 else "")
    guessed = f"the agent gets {given}, the answer is in {expected}, and the grader is {json.dumps(grader)}"
    return Guess(table, f"{name}, {len(rows):,} rows. Guessed: {guessed}.")


def _grader(answers: list[str]) -> str:
    # 007 is a code, which 7 must not match.
    if not any(problem_with("number", answer) or re.match(r"0\d", answer) for answer in answers):
        return "number"
    if all(answer.startswith(("{", "[")) and not problem_with("json", answer) for answer in answers):
        return "json"
    return "model" if median(len(answer.split()) for answer in answers) > LONGEST_LABEL_WORDS else "exact"
