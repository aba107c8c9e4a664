"""The tasks that a folder already holds: their file, their columns and their grader."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from siftloop.api.guess import Guess
from siftloop.core.errors import InputError
from siftloop.store.source import is_source
from siftloop.tasks.catalog import kind_at
from siftloop.tasks.rows import Row, read_rows
from siftloop.tasks.stored_tables import PARQUET, SPREADSHEETS
from siftloop.tasks.table.answers import as_text
from siftloop.tasks.table.matching import problem_with

_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", *SPREADSHEETS, *PARQUET)
_TASK_WORDS = re.compile("task|eval|bench|case|ticket|question|data")
_INPUTS = (
    *("input", "instruction", "question", "prompt", "query"),
    *("problem", "task", "text", "message", "body"),
)
_EXPECTED = (
    *("expected", "expected_output", "expected_answer", "answer", "label", "target", "ground_truth"),
    *("answers", "ideal", "final_answer"),
)
_MAYBE_EXPECTED = ("gold", "reference", "output", "category", "class", "queue", "intent", "solution")
_SCENARIOS = ("scenario", "user_scenario", "persona", "user_goal", "user_instructions")
_BESIDE_THE_INPUT = ("subject", "title", "context", "choices", "options")
_SLICES = ("slice", "category", "topic", "difficulty", "language")
_MEDIA = re.compile(r"(?i).+\.(png|jpe?g|gif|webp|pdf|wav|mp3)")
_GRADES = re.compile(r"(?m)^(?:async )?def (score|grade)\(\w+(?::[^,)]*(?:\[.*\])?)?\)")
LONGEST_LABEL_WORDS = 8
RUBRIC = "1 if the answer says the same as the expected one, 0.5 if it does in part, and 0 if not."
RUBRIC_WITHOUT_ANSWERS = "1 if the user got what they needed, correctly; 0.5 if in part; and 0 if not."


def find_tasks(folder: Path) -> Guess | None:
    places = [path for path in folders_in(folder) if _TASK_WORDS.search(path.name.lower())]
    files = [file for place in (folder, *places) for file in sorted(place.iterdir()) if _is_table(file)]
    files.sort(key=lambda file: (file.stem != "tasks", not _TASK_WORDS.search(file.stem.lower())))
    sets = [path for path in (*files, *folders_in(folder)) if is_task_set(path)]
    sets += [path for place in (folder, *places) for path in sorted(place.glob("promptfooconfig.*"))]
    if sets and not (files and files[0].stem == "tasks" and files[0] not in sets):
        name = sets[0].relative_to(folder).as_posix()
        return Guess({"path": name}, f"{name}.")
    if not files:
        return None
    path, held_out = _train_and_test(files)
    name = path.relative_to(folder).as_posix()
    try:
        rows = read_rows(path, [])
    except InputError as error:
        return Guess({"path": name}, f"{name}, which needs mending first. {error}")
    if not rows or not (len(rows[0].named()) > 1 or any(map(rows[0].messages, rows[0].named()))):
        return Guess({"path": name}, f"{name}, which still needs rows with the columns input and expected.")
    guess = _table_of(name, rows, _grading_function([folder, *places]))
    if not held_out:
        return guess
    second = held_out.relative_to(folder).as_posix()
    return Guess(guess.table | {"holdout": second}, f"{guess.sentence} The verdict uses {second}.")


def folders_in(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith("."))
    return [path for path in found if is_source(path.name)]


def is_task_set(path: Path) -> bool:
    return kind_at(path) not in (None, "table")


def _is_table(path: Path) -> bool:
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in _TABLES or path.name.startswith((".", "~")):
        return False
    return suffix != ".json" or bool(_TASK_WORDS.search(path.stem.lower()) or "train" in path.stem)


def _train_and_test(files: Sequence[Path]) -> tuple[Path, Path | None]:
    for path in files if files[0].stem != "tasks" else ():
        if "train" in path.stem and (test := path.with_stem(path.stem.replace("train", "test"))) in files:
            return path, test
    return files[0], None


def _grading_function(places: Sequence[Path]) -> str | None:
    for path in (path for place in places for path in sorted(place.glob("*.py"))):
        is_named = path.is_file() and path.stem.startswith(("grad", "scor"))
        if is_named and (found := _GRADES.search(path.read_text(errors="replace"))):
            return f"{'.'.join(path.relative_to(places[0]).with_suffix('').parts)}:{found[1]}"
    return None


def _table_of(name: str, rows: Sequence[Row], function: str | None) -> Guess:
    columns = _columns(rows)
    inputs, expected = columns["input"], columns.get("expected")
    stated = {key: value for key, value in columns.items() if value != key}
    table: dict[str, Any] = {"path": name} | ({"columns": stated} if stated else {})
    answers = (
        [row.value(expected) for row in rows] if expected else [_last_reply(row, inputs) for row in rows]
    )
    if function:
        table |= {"grader": "python", "function": function}
    elif "user" in columns or not any(each not in (None, "") for each in answers):
        table |= {"grader": "model", "rubric": RUBRIC_WITHOUT_ANSWERS}
    else:
        table["grader"] = _grader(answers)
        table |= {"rubric": RUBRIC} if table["grader"] == "model" else {}
    given = (
        f"the column {inputs}" if isinstance(inputs, str) else f"{' and '.join(inputs)} as one JSON object"
    )
    guessed = [f"the agent gets {given}"]
    roles = {
        "files": "its files are named in the column",
        "user": "a simulated user follows the column",
        "expected": "the answer is in the column",
    }
    guessed += [f"{role} {columns[key]}" for key, role in roles.items() if key in columns]
    grader = function or json.dumps(table["grader"])
    return Guess(
        table, f"{name}, {len(rows):,} rows. Guessed: {', '.join(guessed)}, and the grader is {grader}."
    )


def _columns(rows: Sequence[Row]) -> dict[str, Any]:
    first = rows[0]
    ids = [column for column in first.named() if re.fullmatch(r"(.*_)?id", column)]
    names = [column for column in first.named() if column not in ids] or ids
    unique = [column for column in ids if len({row.text(column) for row in rows} - {""}) == len(rows)]
    chat = next(filter(first.messages, names), None)
    expected = _first_of(_EXPECTED, names)
    # With an answer to give, a scenario is a part of the question.
    user = None if expected or len(names) == 1 else _first_of(_SCENARIOS, names)
    if not (expected or chat or user):  # A conversation may well have no expected answer.
        expected = _first_of(_MAYBE_EXPECTED, names) or names[-1]
    rest = [column for column in names if column not in (expected, user, *_EXPECTED, *_MAYBE_EXPECTED)]
    files = next((column for column in rest if all(_is_media(row, column) for row in rows[:100])), None)
    inputs = [chat] if chat else _inputs(rest, files, has_user=bool(user))
    if expected and isinstance(nested := first.value(expected), dict) and "text" in nested:
        expected += ".text"
    found = {
        "id": unique[0] if unique and "id" not in ids else None,
        "input": inputs if len(inputs) > 1 else inputs[0],
        "expected": expected,
        "files": files,
        "user": user,
        "slice": _first_of(_SLICES, [column for column in names if column not in (expected, *inputs)]),
    }
    return {key: value for key, value in found.items() if value}


def _inputs(columns: list[str], files: str | None, *, has_user: bool) -> list[str]:
    main = _first_of(_INPUTS, columns)
    if main == "input" or not columns:
        return ["input"]
    if main:
        return [column for column in columns if column in (main, *_BESIDE_THE_INPUT, files)]
    return columns[:1] if has_user else columns


def _first_of(usual: Sequence[str], columns: Sequence[str]) -> str | None:
    return next((name for name in usual if name in columns), None)


def _is_media(row: Row, column: str) -> bool:
    return bool(_MEDIA.fullmatch(text := row.text(column))) and os.path.isfile(row.path.parent / text)  # noqa: PTH113


def _last_reply(row: Row, column: str) -> Any:
    last = row.messages(column)[-1:] if isinstance(column, str) else []
    return last[0].get("content") if last and last[0]["role"] == "assistant" else None


def _grader(values: list[Any]) -> str:
    """Lists of texts are taken for accepted answers, and other lists for the answer itself."""
    are_texts = all(isinstance(each, str) for value in values if isinstance(value, list) for each in value)
    answers = [
        as_text(value[0] if are_texts and value and isinstance(value, list) else value) for value in values
    ]
    # 007 is a code, which 7 must not match.
    if not any(problem_with("number", answer) or re.match(r"0\d", answer) for answer in answers):
        return "number"
    if all(answer.startswith(("{", "[")) and not problem_with("json", answer) for answer in answers):
        return "json"
    return "model" if median(len(answer.split()) for answer in answers) > LONGEST_LABEL_WORDS else "exact"
