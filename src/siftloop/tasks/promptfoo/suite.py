"""Reading a promptfoo configuration, or a file of its tests, into plain tests."""

import csv
import itertools
import json
import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from siftloop.core.errors import InputError
from siftloop.core.extras import install_command
from siftloop.core.text_file import read_text
from siftloop.tasks.file_kinds import PROMPTFOO_COLUMNS
from siftloop.tasks.promptfoo.names import SCRIPTS, TYPES
from siftloop.tasks.promptfoo.prompt_agent import fill
from siftloop.tasks.rows import MAX_ROWS, MAX_TABLE_MB, Row, has_columns, read_rows

Test = dict[str, Any]
FILE = "file://"
YAML = (".yaml", ".yml")
_MOST_YAML_MB, _MOST_VALUES = 20, 5_000_000
_CELL = re.compile(r"(?s)((?:not-)?([a-z][a-z0-9-]*))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?")
_OLD_NAMES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_SCRIPT = re.compile(r"file://.*\.(py|[cm]?js|ts)(:[\w.]+)?")
_NOT_TEXT = re.compile(r"\.(py|[cm]?js|ts|pdf|png|jpe?g|gif|webp|mp[34]|wav)(:\w+)?$|\*")


class _Loader(yaml.SafeLoader):
    """As YAML 1.2, which promptfoo reads: yes, no, 12:30 and 2024-05-01 are text."""

    yaml_implicit_resolvers = {
        first: [pair for pair in pairs if pair[0].endswith((":null", ":merge"))]
        for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


_Loader.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("(?i:true|false)$"), list("tTfF"))
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:int", re.compile(r"[-+]?(0|[1-9]\d*)$"), list("-+0123456789")
)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d*\.\d+|\d+\.|\d+(?=[eE]))([eE][-+]?\d+)?$"),
    list("-+.0123456789"),
)


class Suite:
    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, path.parent
        self.sources = [path]
        """The files that hold its tests, or what one of them expects."""
        self.checked_variables: set[str] = set()
        """Those that an assertion reads, and that so may be the answer. `tests` finds them."""
        self._script = cache(lambda script: read_text(script, _MOST_YAML_MB) if script.is_file() else "")
        document: Any = None if path.suffix.lower() not in (*YAML, ".json") else _document(path)
        is_config = isinstance(document, dict) and not {"vars", "assert"} & document.keys()
        self.config: dict[str, Any] = document if is_config else {"tests": path.name}

    def tests(self) -> list[Test]:
        """With the default test merged in, one for each combination of variables, and values filled in."""
        for key in ("scenarios", "redteam", "extensions", "nunjucksFilters"):
            if self.config.get(key):
                raise InputError(f"{self.path}: promptfoo's `{key}` is not supported. Write the tests out.")
        try:
            [default] = list(self._read(self.config.get("defaultTest") or {}, self.folder))
            written = self._read(self.config.get("tests") or [], self.folder)
            each = (test for own in written for test in self._expanded(default, own))
            tests = list(itertools.islice(each, MAX_ROWS + 1))
        except (TypeError, ValueError, AttributeError, LookupError, RecursionError) as error:
            raise InputError(
                f"{self.path} is not laid out as promptfoo's tests are ({error}). Each is a table with "
                "`vars` and a list `assert`."
            ) from None
        if len(tests) > MAX_ROWS:
            raise InputError(f"{self.path} has more than the limit of {MAX_ROWS:,} tests. Use a sample.")
        return tests

    def prompts(self) -> list[str]:
        """Each is a template, or `file://` and a path."""
        listed = self.config.get("prompts") or []
        listed = list(listed) if isinstance(listed, dict) else _as_list(listed)
        texts = [
            str(each.get("raw") or each.get("id") or "" if isinstance(each, dict) else each)
            for each in listed
        ]
        is_path = re.compile(r"[\w./-]+\.(txt|md|j2|json|ya?ml|py|[cm]?js)(:\w+)?").fullmatch
        return [FILE + text if is_path(text) else text for text in texts]

    def template(self, prompt: str) -> str:
        if not prompt.startswith(FILE):
            return prompt
        if _NOT_TEXT.search(prompt):
            raise InputError(
                f"{self.path}: the prompt {prompt} is not a template's file. Give the agent the tests' "
                "variables instead, with tasks.columns.input."
            )
        path = self.folder / prompt.removeprefix(FILE)
        text = json.dumps(_document(path)) if path.suffix in YAML else read_text(path, _MOST_YAML_MB)
        return re.split(r"(?m)^---$", text)[0].strip() if path.suffix == ".txt" else text.strip()

    def _read(self, entry: Any, folder: Path) -> Iterator[Test]:
        if isinstance(entry, list):
            for each in entry:
                yield from self._read(each, folder)
        elif isinstance(entry, str):
            name = entry.removeprefix(FILE)
            if "://" in name or _SCRIPT.fullmatch(FILE + name):
                raise InputError(f"{self.path}: tests cannot come from {entry}. Save them as YAML or CSV.")
            pattern = folder / name
            matches = sorted(Path(pattern.anchor).glob(str(pattern)[1:])) if "*" in name else [pattern]
            for path in matches or [pattern]:
                self.sources.append(path.resolve())
                yield from self._read(_tests_in(path), path.parent)
        elif "path" in entry:
            yield from self._read(entry["path"], folder)
        else:
            test = dict(entry)
            if isinstance(test.get("vars"), str):
                self.sources.append(path := (folder / test["vars"].removeprefix(FILE)).resolve())
                test["vars"] = _document(path)
            yield test

    def _expanded(self, default: Test, own: Test) -> Iterator[Test]:
        test = default | own
        for key in ("vars", "options", "metadata"):
            test[key] = (default.get(key) or {}) | (own.get(key) or {})
        shared = [] if test["options"].get("disableDefaultAsserts") else default.get("assert") or []
        checks = [*shared, *(own.get("assert") or [])]
        self._note_answers(test | {"assert": checks}, own)
        expands = not test["options"].get("disableVarExpansion")
        choices = [
            value if expands and isinstance(value, list) and value and isinstance(value[0], str) else [value]
            for value in test["vars"].values()
        ]
        for values in itertools.product(*choices):
            variables = {
                str(name): self._loaded(value) for name, value in zip(test["vars"], values, strict=True)
            }
            yield test | {"vars": variables, "assert": [self._filled(each, variables) for each in checks]}

    def _note_answers(self, test: Test, own: Test) -> None:
        """A file that the default test names tells nothing of one test's answer, and nor does a schema."""
        read = {name for check in leaves(test) for name in self._names_read(check)} & test["vars"].keys()
        self.checked_variables |= read
        values = [value for name, value in (own.get("vars") or {}).items() if name in read]
        values += (check.get("value") for check in leaves(own) if not kind_of(check).endswith("-json"))
        for value in (each for listed in values for each in _as_list(listed)):
            if isinstance(value, str) and value.startswith(FILE) and not _SCRIPT.fullmatch(value):
                self.sources.append((self.folder / value.removeprefix(FILE)).resolve())

    def _names_read(self, check: Test) -> set[str]:
        """The names in its templates, and all words of a script that looks at `vars`."""
        text = str(check.get("value"))
        if _SCRIPT.fullmatch(text):
            text = self._script(self.folder / text.removeprefix(FILE).partition(":")[0])
        is_script = kind_of(check) in SCRIPTS and "vars" in text
        return set(re.findall(r"\w+", text)) if is_script else names_in(text)

    def _filled(self, check: Test, variables: dict[str, Any]) -> Test:
        def fill(value: Any) -> Any:
            if not isinstance(value, str) or _SCRIPT.fullmatch(value):
                return value
            return self._loaded(value) if value.startswith(FILE) else render(value, variables)

        filled = check | {"type": str(check["type"])}
        if "assert" in check:
            filled["assert"] = [self._filled(each, variables) for each in check["assert"]]
        for key in {"value", "metric"} & check.keys():
            filled[key] = list(map(fill, check[key])) if isinstance(check[key], list) else fill(check[key])
        return filled

    def _loaded(self, value: Any) -> Any:
        if not (isinstance(value, str) and value.startswith(FILE)):
            return value
        if _NOT_TEXT.search(value):
            raise InputError(f"{self.path}: a value from {value} is not supported. Write it out, as text.")
        path = self.folder / value.removeprefix(FILE)
        return _document(path) if path.suffix in (*YAML, ".json") else read_text(path, _MOST_YAML_MB).strip()


def kind_of(check: Test) -> str:
    return str(check["type"]).removeprefix("not-")


def leaves(test: Test) -> Iterator[Test]:
    for check in test.get("assert") or []:
        yield from leaves(check) if check["type"] == "assert-set" and "assert" in check else [check]


def names_in(template: str) -> set[str]:
    """The words inside its tags."""
    return set(re.findall(r"\w+", " ".join(re.findall(r"(?s)\{[{%].*?[}%]\}", template))))


def render(template: str, variables: dict[str, Any]) -> str:
    quoted = f"The template {template[:80]!r}"
    try:
        if re.search(r"\{\{\s*env\.", template) and "env" not in variables:
            raise ValueError("it reads a variable of this machine")
        return str(fill(template, variables))
    except ImportError:
        raise InputError(
            f"{quoted} takes the `promptfoo` extra. Run: {install_command('promptfoo')}"
        ) from None
    except Exception as error:  # A template is a small program, and fails in any way.
        raise InputError(f"{quoted} cannot be filled in: {error}. Simplify it.") from None


def comma_list(text: str) -> list[str]:
    cells = next(csv.reader([text.replace("\n", " ")], skipinitialspace=True, escapechar="\\"), [])
    return [cell.strip() for cell in cells if cell.strip()]


def parse_yaml(text: str) -> Any:
    return yaml.load(text, _Loader)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _document(path: Path) -> Any:
    """With each `$ref` into it replaced. Aliases can make a small file endless, so values are counted."""
    count = itertools.count()

    def plain(value: Any) -> Any:
        if next(count) > _MOST_VALUES:
            raise ValueError("it is too large once its references are written out")
        if isinstance(value, dict) and isinstance(value.get("$ref"), str) and value["$ref"].startswith("#/"):
            target = whole
            for step in value["$ref"][2:].split("/"):
                target = target[int(step)] if isinstance(target, list) else target.get(step, {})
            # A JSON schema's own references start at the schema, and stay.
            if target and not value["$ref"].startswith(("#/$defs", "#/definitions")):
                return plain(target)
        if isinstance(value, dict):
            return {str(key): plain(each) for key, each in value.items()}
        if isinstance(value, list):
            return [plain(each) for each in value]
        return value if isinstance(value, str | int | float | None) else str(value)

    text = read_text(path, _MOST_YAML_MB)
    try:
        whole = json.loads(text) if path.suffix.lower() == ".json" else parse_yaml(text)
        return plain(whole)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} cannot be read: {' '.join(str(error).split())}. Correct it.") from None


def _tests_in(path: Path) -> Any:
    if path.suffix.lower() in (*YAML, ".json"):
        return _document(path) or []
    if path.suffix.lower() == ".jsonl":
        return [json.loads(line) for line in read_text(path, MAX_TABLE_MB).split("\n") if line.strip()]
    required = [name for name in PROMPTFOO_COLUMNS if has_columns(path, [name])]
    return list(map(_from_row, read_rows(path, required[:1])))


def _from_row(row: Row) -> Test:
    test: Test = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    thresholds = {}
    for name in filter(None, row.header):
        cell, name = row.text(name), name.lower() if name.startswith("__") else name
        if not name.startswith("__"):
            test["vars"][name] = cell
        elif not cell:
            continue
        elif name.startswith("__expected"):
            test["assert"].append(_from_cell(cell) | ({"metric": m} if (m := row.text("__metric")) else {}))
        elif name in ("__prefix", "__suffix"):
            test["options"][name[2:]] = cell
        elif name.startswith("__metadata:"):
            test["metadata"][name.partition(":")[2].removesuffix("[]")] = cell
        elif setting := re.fullmatch(r"__config:__expected(\d*):threshold", name):
            thresholds[int(setting[1] or 1) - 1] = _number(row, cell)
        elif name in ("__description", "__provideroutput", "__threshold"):
            test[name[2:].replace("output", "Output")] = _number(row, cell) if name == "__threshold" else cell
    for index, check in enumerate(test["assert"]):
        check |= {"threshold": thresholds[index]} if index in thresholds else {}
    return test


def _number(row: Row, cell: str) -> float:
    is_plain = re.fullmatch(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?", cell)
    if not (is_plain and math.isfinite(number := float(cell.replace(",", ".")))):
        raise row.error(f"the threshold {cell[:40]!r} is not a number. Write one like 0.5.")
    return number


def _from_cell(cell: str) -> Test:
    """`TYPE(THRESHOLD):VALUE`. Any other text is what the answer must equal."""
    if script := _SCRIPT.fullmatch(cell):
        return {"type": "python" if script[1] == "py" else "javascript", "value": cell}
    found = _CELL.fullmatch(cell)
    if not found or not (found[2] in TYPES or (found[2] in _OLD_NAMES and found[4])):
        return {"type": "equals", "value": cell}
    check: Test = {"type": _OLD_NAMES.get(found[1], found[1]), "value": (found[4] or "").strip() or None}
    if found[3] or found[2] in ("cost", "latency", "levenshtein"):
        check["threshold"] = float(found[3] or 0.75)
    return check
