"""What the commands say at the edges: one of a thing, nothing spent, nothing confirmed."""

import json
import re
import shlex
from types import SimpleNamespace

import pytest

import siftloop
from siftloop.api.status import open_run
from siftloop.core.search import Vote
from siftloop.report.judging import judge_sentences
from siftloop.report.progress import describe_progress
from siftloop.report.words import roughly
from tests.support.project import adder, cli, make_project
from tests.support.provider import Provider


def search(command, folder, files=None, rows=8, **tables):
    config = make_project(folder, rows=rows, files=files, **{"search": {"max_proposals": 1}} | tables)
    status, text, progress = command("run", config, "--out", folder / "run")
    assert status == 0
    return text, progress


def test_a_free_run_with_nothing_held_out_says_only_what_is_so(command, tmp_path):
    free = {"max_proposals": 1, "budget_usd": None}
    text, progress = search(command, tmp_path, search=free, tasks={"holdout": 0})
    assert ": 1 candidate and 16 search trials." in text and "Spent $0.00.\n" in text
    assert "No task was held out" in text and "money" not in text
    assert "of $0.00" not in progress and "Checking on held-out" not in progress
    assert "c1 is not confirmed. No task was held" in command("export", tmp_path / "run", tmp_path / "out")[2]


def test_the_summary_names_the_limit_and_its_command_searches_on(command, tmp_path):
    text, _ = search(command, tmp_path)
    assert "The search ended at search.max_proposals = 1." in text and "Cost per task" not in text
    assert "c1 is not confirmed. Inconclusive" in command("export", tmp_path / "run", tmp_path / "out")[2]
    status, text, _ = command(*shlex.split(text.splitlines()[-1])[1:], "--json")
    assert (status, json.loads(text)["proposals"]) == (0, 2)


def test_unchanged_says_when_there_was_no_contest(command, tmp_path):
    text, _ = search(command, tmp_path, improver={"command": ["true"]})
    assert (
        f"Every candidate was rejected. The last one: {open_run(tmp_path / 'run').candidates[1].reason}"
        in text
    )
    assert "c0 is the starting agent" in command("export", tmp_path / "run", tmp_path / "out")[2]


def test_export_warns_of_a_pick_that_did_worse(command, tmp_path):
    """The child knows the search tasks by heart, and nothing else."""
    tasks = {
        "tasks.csv": "input,expected\n9+1,10\n",
        "held.csv": "input,expected\n" + "".join(f"{n}-{n},0\n" for n in range(8)),
        "improve.sh": "echo 'echo 10' > main.sh\n",
    }
    text, _ = search(command, tmp_path, files=tasks, tasks={"holdout": "held.csv"})
    assert "Worse:" in text and "siftloop export" not in text
    assert re.search(r"a loss of 100.0 points \(95% interval \d\d.\d to 100.0\)", text)
    status, _, warning = command("export", tmp_path / "run", tmp_path / "out")
    assert status == 0 and "c1 did worse than the starting agent" in warning


def test_export_is_quiet_only_about_a_confirmed_pick(runs, command, tmp_path):
    run = open_run(runs("wide"))
    other = next(c.id for c in run.candidates[1:] if c.state == "admitted" and c.id != run.best)
    assert run.verdict.outcome == "better" and command("export", run.path, tmp_path / "a")[2] == ""
    assert f"{other} is not confirmed" in command("export", run.path, tmp_path / "b", "--candidate", other)[2]
    assert "no verdict yet" in command("export", runs("paused"), tmp_path / "c")[2]


@pytest.mark.parametrize(("votes", "told"), [(1, False), (5, False), (6, True)])
def test_a_few_votes_are_no_finding(votes, told):
    cast = [Vote(n, "judge", "c0", f"c{n + 1}", "c0", 0) for n in range(votes)]
    state = SimpleNamespace(votes=cast, measurements=[])
    brief = judge_sentences(state, brief=True)
    assert ["a sign of order bias" in sentence for sentence in brief] == [True] * told
    assert judge_sentences(state)[1:] == brief and "cannot be rated" in judge_sentences(state)[0]


def test_progress_is_not_complete_while_the_last_child_is_tried(tmp_path):
    seen = []
    config = make_project(tmp_path, rows=4, search={"max_proposals": 1})
    siftloop.run(config, tmp_path / "run", watch=lambda engine: seen.append(describe_progress(engine)))
    searching = [now for now in seen if "held-out" not in now.phase]
    assert searching[-1].phase == "Finishing the search" and max(now.done for now in searching) < 1


def test_a_forecast_claims_two_digits():
    assert [roughly(n) for n in (0, 7, 274, 275, 12_345)] == ["0", "7", "270", "280", "12,000"]


def test_a_mistyped_command_gets_the_nearest():
    done = cli("staus", "run")
    assert done.returncode == 2 and "Did you mean 'status'?" in done.stderr


@pytest.mark.parametrize("key", ["search.strategy", "tasks.benchmark"])
def test_a_plug_in_that_raises_while_setting_up_is_named(tmp_path, key):
    code = "class Own:\n    def __init__(self, *_): {}['x']\n"
    code += "    next = standings = load = prepare = pose = solve = grade = print\n"
    config = make_project(tmp_path, files={"own.py": code})
    done = cli("run", config, "--set", f"{key}=own:Own", "--out", tmp_path / "run")
    assert done.returncode == 2 and f"KeyError('x') at {tmp_path}/own.py, line 2" in done.stderr
    assert not (tmp_path / "run").exists()


def test_eval_names_a_missing_folder_as_it_was_typed(command, tmp_path):
    status, _, error = command("eval", make_project(tmp_path), "--agent", "nowhere")
    assert (status, error.startswith("siftloop: nowhere is not a folder")) == (2, True)


def test_eval_says_why_an_unspent_budget_scored_nothing(command, tmp_path):
    with Provider(adder) as provider:
        _, text, _ = command("eval", make_project(tmp_path, provider, rows=2), "--budget", "0.00001")
    assert "A call could cost $" in text and text.endswith("0 of 2 tasks could be scored. Spent $0.00.\n")
