"""Reading instance records from JSON, JSON Lines or Parquet."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from siftloop.core.errors import InputError
from siftloop.core.tasks import Task
from siftloop.tasks.rows import MAX_ROWS, Row, column_key, read_rows
from siftloop.tasks.swebench import classic

MAX_PARQUET_MB = 2000
_REQUIRED = ("instance_id", "problem_statement", "repo", "base_commit", "FAIL_TO_PASS", "PASS_TO_PASS")


class Instance(msgspec.Struct, frozen=True, kw_only=True):
    """A task's `data`, under the official names. The hints are never read."""

    instance_id: str
    repo: str
    version: str
    base_commit: str
    image: str
    patch: str
    eval_script: str
    log_parser: str
    eval_type: str
    FAIL_TO_PASS: list[str]
    PASS_TO_PASS: list[str]
    refusal: str = ""


def read_tasks(path: Path) -> list[Task]:
    rows = _parquet_rows(path) if path.suffix.lower() == ".parquet" else read_rows(path, _REQUIRED)
    return [
        Task(
            id=(record := _record(row)).instance_id,
            instruction=row.need("problem_statement"),
            data=msgspec.to_builtins(record),
            needs_image=True,
        )
        for row in rows
    ]


def official_image(instance_id: str) -> str:
    return f"swebench/sweb.eval.x86_64.{instance_id.lower().replace('__', '_1776_')}:latest"


def _record(row: Row) -> Instance:
    name, repo, commit = (row.need(key).strip() for key in ("instance_id", "repo", "base_commit"))
    if not re.fullmatch("[0-9a-f]{7,64}", commit):
        raise row.error("'base_commit' is no commit id. Write it in hexadecimal.")
    version, script, refusal = row.text("version"), row.text("eval_script"), ""
    parser = row.text("log_parser") or classic.log_parser(repo)
    if not (parser and (script or classic.log_parser(repo))):
        refusal = f"The test command of {repo} is not known. Add eval_script and log_parser to the record."
    elif not script:
        row.need("version")
        script = classic.eval_script(repo, version, commit, row.need("test_patch"))
    assets = _value(row, "image_assets")
    if isinstance(assets, dict) and (assets.get("patch") or assets.get("test_patch")):
        refusal = "Its tests need files from the web (image_assets), which siftloop does not fetch."
    if not (to_fix := _test_ids(row, "FAIL_TO_PASS")):
        refusal = "Its FAIL_TO_PASS is empty, so nothing tells a fix from none."
    return Instance(
        instance_id=name,
        repo=repo,
        version=version,
        base_commit=commit,
        image=row.text("image").strip() or official_image(name),
        patch=row.text("patch"),
        eval_script=script,
        log_parser=parser,
        eval_type=row.text("eval_type") or "pass_and_fail",
        FAIL_TO_PASS=to_fix,
        PASS_TO_PASS=_test_ids(row, "PASS_TO_PASS"),
        refusal=refusal,
    )


def _value(row: Row, column: str) -> Any:
    """Published files hold a list as it is, or as JSON text."""
    if isinstance(value := row.get(column), str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _test_ids(row: Row, column: str) -> list[str]:
    ids = _value(row, column)
    if not (isinstance(ids, list) and all(isinstance(each, str) for each in ids)):
        raise row.error(f'{column!r} is not a list of test ids. Write it as ["test_a", "test_b"].')
    return ids


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(path) as file:
            facts = file.metadata
            size = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
            if facts.num_rows > MAX_ROWS or size > MAX_PARQUET_MB << 20:
                raise InputError(
                    f"{path} is past the limit of {MAX_ROWS:,} rows or {MAX_PARQUET_MB} MB. Use a part of it."
                )
            wanted = {*_REQUIRED, *Instance.__struct_fields__, "test_patch", "image_assets"}
            batches = file.iter_batches(256, columns=[n for n in file.schema_arrow.names if n in wanted])
            for number, record in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
                yield Row(path, number, {column_key(name): value for name, value in record.items()})
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Download it again.") from None
