import json
import re
import sys
from pathlib import Path

import pytest

import siftloop
from siftloop.cli.main import main
from siftloop.core.config import TasksConfig
from siftloop.core.config_file import load_config
from siftloop.core.errors import InputError
from siftloop.tasks.catalog import load_tasks
from siftloop.tasks.promptfoo.prompt_agent import read_prompt
from siftloop.tasks.promptfoo.suite import render
from tests.support.project import write
from tests.support.provider import Provider, text_of

HERE = Path(__file__).parent


def evaluate(folder, path, models=None, **tasks):
    write(folder, {"agent/main.sh": ""})
    config = {
        "agent": {"path": str(folder / "agent"), "command": ["cat"]},
        "tasks": {"path": str(path), **tasks},
    }
    return siftloop.evaluate(config | {"models": models or {}, "search": {"budget_usd": 1, "workers": 2}})


def load(folder, files, **keys):
    write(folder, files)
    return load_tasks(TasksConfig(path=folder / next(iter(files)), **keys), folder)


@pytest.mark.parametrize("name", ["suite.yaml", pytest.param("scripts.yaml", marks=pytest.mark.heavy)])
def test_each_test_gets_the_score_that_promptfoo_gives(tmp_path, name):
    """perf/promptfoo_scores.py checks these files against promptfoo itself."""
    tasks = evaluate(tmp_path, HERE / name).tasks
    stated = [float(re.search(r"[\d-]+$", task.id)[0].strip("-").replace("-", ".")) for task in tasks]
    assert [task.score for task in tasks] == pytest.approx(stated)


def test_defaults_lists_and_files_make_the_tests_and_are_hidden(tmp_path):
    config = """
prompts: [file://chat.json]
defaultTest: { vars: { tone: file://tone.txt }, assert: [{ type: contains, value: "{{ city }}" }] }
tests: file://cases/*.yaml
"""
    files = {
        "promptfooconfig.yaml": config,
        "chat.json": '[{"role": "user", "content": "{{tone}}: {{city}}"}]',
        "tone.txt": 'Say "hi"\n',
        "cases/a.yaml": "- vars: { city: [Oslo, no] }\n  metadata: { topic: north }",
    }
    loaded = load(tmp_path, files, columns={"slice": "topic"})
    assert [json.loads(task.instruction)[0]["content"] for task in loaded.tasks] == [
        'Say "hi": Oslo',
        'Say "hi": no',
    ]
    assert [(task.slice, task.data["assert"][0]["value"]) for task in loaded.tasks] == [
        ("north", "Oslo"),
        ("north", "no"),
    ]
    assert tmp_path / "cases/a.yaml" in loaded.paths


def test_a_csv_as_a_spreadsheet_saves_it_gives_the_agent_its_variables(tmp_path):
    table = "\ufeffuserName;Topic;__expected\r\nAda;tea;icontains:TEA\r\n;;\r\n"
    [task] = load(tmp_path, {"tests.csv": table}).tasks
    assert json.loads(task.instruction) == {"userName": "Ada", "Topic": "tea"}
    assert task.data["assert"] == [{"type": "icontains", "value": "TEA"}]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.csv", "q,__expected\na,similar(0.8):b", "`similar` is not supported"),
        ("t.yaml", "- {vars: {q: a}, assert: [{type: not-is-sql}]}", "`not-is-sql` is not supported"),
        ("t.yaml", "- {vars: {q: a}, options: {rubricPrompt: x}}", "`rubricPrompt` is not supported"),
        ("t.yaml", "- {vars: {q: a}, assert: [{type: regex, value: '('}]}", "has a pattern"),
        ("t.yaml", "- {vars: {q: a}, assert: [{type: python, value: '1 +'}]}", "cannot be loaded"),
        ("t.yaml", "- {vars: {q: a}, assert: [contains]}", "not laid out"),
        ("t.yaml", "scenarios: [{}]", "`scenarios` is not supported"),
        ("t.yaml", "tests: &a [*a]", "cannot be read"),
    ],
)
def test_what_cannot_be_graded_as_promptfoo_would_is_refused_by_name(tmp_path, name, text, words):
    write(tmp_path, {name: text})
    with pytest.raises(InputError, match=words):
        evaluate(tmp_path, tmp_path / name)


def test_a_rubric_asks_the_grading_model_and_passing_can_be_the_score(tmp_path):
    write(
        tmp_path,
        {"t.csv": "q,__expected1,__expected2\nSorry,grade: Apologises,Sorry\nNo,grade: Apologises,No"},
    )
    with Provider(lambda body: json.dumps({"score": int("Sorry" in text_of(body))})) as provider:
        result = evaluate(tmp_path, tmp_path / "t.csv", {"grader": provider.model()}, metric="pass")
    assert [task.score for task in result.tasks] == [1, 0]


@pytest.mark.parametrize(
    "files",
    [
        {"t.yaml": "- {vars: {q: a}, threshold: 5e-1, assert: [{type: contains, value: a}]}"},
        {"t.csv": "q,__expected,__threshold\na,a,5E-01"},
    ],
)
def test_a_threshold_may_have_an_exponent(tmp_path, files):
    assert load(tmp_path, files).tasks[0].data["threshold"] == 0.5


@pytest.mark.parametrize("columns", [{}, {"input": ["User Question"]}])
def test_a_header_that_the_prompt_spells_otherwise_is_named(tmp_path, columns):
    files = {
        "promptfooconfig.yaml": "prompts: ['Answer {{ user_question }} {{hint}}']\ntests: file://t.csv",
        "t.csv": "User Question,__expected\na,b",
    }
    with pytest.raises(InputError, match=r"uses 'user_question'.*call it 'User Question'"):
        load(tmp_path, files, columns=columns)


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{{vip}} {{price}} {{absent}}.", "true 2 ."),
        ("{{order.paid}} {{order.note}}{{absent.too}}{{order | dump}}", 'false {"paid":false,"note":null}'),
        ("{{(raw | load).a}}", "1"),
    ],
)
def test_the_agent_that_init_writes_sends_the_suites_own_prompt(tmp_path, template, filled):
    variables = {"vip": True, "price": 2.0, "order": {"paid": False, "note": None}, "raw": '{"a": 1}'}
    test = {"vars": variables, "options": {"prefix": "Hi. ", "suffix": " Bye."}}
    config = json.dumps({"prompts": ["file://p.txt"], "tests": [test]})
    files = {"promptfooconfig.json": config, "p.txt": template}
    [posed], [given] = (
        load(tmp_path, files).tasks,
        load(tmp_path, files, columns={"input": [*variables]}).tasks,
    )
    sent = read_prompt(tmp_path / "p.txt", json.loads(given.instruction))
    assert sent == posed.instruction == f"Hi. {filled} Bye."


@pytest.mark.parametrize(
    "check",
    [
        {"type": "equals", "value": "{{ gold | trim }}"},
        {"type": "python", "value": "output == context['vars']['gold']"},
        {"type": "javascript", "value": "file://check.js"},
    ],
)
def test_a_variable_that_may_be_the_answer_goes_to_the_agent_only_if_it_is_named(tmp_path, check):
    files = {
        "t.json": json.dumps(
            {"defaultTest": {"assert": [check]}, "tests": [{"vars": {"q": "a", "gold": "b"}}]}
        ),
        "check.js": "module.exports = (output, { vars }) => output === vars.gold",
    }
    with pytest.raises(InputError, match="reads the variable 'gold'"):
        load(tmp_path, files)
    assert load(tmp_path, files, columns={"input": "q"}).tasks[0].instruction == "a"


def test_init_gives_the_agent_no_answer_as_a_variable_or_as_a_file(tmp_path):
    config = """
prompts: ["Answer {{ q }}"]
providers: [openai:gpt-4o-mini]
defaultTest: { assert: [{ type: contains-any, value: file://labels.yaml }] }
tests:
  - vars: { q: one, gold: file://1.txt }
    assert: [{ type: equals, value: "{{gold}}" }, { type: is-json, value: file://schema.json }]
  - { vars: { q: file://q.txt }, assert: [{ type: equals, value: file://2.txt }] }
"""
    files = {"promptfooconfig.yaml": config, "labels.yaml": "[a, b]", "schema.json": "{}"}
    write(tmp_path, files | {"1.txt": "a", "2.txt": "b", "q.txt": "two"})
    assert main(["init", str(tmp_path)]) == 0
    loaded = load_tasks(load_config(tmp_path / "siftloop.toml").tasks, tmp_path)
    assert [json.loads(task.instruction) for task in loaded.tasks] == [{"q": "one"}, {"q": "two"}]
    assert [path.name for path in loaded.paths] == ["1.txt", "2.txt", "promptfooconfig.yaml"]


def test_only_a_template_with_more_than_variables_needs_the_extra(monkeypatch):
    assert render("{{ name | upper }} {{ true }}", {"name": "a"}) == "A true"
    monkeypatch.setitem(sys.modules, "jinja2", None)
    monkeypatch.setitem(sys.modules, "jinja2.sandbox", None)
    assert render("{{ name }} {{count}}{{ absent }}", {"name": "a", "count": 2.0}) == "a 2"
    with pytest.raises(siftloop.InputError, match="`promptfoo` extra"):
        render("{{ name | lower }}", {"name": "A"})
