"""Tables as other tools store them."""

import datetime
import json

import pytest

from siftloop.core.errors import InputError
from tests.support.tables import evaluate_table, scores

PAIRS = [("a", "1"), ("b", "2"), ("c", "3")]
RECORDS = [{"input": given, "expected": expected} for given, expected in PAIRS]
LAYOUTS = {
    "columns": {name: {str(n): row[name] for n, row in enumerate(RECORDS)} for name in RECORDS[0]},
    "index": {str(n): row for n, row in enumerate(RECORDS)},
    "split": {"columns": ["input", "expected"], "index": [0, 1, 2], "data": PAIRS},
    "table": {"schema": {"fields": []}, "data": RECORDS},
    "lists": {name: [row[name] for row in RECORDS] for name in RECORDS[0]},
    "wrapped": {"name": "set", "examples": RECORDS},
}


def pairs(loaded):
    return [(task.instruction, task.expected) for task in loaded.tasks]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_table_that_is_one_json_object(load, layout):
    assert pairs(load(json.dumps(LAYOUTS[layout]), "t.json")) == PAIRS


def test_a_conversation_may_end_with_its_expected_answer(load):
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2+2?"}]
    row = {"messages": [*asked, {"role": "assistant", "content": [{"type": "text", "text": "4"}]}]}
    [task] = load(json.dumps(row), "t.jsonl", columns={"input": "messages"}).tasks
    assert (json.loads(task.instruction), task.expected, task.input_is_json) == (asked, "4", True)
    with pytest.raises(InputError, match="no column 'expected'"):
        load(json.dumps({"messages": asked}), "t.jsonl", columns={"input": "messages"})


def test_a_path_leads_into_nested_fields_and_into_a_cell(load):
    columns = {"input": "turns[-1].Text", "expected": "gold.label", "slice": "a.b"}
    row = {"turns": [{"text": "x"}, {"text": "y"}], "gold": {"label": "z"}, "a.b": "flat"}
    [nested] = load(json.dumps(row), "t.jsonl", columns=columns).tasks
    [flat] = load("turns;gold;a.b\n[{'text': 'y'}];{\"label\": \"z\"};flat", columns=columns).tasks
    assert nested == flat and (flat.instruction, flat.expected, flat.slice) == ("y", "z", "flat")


def test_a_workbook_as_people_keep_it(load, tmp_path):
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["About this file"])
    sheet = book.create_sheet("Cases")
    rows = [
        ["Our cases"],
        [],
        [None, "Input", "Expected"],
        [None, 'two\n"lines"', 12],
        [None, True, 0.1 + 0.2],
    ]
    for row in [*rows, [], [None, "007", datetime.date(2024, 5, 1)]]:
        sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert pairs(load(path.read_bytes(), "t.xlsx")) == [
        ('two\n"lines"', "12"),
        ("TRUE", "0.3"),
        ("007", "2024-05-01"),
    ]
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="2 sheets"):
        load(path.read_bytes(), "t.xlsx")


def test_parquet_with_nested_fields(load, tmp_path):
    import pyarrow.parquet

    rows = [
        {
            "q": "Where?",
            "answers": {"text": ["Here", "here"]},
            "at": datetime.date(2024, 5, 1),
            "x": float("nan"),
        }
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path := tmp_path / "a.parquet")
    [task] = load(
        path.read_bytes(), "t.parquet", columns={"input": ["q", "at", "x"], "expected": "answers.text"}
    ).tasks
    assert json.loads(task.instruction) == {"q": "Where?", "at": "2024-05-01", "x": None}
    assert task.data["accepted"] == ["Here", "here"]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_damaged_file_is_refused(load, name):
    with pytest.raises(InputError, match="cannot be read as"):
        load(b"PK\3\4 half a file", name)


@pytest.mark.parametrize("columns", [{}, {"files": "input"}])
def test_the_agent_finds_its_rows_file_and_no_other(tmp_path, columns):
    rows = [{"input": f"scans/{n}.txt", "expected": f"page {n}"} for n in range(2)]
    files = {row["input"]: row["expected"] for row in rows}
    assert scores(evaluate_table(tmp_path, rows, "cat scans/*", files, columns=columns)) == [1, 1]


@pytest.mark.parametrize(
    "name", ["../outside.png", "/etc/passwd", "absent.png", "link.png", "tasks.csv", ".env"]
)
def test_a_row_names_only_files_below_the_table(load, tmp_path, name):
    (tmp_path / "link.png").symlink_to(__file__)
    (tmp_path / ".env").write_text("")
    with pytest.raises(InputError, match="line 2"):
        load(f"input,expected,image\nq,a,{name}", columns={"files": "image"})
