import os
import subprocess
import sys
from pathlib import Path

import pytest

import siftloop

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_every_public_name_is_there():
    assert all(getattr(siftloop, name) for name in siftloop.__all__)
    assert sorted(name for names in siftloop._HOMES.values() for name in names) == sorted(siftloop.__all__)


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
