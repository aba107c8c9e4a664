"""Which agent `init` finds in a project as people really lay it out."""

import tomllib
from pathlib import Path

import pytest

from tests.support.project import write

ASKS = """\
import openai

def call_model(prompt):
    return openai.OpenAI().responses.create(input=prompt).output_text

def tidy(text):
    return text.strip()

async def answer(question, k=3):
    return tidy(call_model(question))
"""
SDK = """\
from agents import Agent, Runner, function_tool

@function_tool
def lookup(query):
    return index.query(query)

billing = Agent(name="Billing", tools=[lookup])
front_desk = Agent(name="Desk", handoffs=[billing])
"""
TOOL = "def search(query):\n    return web.invoke(query)\n\nTOOLS = [search]\n"
REPL = "from bot import answer\nwhile True:\n    print(answer(input('> ')))\n"
WEB = "from bot import answer\n@app.post('/')\ndef chat(request):\n    return answer(request.text)\n"


def found(command, files, *args):
    write(".", files)
    output = " ".join(command("init", *args).stdout.split())
    return tomllib.loads(Path("siftloop.toml").read_text()), output


@pytest.mark.parametrize(
    ("files", "path", "entry"),
    [
        ({"bot.py": ASKS}, ".", "bot:answer"),
        ({"bot.py": "\ufeff" + ASKS.replace("\n", "\r\n"), "broken.py": "def ("}, ".", "bot:answer"),
        ({"bot.py": ASKS, "main.py": REPL, "server.py": WEB, "tests/test_bot.py": ASKS}, ".", "bot:answer"),
        (
            {"pyproject.toml": "", "src/help/__init__.py": "", "src/help/core.py": ASKS},
            ".",
            "help.core:answer",
        ),
        ({"help/__init__.py": ASKS, "env/pyvenv.cfg": "", "env/lib/agent.py": ASKS}, ".", "help:answer"),
        ({"back/requirements.txt": "", "back/app/bot.py": ASKS}, "back", "app.bot:answer"),
        ({"desk.py": SDK, "server.py": WEB + "    await post()\n", "tools.py": TOOL}, ".", "desk:front_desk"),
        (
            {"help/__init__.py": "", "help/cli.py": "import argparse\nfrom . import x\n" + ASKS},
            ".",
            "help.cli:answer",
        ),
        ({"AGENTS.md": "For those who work on it.", "desk.py": SDK}, ".", "desk:front_desk"),
    ],
)
def test_a_function_is_found(command, files, path, entry):
    assert found(command, files)[0]["agent"] == {"path": path, "entry": entry}


def test_a_script_that_reads_its_task_stays_a_command(command):
    config, _ = found(command, {"main.py": f"import sys\n{ASKS}print(answer(sys.stdin.read()))"})
    assert config["agent"]["command"] == ["python3", "{agent}/main.py"]


def test_files_that_it_opens_in_place_are_laid_over_the_workspace(command):
    code = f"{ASKS}\nSYSTEM = open('./prompts/system.md').read()\nFAQ = Path('faq') / 'a.txt'"
    files = {"bot.py": code, "prompts/system.md": "", "faq/a.txt": "", "README.md": ""}
    assert found(command, files)[0]["agent"]["overlay"] == ["/faq", "/prompts/system.md"]


def test_the_names_in_dotenv_are_listed_and_no_value_is_copied(command):
    dotenv = 'OPENAI_API_KEY=sk-one\r\n# OLD=x\r\nexport CRM_URL = https://two\r\nPEM="a\r\nthree=\r\n"\r\nEMPTY=\r\n'
    _, output = found(command, {"bot.py": ASKS, ".env": dotenv})
    assert "it may need CRM_URL, PEM, EMPTY." in output
    assert not any(
        value in output + Path("siftloop.toml").read_text() for value in ("sk-one", "//two", "three")
    )


def test_the_starter_is_written_beside_other_code_only_with_what_was_looked_for(command):
    _, output = found(command, {"cmd/bot/main.go": "package main"})
    assert "None of yours was found, after looking for a script" in output and "AGENTS.md" in output


@pytest.mark.parametrize(
    ("files", "args", "cli", "model"),
    [
        (["AGENTS.md"], [], "codex", "gpt"),
        (["AGENTS.md"], ["--model", "claude-haiku-4-5"], "claude-code", "claude"),
        (["CLAUDE.md"], [], "claude-code", "claude"),
        (["GEMINI.md"], [], "gemini-cli", "gemini"),
        (["AGENTS.md", "CLAUDE.md"], ["--model", "gpt-5"], "codex", "gpt"),
        (["AGENTS.md", "bot.py"], ["--cli", "claude-code"], "claude-code", "claude"),
    ],
)
def test_a_repository_with_instructions_gets_a_coding_agent(
    command, git, monkeypatch, files, args, cli, model
):
    monkeypatch.setattr("shutil.which", lambda program: None)
    ordinary = {"main.py": "print(input())", "data/cities.csv": "a,b\n1,2\n", "go.mod": ""}
    config, output = found(command, {**dict.fromkeys(files, ASKS), **ordinary}, *args)
    assert config["agent"] == {"path": ".", "cli": cli} and config["models"]["agent"]["name"].startswith(
        model
    )
    assert config["tasks"]["path"] == "tasks.csv" and "from-git . --test 'go test ./...'" in output
    assert not Path("agent").exists() and not Path("tasks").exists()


def test_a_module_pasted_with_no_break_spaces_is_not_silently_taken_for_a_script(command):
    _, output = found(command, {"agent/bot.py": ASKS.replace("    return", "\xa0   return")})
    assert "Python cannot read it: invalid non-printable character U+00A0 (bot.py, line 4)" in output
