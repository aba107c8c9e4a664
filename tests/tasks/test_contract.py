from pathlib import Path

import pytest

import siftloop
from siftloop.testing import BenchmarkContract
from tests.support.exercises import write_exercise
from tests.support.harbor import write_task
from tests.support.pages import ROOT
from tests.support.project import write

UNITTEST = """import unittest
from double import double
class Tests(unittest.TestCase):
    def test_two(self):
        self.assertEqual(double(2), 4)
"""


def table(folder):
    write(folder, {"tasks.csv": "input,expected\n1+1,2\n2+2,4\n"})
    return {"path": folder / "tasks.csv"}


def harbor(folder):
    write_task(folder / "sum")
    return {"path": folder}


def polyglot(folder):
    stubs, examples = (
        {"double.py": "def double(n): pass"},
        {".meta/example.py": "def double(n): return 2 * n"},
    )
    write_exercise(
        folder, "python/double", stubs=stubs, tests={"double_test.py": UNITTEST}, examples=examples
    )
    return {"path": folder}


def sia(folder):
    return {"path": Path(siftloop.__file__).with_name("sia") / "tasks/mini_classify"}


def example(folder):
    return {"path": ROOT / "examples/benchmark/lists.txt", "benchmark": "sorting:Sorting"}


class TestBuiltIn(BenchmarkContract):
    """Repository and SWE-bench tasks pass it beside their own tests."""

    @pytest.fixture(params=[table, harbor, polyglot, sia, example])
    def settings(self, request, tmp_path, monkeypatch):
        monkeypatch.syspath_prepend(ROOT / "examples/benchmark")
        return request.param(tmp_path / "set")


WITH_SETTINGS = """
import siftloop
from sorting import Sorting

class First(Sorting):
    class Settings(siftloop.Section):
        count: int = 1

    def __init__(self, config, settings):
        self.count = settings.count

    def load(self, path):
        return super().load(path)[: self.count]
"""


def test_a_users_benchmark_has_settings_of_its_own(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/benchmark")
    write(tmp_path, {"first.py": WITH_SETTINGS})
    monkeypatch.chdir(tmp_path)
    config = {"tasks": {"path": str(ROOT / "examples/benchmark/lists.txt"), "benchmark": "first:First"}}
    assert len(siftloop.evaluate(config, reference=True, overrides=["tasks.custom.count=2"]).tasks) == 2
    with pytest.raises(siftloop.InputError, match=r"tasks\.custom\.count must be a whole number"):
        siftloop.evaluate(config, reference=True, overrides=["tasks.custom.count=many"])
