"""Graders that judge what an agent did, through whole trials."""

import json

import pytest

import siftloop
from siftloop.core.errors import InputError
from siftloop.store.folder import RunFolder
from siftloop.tasks.table.python_grader import find_function
from tests.support.package_index import serve_index, wheel
from tests.support.project import make_project, write
from tests.support.provider import Failure, Provider, text_of
from tests.support.tables import evaluate_table, scores

FUNCTION = """\
from agent.rules import LIMIT
from . import words

async def score(given):
    print("Noise.")
    if given["seconds"]:  # The first try has no agent.
        assert open(given["workspace"] + "/note").read() == words.NOTE
    return {"score": len(given["answer"]) <= LIMIT, "feedback": "Seen."}
"""


def test_a_function_runs_from_the_users_copy_and_the_agent_never_holds_it(tmp_path):
    files = {"agent/grade.py": FUNCTION}
    files |= {"agent/rules.py": "LIMIT = 3", "agent/words.py": "NOTE = 'x'", "agent/__init__.py": ""}
    script = (
        'cd "$SIFTLOOP_AGENT" && test -e rules.py && test ! -e grade.py && cd - >&2 && printf x > note && cat'
    )
    rows = [{"input": "abc"}, {"input": "abcd"}]
    assert scores(
        evaluate_table(tmp_path, rows, script, files, grader="python", function="agent.grade:score")
    ) == [1, 0]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("grade", "MODULE:FUNCTION"),
        ("absent:score", "no module absent"),
        ("grade:other", "other"),
        ("grade.py:score", "one of a, b"),
    ],
)
def test_a_function_that_gives_no_score_is_found_before_any_trial(tmp_path, function, words):
    files = {"grade.py": "def score(given): return {'a': 1, 'b': 0}"}
    with pytest.raises(InputError, match=words):
        evaluate_table(tmp_path, [{"input": "a"}], files=files, grader="python", function=function)


@pytest.mark.heavy
def test_a_function_gets_its_own_packages(tmp_path, monkeypatch):
    files = {
        "evals/grade.py": "import scale\ndef score(given): return scale.TOP",
        "evals/requirements.txt": "scale",
    }
    with serve_index(wheel("scale", "1", "TOP = 0.75")) as index:
        for name, value in index.env.items():
            monkeypatch.setenv(name, value)
        result = evaluate_table(
            tmp_path, [{"input": "a"}], files=files, grader="python", function="evals.grade:score"
        )
    assert scores(result) == [0.75]


def test_a_functions_groups_bring_those_that_they_include(tmp_path):
    project = """project = {name = "mine", dependencies = ["a"], optional-dependencies = {more = ["b"]}}
    dependency-groups = {eval = ["mine[more]", {include-group = "base"}], base = ["c"], docs = ["d"]}"""
    write(tmp_path, {"grade.py": "import a", "pyproject.toml": project})
    assert find_function("grade:score", tmp_path).requirements == ["a", "b", "c"]


def test_a_grading_models_fault_is_not_the_agents(tmp_path, monkeypatch):
    monkeypatch.setattr("siftloop.engine.loop.FIRST_BACKOFF_S", 0)

    def grader(body):
        text = text_of(body)
        if "injury" in text:
            return Failure(400, "Blocked by the content policy.", "content_filter")
        if "riddle" in text or ("slip" in text and "valid JSON alone" not in text):
            return "Hard to say."
        return json.dumps({"reason": "Fine.", "metrics": [{"name": "tone", "value": 0.5}], "score": 1})

    rows = [{"input": word} for word in ("plain", "slip", "riddle", "injury")]
    with Provider(grader) as provider:
        result = evaluate_table(
            tmp_path, rows, models={"grader": provider.model()}, grader="model", rubric="Kind?"
        )
    assert scores(result) == [1, 1, None, None] and result.score == 1
    assert "Hard to say" in result.tasks[2].error and "content policy" in result.tasks[3].error
    assert provider.requests[0]["response_format"]["type"] == "json_schema"


def test_a_child_that_trips_the_grader_fails_that_task_in_the_search(tmp_path, monkeypatch):
    monkeypatch.setattr("siftloop.engine.loop.FIRST_BACKOFF_S", 0)

    def grader(body):
        return Failure(400, "Blocked.", "content_filter") if "rude" in text_of(body) else '{"score": 1}'

    with Provider(grader) as provider:
        config = make_project(
            tmp_path,
            rows=2,
            files={"agent/main.sh": "echo kind", "improve.sh": "echo 'sed s/^0/rude/' > main.sh"},
            models={"grader": provider.model()},
            tasks={"grader": "model", "rubric": "Kind?", "holdout": 0},
            search={"strategy": "chain", "max_proposals": 1},
        )
        siftloop.run(config, tmp_path / "run")
    search = RunFolder(tmp_path / "run").state().search
    assert (len(search.tasks), [each.score for each in search.candidates]) == (2, [1, 0.5])


@pytest.mark.parametrize(("word", "ending"), [("rude", "ungradable"), ("Question", "grader_failed")])
def test_a_filtered_answer_is_told_from_a_filtered_task(tmp_path, monkeypatch, word, ending):
    monkeypatch.setattr("siftloop.engine.loop.FIRST_BACKOFF_S", 0)

    def grader(body):
        return Failure(400, "Blocked.", "content_filter") if word in text_of(body) else '{"score": 1}'

    with Provider(grader) as provider:
        config = make_project(
            tmp_path,
            files={"agent/main.sh": "echo rude", "tasks.csv": "input\nQuestion\n"},
            models={"grader": provider.model()},
            tasks={"grader": "model", "rubric": "Kind?"},
        )
        result = siftloop.evaluate(config, out=tmp_path / "run")
    assert scores(result) == [None]
    assert RunFolder(tmp_path / "run").state().jobs[-1].end.ending == ending
