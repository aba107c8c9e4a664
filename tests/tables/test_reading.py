import csv
import io
import json
import re
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.errors import InputError
from siftloop.tasks.rows import MAX_ROWS, MAX_TABLE_MB, read_rows

CLEAN = 'input,expected\n"Café, please",a\n"two\nlines",b\n'


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        'sep=;\nInput;EXPECTED\nCafé, please;a\n"two\nlines";b',
        'My tickets,\n,\n input , expected \n"Café, please", a \n,\n\n"two\nlines",b\n,\n',
        'expected\tinput\t\na\tCafé, please\t\nexpected\tinput\t\nb\t"two\nlines"\t\n',
        ',input,expected\n0,"Café, please",a\n1,"two\nlines",b\n',
        '{"Input": "Café, please", "expected": "a"}\n\n{"input": "two\\nlines", "expected": "b"}',
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(load, saved):
    assert load(saved).tasks == load(CLEAN).tasks


def test_a_json_array_and_values_that_are_not_text(load):
    [task] = load(json.dumps([{"id": 0, "input": {"q": 1}, "expected": False}], indent=2), "t.json").tasks
    assert (task.id, task.instruction, task.expected) == ("0", '{"q": 1}', "false")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "holds no tasks"),
        ("inputs,expected\na,b", "no column 'input'. Did you mean 'inputs'"),
        ("input,expected\na,b\nc, d,e", "line 3: the header has 2 columns and this row has 3"),
        ('input,expected\n"a\nb",c\n"d,e\nf,g', "line 4: the quotes do not match"),
        ("input,expected\na,1\nTotal,1", "line 3: this looks like a spreadsheet's total"),
        ("input,expected\na,", "line 2: 'expected' is empty"),
        ("input,expected,Expected\na,b,c", "more than one column"),
        ("id,input,expected\n1,a,b\n1,c,d", "line 3: the id '1' is on line 2 too"),
        ("id,input,expected\n1,a,b\n,c,d", "line 3: 'id' is empty"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ('{"input": "a", "expected": "b"}\n{"input": ', "line 2: this is not valid JSON"),
        ('{"input": "\\ud800", "expected": "b"}', "not valid JSON"),
        ('{"input": "a", "expected": "b", "expected": "c"}', "twice"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(load, content, words):
    with pytest.raises(InputError, match=re.escape(words)):
        load(content)


@pytest.mark.parametrize(
    ("expected", "keys", "words"),
    [
        ('"1,5"', {"grader": "number"}, "not a plain number"),
        ("(", {"grader": "regex"}, "not a regular expression"),
        ("{a}", {"grader": "json"}, "not valid JSON"),
        ("b", {"answer": "category"}, "$.category"),
        ("b", {"lower_is_better": True}, "tasks.lower_is_better"),
        ("b", {"setup": ["true"]}, "tasks.setup has no effect on table tasks"),
        ("b", {"columns": {"input": ["input", "expected"]}}, "among the inputs"),
    ],
)
def test_what_a_grader_cannot_use_is_refused_on_loading(load, expected, keys, words):
    with pytest.raises(InputError, match=re.escape(words)):
        load(f"input,expected\na,{expected}", **keys)


def test_a_point_that_may_mark_thousands_is_refused(load):
    with pytest.raises(InputError, match="may mark thousands"):
        load("input;expected\na;7\nb;12.000", grader="number")
    assert len(load("input;expected\na;7.5\nb;12.000\nc;1,234.5", grader="number").tasks) == 3


def test_several_columns_arrive_as_json(load):
    columns = {"id": "no", "input": ["subject", "body"], "expected": "queue"}
    [task] = load("No,Subject,Body,Queue\n007,Hi,,billing", columns=columns).tasks
    assert (task.id, task.expected) == ("007", "billing")
    assert json.loads(task.instruction) == {"subject": "Hi", "body": ""}


def test_limits(load, tmp_path):
    with (tmp_path / "big.csv").open("wb") as sparse:
        sparse.truncate(MAX_TABLE_MB * 2**20 + 1)
    with pytest.raises(InputError, match="limit of 200 MB"):
        read_rows(tmp_path / "big.csv", ["input"])
    with pytest.raises(InputError, match="limit of 200,000 rows"):
        load("input,expected\n" + "a,b\n" * (MAX_ROWS + 1))
    assert len(load(f"input,expected\n{'a' * 300_000},b").tasks[0].instruction) == 300_000


def test_an_exact_table_imports_nothing_heavy(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN, encoding="utf-8")
    script = """
import sys, pathlib
from siftloop.tasks.catalog import load_tasks
from siftloop.core.config import TasksConfig
load_tasks(TasksConfig(path="t.csv"), pathlib.Path())
print(*{"numpy", "aiohttp", "pathspec", "pyarrow", "siftloop.sandbox"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).strip() == b""


CELL = st.text("ab é,;\t|\"'\n\u2028", min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL, CELL), min_size=1), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, delimiter):
    path, text = tmp_path_factory.getbasetemp() / "written.csv", io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("input", "expected"), *rows])
    path.write_bytes(text.getvalue().encode())
    assert [
        (row.text("input"), row.text("expected")) for row in read_rows(path, ["input", "expected"])
    ] == rows


@given(st.sampled_from(["", "input,expected\n", '{"input":']), st.text('input,;"{}[]:1\n \\'))
def test_any_text_is_read_or_refused(tmp_path_factory, start, rest):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(start + rest)
    with suppress(InputError):
        assert all(row.line >= 1 and row.cells for row in read_rows(path, ["input"]))
