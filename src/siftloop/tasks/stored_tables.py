"""Tables that are not text: Parquet files and spreadsheets. Their readers are extras."""

import csv
import datetime
import io
import math
import re
import zipfile
from collections.abc import Container, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from siftloop.core.errors import InputError
from siftloop.core.extras import install_command

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PARQUET = (".parquet", ".pq")
_UNPACKED_PER_MB = 5 * 2**20


def parquet_records(
    path: Path, most_mb: int, most_rows: int, only: Container[str] | None = None
) -> Iterator[dict[str, Any]]:
    _require(path, "pyarrow", "parquet", most_mb)
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            facts = file.metadata
            size = sum(facts.row_group(n).total_byte_size for n in range(facts.num_row_groups))
            if facts.num_rows > most_rows or size > most_mb * _UNPACKED_PER_MB:
                raise InputError(
                    f"{path} is past the limit of {most_rows:,} rows or {most_mb} MB. Use a sample."
                )
            columns = None if only is None else [name for name in file.schema_arrow.names if name in only]
            for batch in file.iter_batches(4096, columns=columns):
                yield from map(_as_json, batch.to_pylist())
    except (pyarrow.ArrowException, OSError, OverflowError) as error:
        raise InputError(f"{path} cannot be read as Parquet ({error}). Fetch or write it again.") from None


def sheets_as_csv(path: Path, most_mb: int) -> Iterator[str]:
    """Each visible sheet, with the values that its formulas last had."""
    _require(path, "python_calamine", "excel", most_mb)
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as packed:
                if sum(each.file_size for each in packed.infolist()) > most_mb * _UNPACKED_PER_MB:
                    raise InputError(f"{path} unpacks to more than the limit. Use a part of it.")
        with CalamineWorkbook.from_path(path) as book:
            for sheet in book.sheets_metadata:
                if sheet.visible == SheetVisibleEnum.Visible:
                    rows = book.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                        skip_empty_area=False
                    )
                    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL, lineterminator="\n")
                    writer.writerows(map(_as_shown, row) for row in rows)
                    yield text.getvalue()
    except (CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(
            f"{path} cannot be read as a spreadsheet ({error}). Save it again, with no password."
        ) from None


def _require(path: Path, module: str, extra: str, most_mb: int) -> None:
    if not find_spec(module):
        raise InputError(f"Reading {path} takes the `{extra}` extra. Run: {install_command(extra)}")
    if path.stat().st_size > most_mb * 2**20:
        raise InputError(f"{path} is larger than the limit of {most_mb} MB. Use a part of it.")


def _as_shown(cell: object) -> str:
    """A spreadsheet holds every number as a float, and shows 15 digits of it."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else f"{cell:.15g}"
    return re.sub(r"\r\n?", "\n", str(cell))


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return None if b"\0" in value else value.decode(errors="replace")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return value if isinstance(value, str | int | None) else str(value)
