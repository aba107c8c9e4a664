import json
import tomllib
from pathlib import Path

import pytest

from siftloop.api.init import MODEL_BY_KEY
from tests.support.project import write
from tests.support.provider import KEY, Provider


def written(folder="."):
    return tomllib.loads(Path(folder, "siftloop.toml").read_text())


def test_a_new_project_runs_as_it_is(command, monkeypatch):
    with Provider(lambda body: "Done.", key=KEY) as provider:
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        assert "To do" not in command("init", "new").stdout
        task = min(Path("new/tasks/python/exercises/practice").iterdir()).name
        result = command("eval", "new", "--set", f'tasks.only=["python/{task}"]', "--json")
    assert json.loads(result.stdout)["score"] == 0 and provider.requests[0]["model"] == "gpt-6-luna"
    assert KEY not in Path("new/siftloop.toml").read_text()


@pytest.mark.parametrize("key", MODEL_BY_KEY)
def test_each_key_gives_a_model_with_a_known_address_and_price(command, monkeypatch, key):
    write(".", {"tasks.csv": "input,expected\na,b\n"})
    monkeypatch.setenv(key, KEY)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "http://127.0.0.1")
    output = command("init").stdout
    assert f"since {key} is set" in output and "To do" not in output


def test_with_no_key_it_says_what_to_do_and_a_local_model_needs_none(command):
    assert "No API key is set" in command("init", "a").stdout
    assert (
        "To do" not in command("init", "b", "--model", "qwen3:8b", "--base-url", "http://127.0.0.1/v1").stdout
    )
    assert written("b")["search"]["max_proposals"] and written("b")["models"]["agent"]["price"]["input"] == 0


def test_what_is_there_is_used_and_nothing_is_overwritten(command, tmp_path):
    code = 'import sys, anthropic\nask("claude-sonnet-4-5", sys.argv[1], "claude-haiku-4-5")'
    table = "\ufeffTicket ID;Subject;Body;Notes;Queue\r\n1;Refund;Twice;n;billing\r\n2;Down;Help;n;tech\r\n"
    write(".", {"router/agent.py": code, "router/util.py": "", "Tickets.csv": table})
    output, config = command("init").stdout, written()
    assert config["agent"] == {"path": "router", "command": ["python3", "{agent}/agent.py", "{instruction}"]}
    assert config["tasks"]["columns"] == {
        "id": "ticket_id",
        "input": ["subject", "body"],
        "expected": "queue",
    }
    assert config["models"]["agent"] == {"name": "claude-sonnet-4-5", "also": {"claude-haiku-4-5": {}}}
    assert "Guessed" in output and "ANTHROPIC_API_KEY" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["Tickets.csv", "router", "siftloop.toml"]
    assert command("init", "--model", "gpt-5").returncode == 2 and written() == config


@pytest.mark.parametrize(
    ("answer", "grader"),
    [("4.5", "number"), ("007", "exact"), ("yes", "exact"), ({"a": 1}, "json"), ("word " * 20, "model")],
)
def test_the_grader_suits_the_answers(command, answer, grader):
    write(".", {"data/eval.jsonl": json.dumps({"question": "Why?", "answer": answer})})
    command("init")
    assert written()["tasks"]["grader"] == grader


@pytest.mark.parametrize(
    "files", [{"tasks.csv": b"\xff\xfe"}, {"tasks.csv": ""}, {"agent": "", "tasks/notes": "x"}]
)
def test_odd_files_are_kept(command, files):
    write(".", files)
    before = {name: Path(name).read_bytes() for name in files}
    assert command("init").returncode == 0
    assert before == {name: Path(name).read_bytes() for name in files}
