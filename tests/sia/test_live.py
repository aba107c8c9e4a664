import json

import pytest

import siftloop
from siftloop.cli.main import main
from tests.support.project import write
from tests.support.provider import Failure, Provider
from tests.support.sia import (
    AGENT,
    ERROR,
    EVERY_ROW,
    Editor,
    answering,
    make_task,
    predicting,
    scores_of,
    scoring,
    sia,
    summary_of,
    with_model,
    writing,
)

TIED = "import urllib.request\nURL = 'https://models.example.com/v1'\nraise SystemExit('No key.')\n"
READ_EVERYTHING = "env; find /evidence . -type f -exec cat {} +; "


def test_meta_adapts_a_tied_agent_and_feedback_builds_on_the_best_generation(tmp_path, capsys):
    task = make_task(tmp_path, TIED)
    assert sia(tmp_path, "run", task, "--live") == 2
    assert "tied to models.example.com" in capsys.readouterr().err

    note = "; echo 'Know all twelve.' > improvement.md"
    editor = Editor(writing(answering(6)), writing(answering(0)), "true", writing(answering(12)) + note)
    with Provider(editor) as provider:
        assert sia(tmp_path, "run", task, "--live", "--recordings", "rec", *with_model(provider)) == 0

    summary, run = summary_of(tmp_path), tmp_path / "output/runs/run_1"
    assert "twelve riddles" in editor.sent[0] and "OPENAI_BASE_URL" in editor.sent[0]
    assert scores_of(tmp_path) == [0.5, 0, 1]
    assert [each["parent_generation"] for each in summary["generations"]] == [None, 1, 1]
    assert (run / "gen_3/improvement.md").read_text() == "# Improvement gen 3\n\nKnow all twelve.\n"
    assert "Answer more riddles." in (run / "gen_2/improvement.md").read_text()
    first = summary["generations"][0]["evaluation"]
    assert (summary["verdict"]["tasks"], summary["verdict"]["after_score"]) == (6, 1)
    assert summary["verdict"]["before_score"] == first["held_out_value"] > 0
    assert siftloop.open_run(run).spent_usd == pytest.approx(provider.bill_usd)

    capsys.readouterr()
    assert main(["status", str(run)]) == 0
    assert "(1 rejected)" in capsys.readouterr().out  # The empty change, and not the reference.

    assert not any("secret-11" in path.read_text() for path in (tmp_path / "rec/gen_1").rglob("*.*"))
    assert sia(tmp_path, "run", task, "--recordings", "rec") == 2
    assert sia(tmp_path, "run", task, "--recordings", "rec", "--verify", "--run_id", 2) == 0
    assert scores_of(tmp_path, 2) == [0.5, 0, 1]


def test_nothing_that_feedback_is_sent_holds_a_private_answer(tmp_path):
    log = "(out / 'agent_execution.json').write_text('[\"I guessed.\"]')\n"
    breaks_the_evaluator = AGENT + "(out / 'responses.json').write_text('{}')"
    # The start fails, so that Feedback is shown both a crash of the evaluator and its whole output.
    task = make_task(tmp_path, breaks_the_evaluator)
    editor = Editor(READ_EVERYTHING + writing(answering(0) + log), READ_EVERYTHING + writing(answering(0)))
    with Provider(editor) as provider:
        config = {
            "tasks": {"path": str(task)},
            "search": {"strategy": "chain", "max_proposals": 2, "budget_usd": 5},
            "models": {"agent": provider.model()},
        }
        siftloop.run(config, tmp_path / "run")

    sent = json.dumps(provider.requests)
    assert "AssertionError" in sent and "I guessed." in sent and "0 of 12 samples went unanswered" in sent
    assert "secret" not in sent.replace(tmp_path.name, "")


def test_a_loss_is_minimised_a_failure_never_wins_and_the_run_can_be_extended(tmp_path, capsys):
    def erring(value):
        return f"{AGENT}(out / 'error.txt').write_text('{value}')"

    task = make_task(tmp_path, erring(40), ERROR)
    with Provider(Editor(writing(AGENT), writing(erring(25)))) as provider:
        command = ["run", task, "--live", *with_model(provider)]
        assert sia(tmp_path, *command, "--max_gen", 2) == 0
        assert (scores_of(tmp_path), summary_of(tmp_path)["best_generation"]) == ([40, None], 1)
        assert sia(tmp_path, "run", task, "--live", "--max_gen", 3) == 0
        write(task, {"data/public/task.md": "Other riddles."})
        assert sia(tmp_path, *command) == 2
    assert (scores_of(tmp_path), summary_of(tmp_path)["best_generation"]) == ([40, None, 25], 3)
    assert "not independently confirmed" in capsys.readouterr().out


def improver(command):
    return ["--set", f"improver.command={json.dumps(['sh', '-c', command])}"]


def test_a_mean_of_errors_is_confirmed_on_held_out_samples_and_its_recording_verifies(tmp_path):
    rows = "[{'id': row['id'], 'abs_error': 7.5 * (not ok)} for row, ok in zip(rows, right)]"
    results = f"{{'mae': 7.5 * right.count(False) / len(rows), 'per_sample': {rows}}}"
    task = make_task(tmp_path, predicting(EVERY_ROW), scoring(results))
    # The agent's own files are kept, even where they are named like a submission.
    needs = "assert Path(__file__).with_name('output_form.json').exists()"
    change = (
        f'sed -i s/wrong/secret/g target_agent.py; touch output_form.json; echo "{needs}" >> target_agent.py'
    )
    change += '; sed -i "s/^data, out/$(tail -1 target_agent.py); &/" target_agent.py'
    assert sia(tmp_path, "run", task, "--live", "--max_gen", 2, "--recordings", "rec", *improver(change)) == 0
    verdict = summary_of(tmp_path)["verdict"]
    assert (scores_of(tmp_path), verdict["outcome"], verdict["gain"]) == ([7.5, 0], "better", 7.5)
    assert sia(tmp_path, "run", task, "--recordings", "rec", "--verify", "--run_id", 2) == 0
    assert summary_of(tmp_path, 2)["best_generation"] == 2


def test_results_that_cannot_be_read_stop_the_run_before_any_proposal(tmp_path, capsys):
    task = make_task(tmp_path, predicting(EVERY_ROW), scoring("{'f1': 0.5, 'auc': 0.3}"))
    assert sia(tmp_path, "run", task, "--live", *improver("echo >> target_agent.py")) == 2
    assert "Name it with tasks.metric" in capsys.readouterr().err
    assert siftloop.open_run(tmp_path / "output/runs/run_1").proposals == 0


def test_approval_mode_and_no_web_have_their_meaning(tmp_path, capsys):
    task = make_task(tmp_path, AGENT)
    assert sia(tmp_path, "run", task, "--set", "sia.approval_mode=live_proposal") == 0
    printed = capsys.readouterr()
    assert "siftloop view output/runs/run_1" in printed.err and "No generation got a score" in printed.out
    assert sia(tmp_path, "run", task, "--live", "--no-web", "--set", "sia.approval_mode=fixture_replay") == 0
    printed = capsys.readouterr()
    assert "overrides sia.approval_mode" in printed.err and "siftloop view" not in printed.err
    assert sia(tmp_path, "run", task, "--set", "sia.approval_mode=live_apply") == 2


def test_with_no_model_the_reference_runs_and_takes_the_place_of_a_replay(tmp_path, capsys):
    write(
        tmp_path, {"output/runs/run_1/run_summary.json": '{"live": false}', "output/runs/run_1/gen_2/a": ""}
    )
    write(tmp_path, {"manuscript/config.yaml": "sia:\n  live: true\n"})
    assert sia(tmp_path, "run", "--sandbox", "absent") == 2
    assert (tmp_path / "output/runs/run_1/gen_2/a").exists()
    assert sia(tmp_path, "run") == 0
    assert "No model is configured" in capsys.readouterr().out
    assert scores_of(tmp_path) == [0.5]
    assert not (tmp_path / "output/runs/run_1/gen_2").exists()


def test_llm_model_reaches_the_server_that_ollama_host_names(tmp_path, monkeypatch):
    task = make_task(tmp_path)
    with Provider(Editor(writing(answering(3)))) as provider:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{provider.port}")
        assert sia(tmp_path, "run", task, "--live-sia", "--max_gen", 2, "--set", "sia.llm_model=tiny:1b") == 0
    assert {body["model"] for body in provider.requests} == {"tiny:1b"}
    assert scores_of(tmp_path) == [0, 0.25]


@pytest.mark.parametrize("strategy", ["race", "sift", "dgm", "hgm", "best-of-n"])
def test_every_strategy_searches_a_sia_task(tmp_path, strategy):
    task = make_task(tmp_path)
    config = {
        "tasks": {"path": str(task)},
        "search": {"strategy": strategy, "max_proposals": 1, "workers": 1},
        "improver": {"command": ["sh", "-c", "sed -i 's/n < 0/n < 12/' target_agent.py"]},
    }
    verdict = siftloop.run(config, tmp_path / "run").verdict
    assert (verdict.outcome, verdict.tasks, verdict.gain) == ("better", 6, 1)
    assert sia(tmp_path, "save", "run", "rec") == 0
    assert json.loads((tmp_path / "rec/gen_2/results.json").read_text())["metric_value"] == 1


def test_a_paused_run_shows_no_score_and_the_same_command_finishes_it(tmp_path):
    task, refusal = make_task(tmp_path), [Failure(401, "Incorrect API key.")]
    with Provider(Editor(writing(answering(3))), faults=lambda _: next(iter(refusal), None)) as provider:
        command = ["run", task, "--live", "--max_gen", 2, *with_model(provider)]
        assert sia(tmp_path, *command) == 3
        assert not list(tmp_path.glob("output/runs/run_1/gen_*"))
        refusal.clear()
        assert sia(tmp_path, *command) == 0
    assert scores_of(tmp_path) == [0, 0.25]
