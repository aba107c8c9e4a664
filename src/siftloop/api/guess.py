"""What a folder already holds: an agent, tasks, and the models that they call."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

from siftloop.core.config import AgentConfig
from siftloop.core.errors import InputError
from siftloop.core.plugins import find_class
from siftloop.store.source import is_source, read_source
from siftloop.tasks.catalog import KINDS
from siftloop.tasks.rows import Row, read_rows
from siftloop.tasks.table.matching import problem_with

RUNNERS = {
    ".py": ["python3"],
    **{suffix: ["node"] for suffix in (".js", ".mjs", ".cjs")},
    ".ts": ["node", "{agent}/node_modules/tsx/dist/cli.mjs"],
    ".sh": ["sh"],
    ".rb": ["ruby"],
}
_ENTRIES = ("main", "agent", "run", "app", "cli", "index", "__main__")
_NOT_AN_ENTRY = re.compile(r"test_|.*[._]test\.|(setup|conftest|__init__|grade|grader)\.|.*\.config\.")
_NOT_AN_AGENT = ("tasks", "data", "tests", "test", "docs", "scripts", "runs", "output", "examples")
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
_READS_STDIN = re.compile(
    r"stdin|\binput\(|readFileSync\(0|\bread |\$\(cat\)|fileinput|\bgets\b", re.IGNORECASE
)
_READS_ARGUMENTS = re.compile(r"argv|argparse|\$\{?1\b|\bclick\b|\btyper\b", re.IGNORECASE)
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


def find_agent(folder: Path) -> Guess | None:
    others = [path for path in _folders(folder) if path.name not in _NOT_AN_AGENT and not _is_set(path)]
    named = sorted((path for path in others if "agent" in path.name.lower()), key=lambda p: p.name != "agent")
    for place in (*named, folder, *others):
        if entry := _entry(place):
            return _agent_at(place, entry, folder)
    if unknown := next((path.name for path in named if any(path.iterdir())), None):
        table = {"path": unknown, "command": ["{agent}/your-program"]}
        return Guess(table, f"{unknown}/, but not how to start it: write that in agent.command.")
    return None


def find_tasks(folder: Path) -> Guess | None:
    places = [path for path in _folders(folder) if _TASK_WORDS.search(path.name.lower())]
    files = [file for place in (folder, *places) for file in sorted(place.iterdir()) if _is_table(file)]
    files.sort(key=lambda file: (file.stem != "tasks", not _TASK_WORDS.search(file.stem.lower())))
    sets = [path for path in (*files, *_folders(folder)) if _is_set(path)]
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


def _folders(folder: Path) -> list[Path]:
    found = (path for path in sorted(folder.iterdir()) if path.is_dir() and not path.name.startswith("."))
    return [path for path in found if is_source(path.name)]


def _is_set(path: Path) -> bool:
    kinds = (find_class("tasks.benchmark", name, KINDS) for name in KINDS if name != "table")
    return any(kind.recognises(path) for kind in kinds)


def _is_table(path: Path) -> bool:
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in _TABLES or path.name.startswith((".", "~")):
        return False
    return suffix != ".json" or bool(_TASK_WORDS.search(path.stem.lower()))


def _entry(place: Path) -> Path | None:
    def scripts(where: Path) -> Iterator[Path]:
        found = sorted(where.iterdir()) if where.is_dir() else []
        return (p for p in found if p.suffix in RUNNERS and p.is_file() and not _NOT_AN_ENTRY.match(p.name))

    found = [*scripts(place), *scripts(place / "src")]
    if named := [path for stem in _ENTRIES for path in found if path.stem == stem]:
        return named[0]
    runnable = [path for path in found if b"__main__" in path.read_bytes()]
    return next(iter(runnable or found), None)


def _agent_at(place: Path, entry: Path, folder: Path) -> Guess:
    source = entry.read_text(encoding="utf-8-sig", errors="replace")
    runner = ["bash"] if re.match(r"#!.*bash", source) else RUNNERS[entry.suffix]
    command = [*runner, f"{{agent}}/{entry.relative_to(place).as_posix()}"]
    by_argument = _READS_ARGUMENTS.search(source) and not _READS_STDIN.search(source)
    table: dict[str, Any] = {
        "path": place.relative_to(folder).as_posix(),
        "command": [*command, "{instruction}"] if by_argument else command,
    }
    if (place / "package.json").is_file() and runner[0] == "node":
        table["setup"] = ["npm", "ci" if (place / "package-lock.json").is_file() else "install"]
    with suppress(InputError):
        files, _ = read_source(AgentConfig(path=place, command=command))
        code = (file.data for name, file in files.items() if Path(name).suffix in RUNNERS)
        source = b"\n".join(code).decode(errors="replace")
    how = "as its argument" if by_argument else "on standard input"
    sentence = f"{entry.relative_to(folder)}. Guessed: it takes the task {how}."
    if place == folder:
        sentence += " All of this folder but the tasks and runs is its source: move other answers out."
    return Guess(table, sentence, source)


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
