import hashlib
import json
import shutil

import pytest

from siftloop.sia.project import BUNDLED
from tests.support.project import cli, write
from tests.support.sia import AGENT, ERROR, ONE_NUMBER, make_task, scores_of, sia

RECORDED = BUNDLED / "mini_classify/recorded_generations"


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_bundled_recordings_reproduce_and_two_replays_are_the_same_bytes(tmp_path):
    (one := tmp_path / "one").mkdir()
    (other := tmp_path / "other").mkdir()
    done = cli("sia", "run", "--verify", cwd=one)
    assert done.returncode == 0
    for text in ("| 1 | accuracy | 0.5000 | 6 |", "0.6667", "0.8333", "first: 0.3333", "Verified", "wired"):
        assert text in done.stdout
    # A replay opens no sandbox, so one that does not exist is no obstacle.
    assert sia(other, "run", "--sandbox", "absent") == 0
    files = tree(one)
    assert files == tree(other)
    assert sum(name.endswith(".png") for name in files) == 4
    entries = json.loads(files.pop("output/reports/artifact_manifest.json"))["entries"]
    assert {e["path"]: e["sha256"] for e in entries} == {
        n: hashlib.sha256(d).hexdigest() for n, d in files.items()
    }


def test_a_template_project_replays_fills_its_manuscript_and_fails_to_verify(tmp_path, capsys):
    task = make_task(tmp_path / "tasks", evaluator=ONE_NUMBER)
    config = "paper:\n  title: Riddles\nproject_config:\n  sia:\n    task_name: riddles\n    run_id: 7\n"
    agent = "import sys\nopen(sys.argv[-1] + '/predictions.csv', 'w').write('id,label\\nq0,secret-0\\n')"
    files = {
        "manuscript/config.yaml": config + "    llm_model: ''\n    approval_mode: fixture_replay\n",
        "manuscript/a.md": "{{CONFIG_TITLE}} {{SIA_RUN_ID}} {{SIA_LIVE_MODE}} {{SIA_METRIC_DELTA}} {{TYPO}}",
    }
    for number, value in ((1, 0.0833), (2, 0.75)):
        results = json.dumps({"metric_name": "accuracy", "metric_value": value, "n_samples": 12})
        own = {"target_agent.py": agent, "results.json": results, "improvement.md": "Try harder."}
        files |= {f"src/fixtures/recorded_generations/gen_{number}/{name}": t for name, t in own.items()}
    write(tmp_path, files)

    assert sia(task, "run", "--project-root", tmp_path, "--verify", "--json") == 1

    printed = capsys.readouterr()
    assert [check["reproduces"] for check in json.loads(printed.out)["verification"]] == [True, False]
    assert "TYPO" in printed.err
    assert scores_of(tmp_path, 7) == [0.0833, 0.75]
    assert (tmp_path / "output/manuscript/a.md").read_text() == "Riddles 7 false 0.6667 {{TYPO}}"


def test_a_tiny_score_is_shown_and_verified_by_its_own_digits(tmp_path, capsys):
    files = {
        "rec/gen_1/target_agent.py": f"{AGENT}(out / 'error.txt').write_text('4e-5')",
        "rec/gen_1/results.json": '{"metric_name": "rmse", "metric_value": 1e-5, "n_samples": 12}',
    }
    write(tmp_path, files)
    assert sia(tmp_path, "run", make_task(tmp_path, evaluator=ERROR), "--recordings", "rec", "--verify") == 1
    assert "recorded 1.00e-05, executed 4.00e-05" in capsys.readouterr().out


def test_a_recorded_score_for_one_answer_is_replayed_as_one_answers_worth(tmp_path):
    results = '{"summary": {"total_questions": 1, "correct": 1, "accuracy": 100.0}}'
    write(tmp_path, {"rec/gen_1/target_agent.py": "", "rec/gen_1/results.json": results})
    assert sia(tmp_path, "run", make_task(tmp_path), "--recordings", "rec") == 0
    assert scores_of(tmp_path) == [1 / 12]


@pytest.mark.parametrize(
    ("args", "damage", "cause"),
    [
        (["--max_gen", 4], {}, "have no gen_4"),
        (["--max_gen", 0], {}, "sia.max_generations"),
        (["--set", "sia.runid=2"], {}, "run_id"),
        (["mini_clasify"], {}, "Did you mean 'mini_classify'"),
        ([], {"rec/gen_2/results.json": "{"}, "gen_2/results.json cannot be read"),
        ([], {"rec/gen_4/results.json": "{}"}, "lacks target_agent.py and improvement.md"),
        ([], {"manuscript/config.yaml": "sia: ["}, "cannot be parsed"),
        ([], {"output/runs/run_1/gen_1/target_agent.py": "mine"}, "Choose another --run_id"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, capsys, args, damage, cause):
    shutil.copytree(RECORDED, tmp_path / "rec")
    write(tmp_path, damage)
    before = tree(tmp_path)
    assert sia(tmp_path, "run", "--recordings", "rec", *args) == 2
    assert cause in capsys.readouterr().err
    assert tree(tmp_path) == before
