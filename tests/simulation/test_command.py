import argparse
import json

import pytest

from siftloop.cli import simulate
from siftloop.core.errors import InputError
from siftloop.simulation.spec import SHIPPED


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.csv").write_text("agent,a,b,c,d\nx,1,1,1,1\ny,0,0,0,0\nz,0,1,0,0\n")

    def run(line):
        parser = argparse.ArgumentParser()
        simulate.add_arguments(parser)
        assert simulate.execute(parser.parse_args(["--seeds=2", "--processes=1", *line.split()])) == 0
        return capsys.readouterr().out

    return run


def test_json_has_a_row_for_each_combination_however_many_processes_play(run):
    line = "--world hard --strategy sift,dgm --budget 15,20 --json"
    rows = json.loads(run(line))
    assert [(row["strategy"], row["budget_usd"]) for row in rows] == [
        (name, budget) for name in ("sift", "dgm") for budget in (15, 20)
    ]
    for row in rows:
        assert 0 < row["score"] < 1 and row["score_se"] > 0
        assert 0 < row["hours"] < row["cpu_hours"] and row["spent_usd"] <= row["budget_usd"]
    assert json.loads(run(f"{line} --processes 2")) == rows


def test_set_reaches_the_world_the_search_and_the_strategy(run, tmp_path):
    (tmp_path / "own.toml").write_text((SHIPPED / "paper.toml").read_text() + "search_tasks = 10\n")
    keys = ["world.broken_share=1", "search.workers=1", "search.sift.expansions=1", "world.check_finds=1"]
    [row] = json.loads(run("--world own.toml --strategy sift --json --set " + " --set ".join(keys)))
    assert row["spent_usd"] == pytest.approx((10 + 4) * 0.12)
    assert row["hours"] == pytest.approx(row["cpu_hours"])


def test_off_a_terminal_progress_goes_to_stderr_and_leaves_the_json_whole(capsys, monkeypatch):
    monkeypatch.setattr(simulate, "PROGRESS_EVERY_S", 0)
    parser = argparse.ArgumentParser()
    simulate.add_arguments(parser)
    simulate.execute(
        parser.parse_args(["--strategy=dgm", "--budget=9", "--seeds=2", "--processes=1", "--json"])
    )
    out, err = capsys.readouterr()
    assert err.splitlines() == ["Simulated 1 of 2 searches.", "Simulated 2 of 2 searches."]
    assert len(json.loads(out)) == 1


def test_a_matrix_gives_regret(run):
    rows = json.loads(run("--matrix m.csv --top 2 --strategy uniform --trials 4 --seeds 1 --json"))
    assert rows == [{"strategy": "uniform", "trials": 4, "regret": 0, "regret_se": None}]


def test_the_table_says_that_it_is_simulated_and_the_plot_is_drawn(run, tmp_path):
    table = run("--strategy sift --budget 15 --plot out.svg")
    assert "Simulated world paper" in table and "CPU-hours" in table and "±" in table
    assert "True held-out score" in (tmp_path / "out.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--world papr", "Did you mean 'paper'"),
        ("--world m.csv", "not valid TOML"),
        ("--strategy dmg", "Did you mean 'dgm'"),
        ("--strategy uniform", "needs --matrix"),
        ("--budget 1,000", "commas only between"),
        ("--budget nan", "numbers above 0"),
        ("--budget 1e9", "up to 24000"),
        ("--seeds 0", "--seeds"),
        ("--trials 5", "for --matrix"),
        ("--plot out.txt", "--plot"),
        ("--set world.patch_usd=0", "world.patch_usd must be greater than 0"),
        ("--set world.drfit=0", "Did you mean 'drift'"),
        ("--set search.budget_usd=3", "no effect"),
        ("--set search=3", "search"),
        ("--set tasks.repeats=3", "no effect"),
        ("--matrix m.csv --budget 5", "Give a matrix --trials"),
        ("--matrix m.csv --trials 2.5", "whole numbers"),
        ("--matrix m.csv --strategy sift", "use race, uniform"),
    ],
)
def test_bad_input_is_explained(run, line, message):
    with pytest.raises(InputError, match=message):
        run(line)
