"""A Python function as the agent."""

import json
import subprocess
import sys

import pytest

import siftloop
from siftloop.jobs import entry_command, trial
from siftloop.store.folder import RunFolder
from tests.support.package_index import serve_index, wheel
from tests.support.project import make_project, write


def call(folder, code, given="é?", entry="bot:answer"):
    write(folder, {"agent/bot.py": code, "workspace/bot.py": "raise SystemExit('the wrong one')"})
    kind, text = ("text", given) if isinstance(given, str) else ("json", json.dumps(given))
    command = [sys.executable, "-S", entry_command.__file__, folder / "agent", entry, kind]
    return subprocess.run(command, input=text, cwd=folder / "workspace", capture_output=True, text=True)


@pytest.mark.parametrize(
    ("code", "given", "printed"),
    [
        ("def answer(text): print('log'); return text", "é?", "é?"),
        ("import os\nos.system('echo log')\ndef answer(text): return type(text).__name__", "[1]", "str"),
        ("async def answer(messages): return messages[-1]['content']", [{"content": "hi"}], "hi"),
        ("def answer(row, k=2): return {'a': row['x'], 'b': True}", {"x": "é"}, '{"a": "é", "b": true}'),
        ("def answer(body, subject): return subject + body", {"subject": "a", "body": "b", "c": 1}, "ab"),
        ("def answer(*, text): return 4", "x", "4"),
        ("def answer(text): yield from 'ab'", "x", "ab"),
        ("async def answer(text): yield 'a'; yield 'b'", "x", "ab"),
        ("def answer(m): return [*m, {'role': 'assistant', 'content': 'yes'}]", [{"role": "user"}], "yes"),
        ("import enum\ndef answer(text): return enum.Enum('Q', {'A': 'billing'}).A", "x", "billing"),
        ("import dataclasses as d\ndef answer(t): return d.make_dataclass('R', ['n'])(1)", "x", '{"n": 1}'),
        ("def answer(text): pass", "x", ""),
    ],
)
def test_what_it_gets_and_what_becomes_the_answer(tmp_path, code, given, printed):
    done = call(tmp_path, code, given)
    assert (done.returncode, done.stdout) == (0, printed), done.stderr


@pytest.mark.parametrize(
    ("code", "entry", "cause"),
    [
        ("", "bots.core:answer", "no module bots.core"),
        ("import absent", "bot:answer", "No module named 'absent'"),
        ("", "bot:answer", "has no answer"),
        ("answer = 'text'", "bot:answer", "is a str"),
        ("def answer(row): return object()", "bot:answer", "returned a object"),
        ("def answer(a, b): pass", "bot:answer", "needs a, b, but the task's input has a"),
    ],
)
def test_the_last_line_names_a_mistake(tmp_path, code, entry, cause):
    done = call(tmp_path, code, {"a": 1}, entry)
    assert done.returncode == 1 and cause in done.stderr.splitlines()[-1]


def test_a_loose_module_in_a_folder_finds_its_neighbours(tmp_path):
    write(
        tmp_path, {"agent/app/core.py": "from util import answer", "agent/app/util.py": "answer = str.upper"}
    )
    assert call(tmp_path, "", entry="app.core:answer").stdout == "É?"


def test_a_function_in_a_src_package_is_improved_and_the_brief_says_what_it_is(tmp_path):
    code = "async def answer(row):\n    return eval(row['input']) if SKILL else 0\n\nSKILL = 0\n"
    project = make_project(
        tmp_path,
        rows=14,
        files={
            "agent/src/sums/__init__.py": "",
            "agent/src/sums/core.py": code,
            "improve.sh": "echo 'SKILL = 1' >> src/sums/core.py; echo $NOTE; cat",
        },
        agent={"command": None, "entry": "sums.core:answer"},
        tasks={"columns": {"input": ["input"]}},
        improver={"env": {"NOTE": "Switch it on."}},
        search={"max_proposals": 1},
    )
    run = siftloop.run(project, out=tmp_path / "run")
    told = RunFolder(run.path).state().search.candidates[1].rationale
    assert run.verdict.outcome == "better" and told.startswith("Switch it on.")
    assert "`sums.core:answer`" in told and "standard input" not in told and "What it returns" in told


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        ({"entry": "a:b"}, "Keep one of them"),
        ({"command": None}, "agent.command is missing"),
        ({"command": None, "entry": "agent/main.py"}, "module:function"),
        ({"command": None, "entry": "main.py:answer"}, "module:function"),
        ({"command": None, "entry": "absent:answer"}, "no module absent.*\n.*Check agent.entry"),
        ({"command": None, "cli": "claude"}, "Did you mean 'claude-code'"),
        ({"command": None, "cli": "codex"}, "No file .* matches agent.overlay"),
        ({"overlay": ["./AGENTS.md"]}, "matches nothing"),
    ],
)
def test_a_wrong_agent_table_is_explained(tmp_path, agent, cause):
    with pytest.raises(siftloop.InputError, match=cause):
        siftloop.evaluate(make_project(tmp_path, rows=2, agent=agent))


@pytest.mark.heavy
def test_a_large_package_is_compiled_once_and_its_start_is_checked_once(tmp_path, monkeypatch):
    code = "import glob\ndef answer(text): return bool(glob.glob('/agent/__pycache__/unused.*.pyc'))"
    files = {"agent/bot.py": code, "agent/unused.py": "x = 1\n" * 10_000, "agent/requirements.txt": "greeter"}
    files["tasks.csv"] = "input,expected\nx,true\n"
    project = make_project(tmp_path, files=files, agent={"command": None, "entry": "bot:answer"})
    launches, run_agent = [], trial.run_agent
    monkeypatch.setattr(trial, "run_agent", lambda *args: launches.append(args) or run_agent(*args))
    with serve_index(wheel("greeter", 1, "")) as index:
        for name, value in index.env.items():
            monkeypatch.setenv(name, value)
        assert (siftloop.evaluate(project).score, len(launches)) == (1, 2)
        assert (siftloop.evaluate(project).score, len(launches)) == (1, 3)
        write(tmp_path, {"agent/bot.py": "import absent"})
        with pytest.raises(siftloop.InputError, match="does not start"):
            siftloop.evaluate(project)
