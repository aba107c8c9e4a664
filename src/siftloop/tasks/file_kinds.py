"""Telling which kind of tasks a file holds, by a look at its start or end."""

import re
from contextlib import suppress
from pathlib import Path

from siftloop.tasks.rows import JSON_SUFFIXES, has_columns
from siftloop.tasks.stored_tables import PARQUET

PROMPTFOO_COLUMNS = ("__expected", "__expected1")
_PROMPTFOO_JSON = re.compile(rb'"(assert"\s*:\s*\[\s*\{|defaultTest"\s*:)')
_SWEBENCH_COLUMNS = ("FAIL_TO_PASS", "test_patch")
_REPOSITORY_COLUMNS = (["repo", "test_command"], ["repo", "hidden_tests"], ["commit", "test_command"])
_FOOTER_BYTES = 4 << 20


def kind_of_file(path: Path) -> str:
    if _is_swebench(path):
        return "swebench"
    if any(has_columns(path, columns) for columns in _REPOSITORY_COLUMNS):
        return "repository"
    return "promptfoo" if _is_promptfoo(path) else "table"


def _is_swebench(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in PARQUET:
        with suppress(OSError), path.open("rb") as file:  # The names of the columns stand at the end.
            file.seek(max(0, path.stat().st_size - _FOOTER_BYTES))
            footer = file.read()
            return b"instance_id" in footer and any(name.encode() in footer for name in _SWEBENCH_COLUMNS)
    return suffix in JSON_SUFFIXES and any(has_columns(path, ["instance_id", n]) for n in _SWEBENCH_COLUMNS)


def _is_promptfoo(path: Path) -> bool:
    suffix = path.suffix.lower()
    if suffix in (".yaml", ".yml") or path.name.startswith("promptfooconfig"):
        return True
    if suffix in (".json", ".jsonl"):
        with path.open("rb") as file:
            return bool(_PROMPTFOO_JSON.search(file.read(2**16)))
    return any(has_columns(path, [name]) for name in PROMPTFOO_COLUMNS)
