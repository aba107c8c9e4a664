"""examples/coding-agent, on the real `anthropic` SDK, a scripted model and a repository made here."""

import subprocess

import pytest

from tests.support.package_index import serve_index, wheel
from tests.support.project import cli, write
from tests.support.provider import KEY, Provider, Reply, text_of

pytestmark = pytest.mark.heavy
ADVICE = "Run scaffold for a new function."
TEST = """import unittest, shop
class Test(unittest.TestCase):
    def test(self): self.assertEqual(shop.times_{0}(2), 2 * {0})
"""
SCAFFOLD = "import sys\nprint(f'def times_{sys.argv[1]}(x): return {sys.argv[1]} * x')"


def make_history(repo, commits):
    def commit(message, files):
        write(repo, files)
        for words in (["add", "."], ["commit", "-qm", message]):
            subprocess.run(
                ["git", "-c", "user.name=t", "-c", "user.email=t@t.invalid", *words], cwd=repo, check=True
            )

    subprocess.run(["git", "init", "-q", repo], check=True)
    commit("Start", {"shop.py": (code := "")})
    for n in range(2, 2 + commits):
        code += f"def times_{n}(x): return {n} * x\n"
        commit(f"Add a function that multiplies by {n}", {"shop.py": code, f"test_{n}.py": TEST.format(n)})


def claude(body):
    """As a coder it succeeds only when advised, and only with a tool that it has to install first."""
    text, turn = text_of(body), len(body["messages"]) // 2
    if body["model"] == "claude-haiku-5-5":
        return "shop.py"
    if "source of an agent" in text:
        edit = Reply(tools=[("shell", {"command": f"echo '{ADVICE}' >> prompt.md"})])
        return [edit, "Tell it about scaffold."][turn]
    if ADVICE not in text:
        return "I cannot."
    factor = text.partition("multiplies by ")[2].split()[0]
    install = Reply(tools=[("install", {"package": "scaffold"})])
    return [
        install,
        Reply(tools=[("run", {"command": f"python3 -m scaffold {factor} >> shop.py"})]),
        "Done.",
    ][turn]


def test_a_search_on_past_commits(example, search, tmp_path):
    folder = example("coding-agent")
    make_history(tmp_path / "shop", 4)
    mined = cli("tasks", "from-git", tmp_path / "shop", "--test", "python -m unittest {tests}", cwd=folder)
    assert "4 of the 4 commits" in mined.stdout, mined.stderr

    with Provider(claude, key=KEY) as provider, serve_index(wheel("scaffold", 1, SCAFFOLD)) as index:
        settings = {
            "models.agent.base_url": provider.root,
            "sandbox.allow_hosts": [index.host],
            "search.strategy": "best-of-n",
            "search.judge": False,
            "search.max_proposals": 1,
            "search.workers": 2,
            "agent.env.PIP_INDEX_URL": index.env["PIP_INDEX_URL"],
        }
        status = search(folder, settings, {"ANTHROPIC_API_KEY": KEY})

    verdict = status["verdict"]
    assert (status["best"], verdict["before_score"], verdict["after_score"]) == ("c1", 0, 1), status
    assert len(index.downloads) >= verdict["tasks"] == 2
    assert {body["model"] for body in provider.requests} == {"claude-sonnet-5-5", "claude-haiku-5-5"}
    assert any("our review bot" in text_of(body) for body in provider.requests)
    assert cli("export", "run", "best", cwd=folder).returncode == 0
    assert ADVICE in (folder / "best/prompt.md").read_text()
