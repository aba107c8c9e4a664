"""Task folders, and the score that a submission gets."""

import json

import pytest

import siftloop
from siftloop.api.evaluate import evaluate
from siftloop.core.errors import InputError
from siftloop.sia.benchmark import evaluator as evaluating
from siftloop.sia.benchmark.script import Script
from tests.support.project import write
from tests.support.sia import (
    AGENT,
    BY_SAMPLE,
    EVERY_ROW,
    ONE_NUMBER,
    answering,
    make_task,
    predicting,
    scoring,
    sia,
)


def test_validate_lists_every_problem_at_once(tmp_path, capsys):
    write(tmp_path, {"t/data/public/task.md": " ", "t/reference/reference_target_agent.py": "def"})
    assert sia(tmp_path, "validate", "t", "--json") == 2
    problems = json.loads(capsys.readouterr().out)["problems"]
    causes = ["task.md is empty", "no evaluator", "private/ is missing", "not valid Python"]
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


@pytest.mark.parametrize(
    ("evaluator", "agent", "right"),
    [
        (BY_SAMPLE, answering(9), 9),
        (BY_SAMPLE, answering(9, "[0]"), 1),
        (BY_SAMPLE, answering(9, "[0] * 12"), 1),
        (
            BY_SAMPLE,
            answering(1, name="responses_z.json") + "import time; time.sleep(0.05)\n" + answering(5),
            5,
        ),
        (BY_SAMPLE, AGENT + "(out / 'results.json').write_text('{\"accuracy\": 1.0}')", 0),
        (ONE_NUMBER, predicting("q0,secret-0\n"), 1),
        (ONE_NUMBER, predicting("q0,secret-0\n" * 12), 1),
    ],
    ids=["full", "one", "repeated", "newest", "own score", "one of a number", "repeats of a number"],
)
def test_a_submission_gets_what_its_answers_are_worth(tmp_path, evaluator, agent, right):
    task = make_task(tmp_path, agent, evaluator)
    assert evaluate({"tasks": {"path": str(task)}}).score == pytest.approx(right / 12)


@pytest.mark.parametrize(
    ("results", "score"),
    [("{'accuracy': sum(right) / len(rows)}", 0), ("{'mae': right.count(False), 'n_samples': 12}", None)],
)
def test_skipping_gains_nothing_from_an_evaluator_that_does_not_count_answers(tmp_path, results, score):
    task = make_task(tmp_path, predicting("q0,secret-0\n"), scoring(results))
    [result] = evaluate({"tasks": {"path": str(task)}}).tasks
    assert result.score == score and "1 answers for 12 samples" in (result.note or result.error)


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ("{'rmse': 4.5, 'n_samples': 12}", ["rmse, and lower", "one number"]),
        ("{'run_id': 1, 'latency_ms': 3, 'details': []}", ["one number"]),
        ("{'score': 3, 'results': [{'id': 1, 'status': 'ok'}]}", ["score, and higher", "one number"]),
        ("{'score': 3, 'results': [{'id': 1, 'score': 3}]}", ["held out for the verdict"]),
        ("{'exact_match': 1, 'examples': [{'id': 1, 'correct': True}]}", ["held out for the verdict"]),
        ("{'score': exec((gen / 'solution.py').read_text())}", ["could then read the labels"]),
    ],
)
def test_validate_says_how_the_task_is_scored(tmp_path, capsys, results, words):
    assert sia(tmp_path, "validate", make_task(tmp_path, evaluator=scoring(results))) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in words)


def test_an_evaluator_that_hangs_is_found_before_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluating, "TIMEOUT_S", 0.1)
    task = make_task(tmp_path, predicting(EVERY_ROW), "import time; time.sleep(600)")
    config = {"tasks": {"path": str(task), "timeout_s": 0.3}, "search": {"max_proposals": 0}}
    with pytest.raises(InputError, match=r"does not end within 0\.3 s"):
        siftloop.run(config, tmp_path / "run")


def test_a_label_that_looks_like_an_exception_stays_private(tmp_path):
    task = make_task(tmp_path, evaluator="assert not list(gen.iterdir()), 'Expected:\\nSecretError'")
    [result] = evaluate({"tasks": {"path": str(task)}}).tasks
    assert "AssertionError" in result.note and "Secret" not in result.note


def test_a_target_is_stopped_at_its_time_limit(tmp_path):
    task = make_task(tmp_path, "import time; time.sleep(600)")
    [result] = evaluate({"tasks": {"path": str(task), "timeout_s": 0.2}}).tasks
    assert result.score == 0 and "limit of 0.2 s" in result.note


@pytest.mark.parametrize(("name", "mark"), [("train.csv", ","), ("train.csv", ";"), ("raw/train.tsv", "\t")])
def test_validate_tells_when_the_labels_are_also_public(tmp_path, capsys, name, mark):
    tables = {
        f"data/public/{name}": "id,x,label\n0,5,a\n1,6,b\n".replace(",", mark),
        "data/private/y.csv": "id,label\n0,a\n1,b\n",
    }
    write(make_task(tmp_path), tables)
    assert sia(tmp_path, "validate", "riddles") == 0
    assert f"{name} repeats the private labels" in capsys.readouterr().out


@pytest.mark.parametrize(
    "line", ["import runpy", "import sys; sys.path.insert(0, str(gen))", "eval('1')", "import loader"]
)
def test_an_evaluator_that_can_run_the_submission_is_refused(tmp_path, line):
    task = make_task(tmp_path, evaluator=f"{line}\n{BY_SAMPLE}")
    write(task, {"data/public/loader.py": "import pickle"})
    with pytest.raises(InputError, match=r"can run a submission as code.*allow_exposed_labels"):
        evaluate({"tasks": {"path": str(task)}})


def test_such_an_evaluator_can_be_allowed(tmp_path):
    task = make_task(tmp_path, AGENT + answering(6), evaluator=f"import runpy\n{BY_SAMPLE}")
    assert evaluate({"tasks": {"path": str(task), "allow_exposed_labels": True}}).score == 0.5


def test_the_target_finds_no_private_labels(tmp_path):
    places = f"[data.parent / 'private', Path({str(tmp_path / 'riddles')!r}), Path('/task')]"
    agent = f"{AGENT}assert (data / 'task.md').exists() and not any(map(Path.exists, {places}))\n"
    assert evaluate({"tasks": {"path": str(make_task(tmp_path, agent + answering(6)))}}).score == 0.5


def test_an_evaluator_that_cannot_load_is_found_before_the_run(tmp_path):
    task = make_task(tmp_path, evaluator="import absent_module\n" + BY_SAMPLE)
    with pytest.raises(InputError, match="absent_module"):
        siftloop.run({"tasks": {"path": str(task)}, "search": {"max_proposals": 0}}, tmp_path / "run")


@pytest.mark.parametrize(
    ("source", "tie"),
    [
        ("import openai\nURL = 'https://models.example.com/v1'", "models.example.com"),
        ("from google import genai", "Google's Gemini API"),
        ("import os\nos.environ['ACME_API_KEY']", "the provider of ACME_API_KEY"),
        ("'''See https://example.com'''\nimport openai\nopenai.OpenAI()", None),
    ],
)
def test_a_tie_to_a_provider_is_named(source, tie):
    assert Script(source).provider_tie == tie


def test_odd_results_fail_one_submission_once_another_was_scored_in_any_run(tmp_path, monkeypatch):
    monkeypatch.setenv("SIFTLOOP_CACHE", str(tmp_path / "cache"))
    evaluator = scoring("dict.fromkeys(['f1', 'auc'][: 1 + any(right)], 0.5)")
    usual, odd = EVERY_ROW, EVERY_ROW.replace("wrong-0", "secret-0")

    def scored(rows):
        task = make_task(tmp_path, predicting(rows), evaluator)
        return evaluate({"tasks": {"path": str(task)}}).tasks[0]

    with pytest.raises(InputError, match="not clear which number"):
        scored(odd)
    assert scored(usual).score == 0.5
    assert "unlike those for other submissions" in scored(odd).note
