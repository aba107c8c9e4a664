"""A tiny real project: sums in a CSV, and a shell agent whose skill is a number in a file.

The agent asks its model, but trusts the answer only for sums up to its skill. The improver raises that.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.support.provider import text_of

AGENT = """\
import json, os, sys
from urllib.parse import urlsplit
from http.client import HTTPConnection

question = sys.stdin.read()
url = urlsplit(os.environ["OPENAI_BASE_URL"])
connection = HTTPConnection(url.netloc)
body = {"model": sys.argv[1], "max_tokens": 50, "messages": [{"role": "user", "content": question}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
connection.request("POST", url.path + "/chat/completions", json.dumps(body), headers)
answer = json.load(connection.getresponse())["choices"][0]["message"]["content"]
skill = int(open(os.path.join(os.path.dirname(__file__), "skill.txt")).read())
print(answer if int(answer) <= skill else "no idea")
"""
IMPROVER = """\
echo $(( $(cat skill.txt) + 15 )) > skill.txt
od -An -N4 -tx4 /dev/urandom > salt.txt
echo "Raise the skill."
"""
OFFLINE_AGENT = """\
read -r question
if [ $(($question)) -le "$(cat "$1/skill.txt")" ]; then echo $(($question)); else echo no idea; fi
"""


def adder(body):
    """The model: it adds, and as a judge it prefers the higher skill."""
    text = text_of(body)
    if "ranking" in text:
        skills = [int(skill) for skill in re.findall(r"skill.txt in agent .\n`+\n(\d+)", text)] or [0, 0]
        return json.dumps(
            {"reasoning": "Skill.", "ranking": ["A", "B"][:: 1 if skills[0] >= skills[1] else -1]}
        )
    return str(sum(map(int, text.split("+"))))


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def make_project(folder, provider=None, *, rows=24, files=None, **tables):
    """Writes the project and gives its configuration's path. `tables` are merged into the configuration.

    With no provider nothing calls a model, and the agent is a shell script.
    """
    config = {
        "search": {"budget_usd": 1, "strategy": "sift", "workers": 2, "max_proposals": 3},
        "agent": {"path": "agent", "command": ["sh", "{agent}/main.sh", "{agent}"]},
        "tasks": {"path": "tasks.csv"},
        "improver": {"command": ["sh", "improve.sh"]},
    }
    agent = {"agent/main.sh": OFFLINE_AGENT}
    if provider:
        config["models"] = {"agent": provider.model(max_output_tokens=200)}
        config["agent"]["command"] = ["python3", "-S", "{agent}/main.py", "{model}"]
        agent = {"agent/main.py": AGENT}
    for name, table in tables.items():
        merged = config.get(name, {}) | table
        config[name] = {key: value for key, value in merged.items() if value is not None}
    sums = "".join(f"t{n},{n}+1,{n + 1}\n" for n in range(rows))
    write(
        folder,
        {
            **agent,
            "agent/skill.txt": "4\n",
            "improve.sh": IMPROVER,
            "tasks.csv": f"id,input,expected\n{sums}",
            "siftloop.toml": "".join(f"{name} = {toml(table)}\n" for name, table in config.items()),
            **(files or {}),
        },
    )
    return Path(folder, "siftloop.toml")


def start_cli(*args, cwd=None, env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "siftloop", *map(str, args)],
        cwd=cwd,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def cli(*args, **options):
    """Runs the real command. No outcome may show a traceback."""
    process = start_cli(*args, **options)
    stdout, stderr = process.communicate()
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)
