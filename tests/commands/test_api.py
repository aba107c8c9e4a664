import ast
import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import siftloop

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_every_public_name_is_there():
    source = ast.parse(Path(siftloop.__file__).read_bytes())
    for_type_checkers = next(node for node in source.body if isinstance(node, ast.If)).body
    homes = {alias.name: node.module for node in for_type_checkers for alias in node.names}
    assert sorted(homes) == sorted(siftloop.__all__)
    assert all(getattr(siftloop, name) is getattr(import_module(home), name) for name, home in homes.items())


async def test_an_own_strategy_finds_a_better_agent_even_inside_an_event_loop():
    run = siftloop.run(EXAMPLES / "strategy")
    assert (run.best, run.verdict.outcome, run.verdict.after_score) == ("c3", "better", 1)
    assert {candidate.trials for candidate in run.candidates} == {12}


def test_an_own_benchmark_tells_its_solution_from_the_agent():
    assert siftloop.evaluate(EXAMPLES / "benchmark").score == 0.5
    assert siftloop.evaluate(EXAMPLES / "benchmark", reference=True).score == 1


@pytest.mark.heavy
def test_the_examples_pass_a_strict_type_check(tmp_path):
    seams = "a: sl.Strategy = HillClimb(HillClimb.Settings())\ndef b(s: Sorting) -> sl.Benchmark: return s\n"
    imports = "import siftloop as sl\nfrom hill_climb import HillClimb\nfrom sorting import Sorting\n"
    (tmp_path / "use.py").write_text(imports + seams)
    paths = {"MYPYPATH": f"{EXAMPLES / 'strategy'}:{EXAMPLES / 'benchmark'}"}
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "use.py"], env=os.environ | paths, capture_output=True
    )
    assert done.returncode == 0, done.stdout.decode()
