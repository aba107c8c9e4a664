"""Reading instance records from JSON, JSON Lines or Parquet."""

import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from siftloop.core.tasks import Task
from siftloop.tasks.rows import MAX_ROWS, Row, column_key, decoded, read_rows
from siftloop.tasks.stored_tables import PARQUET, parquet_records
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
    rows = _parquet_rows(path) if path.suffix.lower() in PARQUET else read_rows(path, _REQUIRED)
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
    assets = decoded(row.get("image_assets"))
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


def _test_ids(row: Row, column: str) -> list[str]:
    ids = decoded(row.get(column))  # Published files hold a list as it is, or as JSON text.
    if not (isinstance(ids, list) and all(isinstance(each, str) for each in ids)):
        raise row.error(f'{column!r} is not a list of test ids. Write it as ["test_a", "test_b"].')
    return ids


def _parquet_rows(path: Path) -> Iterator[Row]:
    wanted = {*_REQUIRED, *Instance.__struct_fields__, "test_patch", "image_assets"}
    for number, record in enumerate(parquet_records(path, MAX_PARQUET_MB, MAX_ROWS, wanted), 1):
        yield Row(path, number, {column_key(name): value for name, value in record.items()})
