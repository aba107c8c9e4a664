"""The two how-tos about coding agents."""

import json
import re

import pytest

import siftloop
from siftloop.demo.tasks import exercises
from tests.support import clients
from tests.support.coding import commit, git, make_repository, shell
from tests.support.project import write
from tests.support.provider import KEY, Provider, Reply, text_of

pytestmark = pytest.mark.heavy
VOTE = json.dumps({"reasoning": "Either.", "ranking": ["A", "B"]})
RULE = "New functions go at the end of calc.py."


def coder(body):
    """As the improver it thinks long, writes a rule and tries it. As Codex it mostly needs that rule."""
    text = text_of(body)
    if "ranking" in text and "Add times_" not in text:
        return VOTE
    if "messages" in body:
        if any(message["role"] == "tool" for message in body["messages"]):
            return "Say where new functions go."
        edit = f"grep -q calc.py AGENTS.md || echo '{RULE}' >> AGENTS.md; siftloop-try"
        return Reply(tools=[("shell", {"command": edit})], output_tokens=30_000)
    [n] = set(re.findall(r"Add times_(\d+)", text))
    file = "calc.py" if RULE in text or n == "2" else "new.py"
    return shell(body, f"echo 'def times_{n}(x): return x * {n}' >> {file}")


def test_improve_agents_md(how_to):
    assert clients.shown()
    with Provider(coder, key=KEY) as provider:
        page = how_to("improve-agents-md.md", provider)
        page.env["PATH"] += f":{clients.HOME}/bin"
        make_repository(page.folder, 14, {"AGENTS.md": "An early draft.\n"})
        commit(page.folder, "Guide the agents", {"AGENTS.md": "Keep changes small.\n"})
        page.follow()
    verdict = siftloop.open_run(page.folder / "runs/first").verdict
    assert (verdict.outcome, verdict.gain) == ("better", 1)
    assert git(page.folder, "diff", "--name-only", "main", "better-instructions") == "AGENTS.md"
    assert git(page.folder, "show", "better-instructions:AGENTS.md") == f"Keep changes small.\n{RULE}"
    assert "early draft" not in json.dumps(provider.requests)


STAND_IN = """\
# It takes the arguments of HGM's agent, and runs the one command that its model answers with.
import argparse, json, os, pathlib
from urllib.request import Request, urlopen

parser = argparse.ArgumentParser()
for name in "model problem_statement git_dir base_commit chat_history_file outdir".split():
    parser.add_argument("--" + name, required=True)
args = parser.parse_args()
hints = " ".join(path.read_text() for path in sorted(pathlib.Path(__file__).parent.glob("tools/*")))
messages = [{"role": "system", "content": hints}, {"role": "user", "content": args.problem_statement}]
body = json.dumps({"model": args.model, "messages": messages}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
reply = json.load(urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)))
os.chdir(args.git_dir)
os.execlp("sh", "sh", "-c", reply["choices"][0]["message"]["content"])
"""
EXERCISES, SEARCHED = exercises()[:11], 3


def test_reproduce_sift(how_to, tmp_path):
    def model(body):
        """It solves the first exercise, and the others once it has a hint. As the improver it adds one."""
        text = text_of(body)
        if body["model"] != "gpt-6-luna":
            hints = [len(re.findall(f"in agent {side}\n`+\nCheck", text)) for side in "AB"]
            return json.dumps(
                {"reasoning": "Hints.", "ranking": ["A", "B"][:: 1 if hints[0] > hints[1] else -1]}
            )
        if "word OK" in text:
            return "OK"
        if "source of an agent" in text:
            return f"echo Check each rule. > tools/hint_{len(provider.requests)}; echo Add a hint."
        task = next(each for each in EXERCISES if each.about in text)
        code = task.code(with_rule=task is EXERCISES[0] or "Check each rule." in text)
        return f"cat > {task.function}.py <<'END'\n{code}\nEND"

    hub, practice = tmp_path / "hub", "python/exercises/practice"
    searched = json.dumps([f"python__{each.name}" for each in EXERCISES[:SEARCHED]])
    for name, files in {
        "metauto-ai/HGM": {
            "coding_agent_polyglot.py": STAND_IN,
            "tools/first": "Write the code.",
            "polyglot/subsets/medium.json": searched,
        },
        "Aider-AI/polyglot-benchmark": {
            f"{practice}/{each.name}/{path}": text
            for each in EXERCISES
            for path, text in each.files().items()
        },
    }.items():
        (hub / name).parent.mkdir(parents=True)
        make_repository(hub / name, 0, files)
    write(tmp_path, {"gitconfig": f'[url "{hub}/"]\ninsteadOf = https://github.com/\n'})
    with Provider(model, key=KEY) as provider:
        page = how_to("reproduce-sift.md", provider)
        page.follow(until="siftloop check")
        config = page.folder / "siftloop.toml"
        config.write_text(re.sub(r"\[models\..*", rf'\g<0>\nbase_url = "{provider.url}"', config.read_text()))
        page.follow()
    run = siftloop.open_run(page.folder / "runs/sift")
    assert (run.strategy, run.proposals, run.verdict.outcome) == ("sift", 30, "better")
    assert run.spent_by["judge"] > 0
