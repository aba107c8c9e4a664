from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.errors import InputError
from siftloop.simulation.matrix import Matrix, Pool, load_matrix
from siftloop.simulation.search import simulate_matrix
from siftloop.strategies.uniform import Uniform
from tests.support.searches import strategy_named

RACE = partial(strategy_named, "race")


def ladder(agents, tasks, runs=1):
    passes = np.random.default_rng(0).binomial(runs, np.linspace(0.1, 0.9, agents)[:, None], (agents, tasks))
    return Matrix(passes, np.full_like(passes, runs))


def test_names_with_commas_empty_cells_and_a_spreadsheets_habits(tmp_path):
    file = tmp_path / "outcomes.csv"
    file.write_bytes(b'\xef\xbb\xbfagent,a,b,c\r\n"one, two",1, 0,\r\n,,,\r\nthree,1.0,1,1\r\n')
    matrix = load_matrix(file)
    assert matrix.runs.tolist() == [[1, 1, 0], [1, 1, 1]]
    assert matrix.pass_rates().tolist() == [0.5, 1]
    assert matrix.top(1).passes.tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("separator", [";", "\t", ", "])
def test_other_separators_and_one_that_ends_each_line(tmp_path, separator):
    (tmp_path / "m.csv").write_text('agent|a|b|\n"x, y"|1|0|\nz|1|1|\n'.replace("|", separator))
    assert load_matrix(tmp_path / "m.csv").passes.tolist() == [[1, 0], [1, 1]]


def test_a_successes_file_takes_its_runs_from_the_file_beside_it(tmp_path):
    file = tmp_path / "x_successes.csv"
    file.write_text("agent,a,b\none,4,0\ntwo,1,2\n")
    with pytest.raises(InputError, match=r"x_trials\.csv"):
        load_matrix(file)
    (tmp_path / "x_trials.csv").write_text("agent,a,b\ntwo,5,5\none,5,2\n")
    with pytest.raises(InputError, match="one order"):
        load_matrix(file)
    (tmp_path / "x_trials.csv").write_text("agent,a,b\none,5,5\ntwo,5,2\n")
    assert load_matrix(file).pass_rates().tolist() == [0.4, 0.6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "header"),
        ("agent,a,b\nx,1\ny,0,1", "'x' has 2 cells"),
        ("agent,a,b\nx,1,0.5\ny,0,1", "'0.5'"),
        ("agent,a,b\nx,1,3\ny,0,1", "more passes than runs"),
    ],
)
def test_a_bad_matrix_is_explained(tmp_path, text, message):
    (tmp_path / "m.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load_matrix(tmp_path / "m.csv")


@given(st.integers(2, 5), st.integers(2, 6), st.integers(1, 3), st.integers(0, 9))
def test_with_money_to_spare_each_recorded_run_is_bought_exactly_once(agents, tasks, runs, seed):
    passes = np.arange(agents)[:, None].repeat(tasks, axis=1) % (runs + 1)
    matrix = Matrix(passes, np.full_like(passes, runs))
    state, sold = simulate_matrix(matrix, Uniform, 1000, seed, workers=3).state, (tasks + 1) // 2
    assert state.spent_usd == agents * sold * runs
    assert sorted(each.total_score for each in state.search.candidates[1:]) == sorted(sold * passes[:, 0])


def test_uniform_gives_sixteen_agents_the_same_tasks():
    start, *pool = simulate_matrix(ladder(30, 100), Uniform, 160, 0).state.search.candidates
    assert not start.trials and len(pool) == 16
    assert all(each.runs == {f"t{n}": 1 for n in range(10)} for each in pool)


def test_regret_is_measured_on_the_half_that_is_not_for_sale():
    pool = Pool(Matrix(np.eye(2, dtype=int), np.ones((2, 2), dtype=int)), 0)
    assert sorted(pool.regret.values()) == [0, 1]
    assert (
        simulate_matrix(Matrix(np.eye(2, dtype=int), np.ones((2, 2), dtype=int)), Uniform, 9, 0).regret == 1
    )


@pytest.mark.parametrize("runs", [1, 3])
def test_race_keeps_to_the_recorded_runs(runs):
    result = simulate_matrix(ladder(4, 20, runs), RACE, 200, 0, workers=4)
    assert 0 < result.state.spent_usd <= 4 * 10 * runs
    assert result.regret < 0.2
