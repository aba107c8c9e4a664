import json
import subprocess
import sys
from pathlib import Path

import pytest

from siftloop.core.config import TasksConfig
from siftloop.core.errors import InputError
from siftloop.tasks.catalog import kind_at, load_tasks
from siftloop.tasks.swebench.records import read_tasks
from tests.support.project import cli, make_project
from tests.support.swebench import RECORD


def read(tmp_path, **changes):
    (path := tmp_path / "records.jsonl").write_text(json.dumps(RECORD | changes))
    return read_tasks(path)[0]


@pytest.mark.parametrize("spell", [list, json.dumps])
def test_a_classic_record_gets_its_official_image_and_keeps_no_hint(tmp_path, spell):
    task = read(tmp_path, instance_id="Us__calc-1", FAIL_TO_PASS=spell(["test_add"]))
    assert task.data["image"] == "swebench/sweb.eval.x86_64.us_1776_calc-1:latest"
    assert (task.data["FAIL_TO_PASS"], task.data["log_parser"]) == (["test_add"], "parse_log_flask")
    assert task.instruction == RECORD["problem_statement"]
    assert RECORD["hints_text"] not in repr(task)


@pytest.mark.parametrize(
    ("repo", "version", "command"),
    [
        ("django/django", "4.1", "--settings=test_sqlite --parallel 1 test_calc\n"),
        ("django/django", "1.9", "./tests/runtests.py --verbosity 2 test_calc\n"),
        ("sphinx-doc/sphinx", "3.1", "tox --current-env -epy39 -v -- tests/test_calc.py\n"),
    ],
)
def test_the_command_follows_the_repository_and_its_version(tmp_path, repo, version, command):
    assert command in read(tmp_path, repo=repo, version=version).data["eval_script"]


def test_current_fields_win_and_an_unknown_repository_needs_them(tmp_path):
    current = {"image": "a/b", "eval_script": "make", "log_parser": "parse_log_tap", "eval_type": "fail_only"}
    assert read(tmp_path, repo="us/calc", **current).data.items() >= (current | {"refusal": ""}).items()
    assert "us/calc" in read(tmp_path, repo="us/calc").data["refusal"]


@pytest.mark.parametrize(
    "changes", [{"FAIL_TO_PASS": "test_add"}, {"base_commit": "HEAD; ls"}, {"problem_statement": ""}]
)
def test_a_bad_field_is_named(tmp_path, changes):
    with pytest.raises(InputError, match=f"line 1: '{next(iter(changes))}'"):
        read(tmp_path, **changes)


def test_records_are_told_from_tables(tmp_path):
    (array := tmp_path / "a.json").write_text(json.dumps([RECORD], indent=2), encoding="utf-8-sig")
    (table := tmp_path / "t.jsonl").write_text('{"instance_id": "a", "input": "1+1", "expected": "2"}')
    assert kind_at(array) == "swebench"
    assert load_tasks(TasksConfig(path=table), tmp_path).kind == "table"


def test_a_missing_extra_is_named_with_the_projects_path(tmp_path):
    config = make_project(tmp_path, files={"r.jsonl": json.dumps(RECORD)}, tasks={"path": "r.jsonl"})
    without = (
        "import sys, runpy; sys.modules['swebench'] = None; runpy.run_module('siftloop', run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", without, "eval", config], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{Path(__file__).resolve().parents[2]}[swebench]" in done.stderr


def test_predictions_are_refused_for_other_tasks(tmp_path):
    done = cli("eval", make_project(tmp_path), "--predictions", tmp_path / "p.jsonl")
    assert (done.returncode, "SWE-bench" in done.stderr) == (2, True)
