"""A suite's tests as tasks: what the agent gets, and what grading needs."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from siftloop.core.cache import digest
from siftloop.core.config import Columns, TasksConfig
from siftloop.core.errors import InputError, suggest
from siftloop.core.tasks import Task
from siftloop.tasks import row_tasks
from siftloop.tasks.promptfoo.prompt_agent import as_shown
from siftloop.tasks.promptfoo.scripts import code_in
from siftloop.tasks.promptfoo.suite import FILE, Suite, Test, leaves, render
from siftloop.tasks.related_rows import RelatedRows
from siftloop.tasks.rows import Row, column_key, decoded
from siftloop.tasks.table.command_grader import GraderProgram, listed_files
from siftloop.tasks.table.python_grader import python_program


def variables_of(tests: Sequence[Test]) -> list[str]:
    return list(dict.fromkeys(name for test in tests for name in test["vars"]))


def columns_for(tests: Sequence[Test], columns: Columns) -> Columns:
    """Unless the user names some, the inputs are all variables."""
    names = variables_of(tests)
    if "input" not in columns.model_fields_set:
        return columns.model_copy(update={"input": names[0] if len(names) == 1 else names})
    for name in row_tasks.input_columns(columns):
        if column_key(name) not in map(column_key, names):
            raise InputError(f"tasks.columns.input: no test has a variable {name!r}. {suggest(name, names)}")
    return columns


def read_tasks(
    suite: Suite, tests: list[Test], config: TasksConfig, folder: Path, related: RelatedRows
) -> list[Task]:
    columns, prompts = columns_for(tests, config.columns), suite.prompts()
    _require_same_spelling(suite, variables_of(tests))
    template = None
    if "input" not in config.columns.model_fields_set:
        template = suite.template(prompts[0]) if prompts else None
        if not template and suite.checked_variables and isinstance(columns.input, list):
            raise InputError(
                f"{suite.path}: an assertion reads the variable {min(suite.checked_variables)!r}, which may "
                "be the answer, and no prompt shows whether the agent may see it. List the variables that it "
                "gets in tasks.columns.input."
            )
    cells = [{column_key(name): value for name, value in (t["metadata"] | t["vars"]).items()} for t in tests]
    rows = [Row(suite.path, number, each) for number, each in enumerate(cells, 1)]
    program_of, listed = cache(partial(_program, suite.folder.resolve())), listed_files(config, folder)
    tasks = []
    for test, row, keys, name in zip(tests, rows, related.keys(rows), _names(tests), strict=True):
        programs = [program_of(script) for script in code_in(test) if script.startswith(FILE)]
        instruction, is_json = _prompt(template, test) if template else _variables(row, columns, test)
        equals = (as_shown(check.get("value")) for check in leaves(test) if check["type"] == "equals")
        tasks.append(
            Task(
                id=name,
                instruction=instruction,
                expected=next(equals, None),
                data=test | {"requirements": [line for each in programs for line in each.requirements]},
                assets=listed | {name: path for each in programs for name, path in each.assets.items()},
                group=row_tasks.group_of(row, columns),
                related=tuple(keys),
                slice=row_tasks.slice_of(row, columns),
                input_is_json=is_json,
            )
        )
    return tasks


def _require_same_spelling(suite: Suite, names: Sequence[str]) -> None:
    """A variable that no test has is left blank, so a header's capital would empty every prompt."""
    try:
        template = "".join(map(suite.template, suite.prompts()[:1]))
    except InputError:  # The agent may not need the suite's prompt.
        return
    spellings = {column_key(name): name for name in names}
    for used in re.findall(r"\{\{\s*(\w+)\s*\}\}", template):
        if used not in names and (own := spellings.get(column_key(used))):
            raise InputError(
                f"{suite.path}: the prompt uses {used!r}, which would stay blank, since the tests call it "
                f"{own!r}. Spell them alike."
            )


def _variables(row: Row, columns: Columns, test: Test) -> tuple[str, bool]:
    if not columns.input:
        raise InputError(
            f"{row.path} has no prompt, and its tests have no `vars`, so an agent would get nothing."
        )
    if isinstance(columns.input, str):
        return row.text(columns.input), row_tasks.input_is_json(row, columns)
    given = {name: row.get(name) for name in columns.input if row.get(name) is not None}
    given |= {f"__{key}": text for key in ("prefix", "suffix") if (text := test["options"].get(key))}
    return json.dumps(given, ensure_ascii=False), True


def _prompt(template: str, test: Test) -> tuple[str, bool]:
    """A template that is a list of messages is filled in text by text, so that it stays JSON."""

    def filled(value: object) -> object:
        if isinstance(value, dict):
            return {key: filled(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(filled, value))
        return render(value, test["vars"]) if isinstance(value, str) else value

    if isinstance(messages := decoded(template), list):
        return json.dumps(filled(messages), ensure_ascii=False), True
    options = test["options"]
    return f"{options.get('prefix', '')}{render(template, test['vars'])}{options.get('suffix', '')}", False


def _program(folder: Path, script: str) -> GraderProgram:
    name = script.removeprefix(FILE).partition(":")[0]
    path = (folder / name).resolve()
    if not (path.is_file() and path.is_relative_to(folder)) or Path(name).is_absolute():
        raise InputError(f"The assertion {script} is no file below {folder}. Correct its path.")
    return python_program(path, folder) if path.suffix == ".py" else GraderProgram([], {name: path})


def _names(tests: Sequence[Test]) -> list[str]:
    """From the descriptions where they tell tests apart, and otherwise from the content."""
    stems = [
        re.sub(r"\W+", "-", str(test.get("description") or "").lower()).strip("-")[:60] for test in tests
    ]
    counts, seen, names = Counter(stems), Counter[str](), []
    for stem, test in zip(stems, tests, strict=True):
        if not stem or counts[stem] > 1:
            stem = f"{stem or 'test'}-{digest(json.dumps([test['vars'], test['assert']]))[:8]}"
        seen[stem] += 1
        names.append(stem if seen[stem] == 1 else f"{stem}-{seen[stem]}")
    return names
