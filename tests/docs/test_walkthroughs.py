"""What a new user types, run as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import siftloop
from tests.support.pages import PAGES, ROOT, blocks
from tests.support.project import AGENT, adder, make_project, write
from tests.support.provider import KEY, Provider, Reply, text_of


def model(body):
    """It adds and judges, and as the improver it raises the skill, at a price that soon ends the search."""
    if not body.get("tools"):
        return "OK" if "word OK" in text_of(body) else adder(body)
    if any(message["role"] == "tool" for message in body["messages"]):
        return Reply("Trust the model with larger sums.", output_tokens=4000)
    return Reply(tools=[("shell", {"command": "echo 100 > skill.txt"})], output_tokens=4000)


def test_the_readme_leads_from_an_agent_and_a_table_to_a_report(tmp_path):
    agent = AGENT.replace("sys.argv[1]", '"gpt-5-pro"')
    sums = "".join(f"{n}+1,{n + 1}\n" for n in range(16))
    write(tmp_path, {"agent/main.py": agent, "agent/skill.txt": "4", "tasks.csv": f"input,expected\n{sums}"})
    [script] = [block for block in blocks(ROOT / "README.md", "sh") if "siftloop init" in block]
    with Provider(model, key=KEY) as provider:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": provider.url}
        done = subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert siftloop.open_run(tmp_path / "runs/first").verdict.after_score == 1
    assert (tmp_path / "runs/first/report.html").is_file()
    assert "+100" in (tmp_path / "better-agent.diff").read_text()


def test_the_python_page_runs(tmp_path, monkeypatch):
    search = {"strategy": "best-of-n", "max_proposals": 1}
    make_project(tmp_path, rows=20, search=search, files={"improve.sh": "echo 100 > skill.txt"})
    monkeypatch.chdir(tmp_path)
    for block in blocks(ROOT / "docs/api.md", "python"):
        exec(block, {})
    assert Path("better-agent/skill.txt").read_text() == "100\n" and Path("trials.csv").is_file()


def test_the_readme_lists_every_page_and_only_real_make_targets():
    readme = (ROOT / "README.md").read_text()
    pages = [page.relative_to(ROOT) for page in PAGES if page.is_relative_to(ROOT / "docs")]
    assert not [page for page in pages if f"({page})" not in readme]
    for target in re.findall(r"(?m)^make (\w+)", readme):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
