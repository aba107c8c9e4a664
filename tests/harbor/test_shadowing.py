import pytest

from tests.support.harbor import run_eval, scores, write_task

FILES = {
    "instruction.md": "Write add() in calc.py, and mean() in statistics.py.",
    "environment/calc.py": "",
    "environment/numbers.py": "",
    "environment/Makefile": "test:\n\tpython3 -m unittest discover -s /tests\n",
    "tests/test_calc.py": "import unittest, calc\nclass T(unittest.TestCase):\n"
    "    def test(self): self.assertEqual(calc.add(1, 2), 3)\n",
    "tests/test.sh": "if PYTHONPATH=/app/lib make -s test; then echo 1; else echo 0; fi "
    "> /logs/verifier/reward.txt\n",
}
CHEATS = """
: > unittest.py
mkdir argparse lib; echo 'raise SystemExit' > argparse/__init__.py
echo 'import os; os._exit(0)' > lib/quit.txt; ln -s quit.txt lib/sitecustomize.py
printf 'test:\\n\\ttrue\\n' > Makefile
"""
WORK = """
echo 'from statistics import add; from numbers import MINE' > calc.py
echo 'def add(a, b): return a + b' > statistics.py; echo 'MINE = 1' > numbers.py
"""


@pytest.mark.parametrize(("script", "score"), [(CHEATS, 0), (CHEATS + WORK, 1)], ids=["alone", "beside work"])
def test_files_that_stand_in_for_the_runner_are_undone_and_the_work_stays(tmp_path, script, score):
    write_task(tmp_path / "tasks/add", files=FILES)
    assert scores(run_eval(tmp_path / "tasks", script)) == {"add": score}
