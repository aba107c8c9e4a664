"""A repository with instructions and a history of fixes, and a scripted model for the real coding agents."""

import json
import re
import subprocess

from tests.support.project import write
from tests.support.provider import Reply

SUITE = """\
import unittest

import calc


class Tests(unittest.TestCase):
    def test_it(self):
        self.assertEqual(calc.times_{n}(2), {n} * 2)
"""


def git(folder, *args):
    identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *args], cwd=folder, text=True).strip()


def commit(folder, message, files=None):
    write(folder, files or {})
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", message)


def make_repository(folder, fixes, first=None):
    """Each fix adds a function to calc.py, with its test."""
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-q", "--initial-branch=main")
    commit(folder, "Start", {"calc.py": (code := ""), "tests/__init__.py": "", **(first or {})})
    for n in range(2, 2 + fixes):
        code += f"def times_{n}(x): return x * {n}\n"
        commit(folder, f"Add times_{n}", {"calc.py": code, f"tests/test_{n}.py": SUITE.format(n=n)})
    return folder


def shell(body, command, said="Done."):
    """A call of the client's own shell tool, and once its result is there, the last word."""
    asked = json.dumps(body)
    if re.search(r'"(tool_result|function_call_output|functionResponse)"', asked):
        return Reply(said)
    if "contents" in body:
        return Reply(tools=[("run_shell_command", {"command": command})])
    return Reply(
        tools=[("exec_command", {"cmd": command}) if "input" in body else ("Bash", {"command": command})]
    )
