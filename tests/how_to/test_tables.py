"""The three how-tos about a ticket router, on the model-written tickets of the example."""

import csv
import json
import re

import pytest
import yaml

import siftloop
from tests.support.coding import commit, git
from tests.support.pages import ROOT
from tests.support.project import write
from tests.support.provider import KEY, Failure, Provider, Reply, text_of

pytestmark = pytest.mark.heavy
_LINES = (ROOT / "examples/ticket-router/tickets.csv").read_text(encoding="utf-8-sig").splitlines()[3:]
TICKETS = {row[3]: row[4] for row in csv.reader(_LINES, delimiter=";")}
QUESTION = "Which team should get this ticket: access, billing, defects or sales?"
RULE = "Reply with the name alone."
QUICK_AGENT = f"""\
import json, os, sys
from urllib.request import Request, urlopen

PROMPT = "{QUESTION}"

messages = [{{"role": "system", "content": PROMPT}}, {{"role": "user", "content": sys.stdin.read()}}]
body = json.dumps({{"model": "gpt-6-luna", "messages": messages}}).encode()
headers = {{"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}}
reply = urlopen(Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
print(json.load(reply)["choices"][0]["message"]["content"])
"""


def model(body):
    """It knows each ticket's team, but mostly answers in a sentence. As the improver, it forbids that."""
    text = text_of(body)
    if body.get("tools"):
        if any(message["role"] == "tool" for message in body["messages"]):
            return "Ask for the team's name alone, since the failures were right but wordy."
        return Reply(tools=[("shell", {"command": f"sed -i 's/sales?\"/sales? {RULE}\"/' *.py"})])
    if "ranking" in text:
        return json.dumps({"reasoning": "Either.", "ranking": ["A", "B"]})
    ticket = text.rpartition("\n")[2].strip()
    team = TICKETS.get(ticket) or ("billing" if "charged" in ticket else "access")
    return team if RULE in text or team == "billing" else f"This one is for the {team} team."


def add_tickets(folder, count):
    with (folder / "tasks.csv").open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(list(TICKETS.items())[:count])


def set_up(page, agent=QUICK_AGENT):
    write(page.folder, {"agent/main.py": agent, "tasks.csv": "input,expected\n"})
    add_tickets(page.folder, 24)
    page.run("siftloop init")


def test_improve_a_prompt(how_to):
    with Provider(model, key=KEY) as provider:
        page = how_to("improve-a-prompt.md", provider)
        page.follow(until="siftloop init")
        add_tickets(page.folder, 22)
        page.follow()
    assert siftloop.open_run(page.folder / "runs/first").verdict.outcome == "better"
    assert RULE in (page.folder / "better-agent/router.py").read_text()
    assert (page.folder / "runs/first/report.html").is_file()


def test_gate_a_pull_request(how_to, tmp_path):
    with Provider(model, key=KEY) as provider:
        page = how_to("gate-a-pull-request.md", provider)
        folder = page.folder
        set_up(page, QUICK_AGENT.replace(QUESTION, f"{QUESTION} {RULE}"))
        git(folder, "init", "-q", "--initial-branch=main")
        commit(folder, "Add the router")
        git(folder, "checkout", "-qb", "shorter")
        commit(folder, "Shorten the prompt", {"agent/main.py": QUICK_AGENT})
        page.follow(until="### siftloop", status=1)
        workflow = yaml.safe_load((folder / ".github/workflows/siftloop.yml").read_text())
        checkout, *_, compare, post = workflow["jobs"]["compare"]["steps"]
        write(tmp_path, {"bin/gh": '#!/bin/sh\n[ "$1 $2 $3 $4" = "pr comment 7 --body-file" ] && cat "$5"\n'})
        (tmp_path / "bin/gh").chmod(0o755)
        runner = {"RUNNER_TEMP": str(tmp_path), "NUMBER": "7", "PATH": f"{tmp_path}/bin:{page.env['PATH']}"}

        def open_pull_request(branch, status):
            """As GitHub does: merges the branch into its base, and runs the steps on a shallow clone."""
            git(folder, "checkout", "-qB", "merge", "main")
            git(folder, "merge", "-q", "--no-ff", "--no-edit", branch)
            page.folder = tmp_path / branch
            git(
                folder,
                "clone",
                "-q",
                f"--depth={checkout['with']['fetch-depth']}",
                folder.as_uri(),
                page.folder,
            )
            page.run(compare["run"], status, **runner)
            page.run(post["run"], **runner)

        open_pull_request("shorter", status=1)
        assert "Right answers fell" in page.printed and "tasks.metric" not in page.printed
        page.follow()
        calls = len(provider.requests)
        git(folder, "checkout", "-qb", "docs", "main")
        commit(folder, "Describe it", {"README.md": "A router.\n"})
        open_pull_request("docs", status=0)
        assert not page.printed and len(provider.requests) == calls


def test_resume_a_paused_run(how_to):
    def no_credit(body):
        """From the fourth trial of the first child on."""
        if sum(RULE in text_of(each) and not each.get("tools") for each in provider.requests) > 3:
            return Failure(429, "You exceeded your current quota.", "insufficient_quota")
        return None

    with Provider(model, key=KEY, faults=no_credit) as provider:
        page = how_to("resume-a-paused-run.md", provider)
        set_up(page)
        page.run("siftloop run --out runs/first", status=3)
        page.follow(until="siftloop resume")
        remedies = " ".join(re.findall(r"`(--set [^`]+)`", page.text))
        remedies = remedies.replace("URL", provider.url).replace("MODEL", "gpt-6.2-sol")
        remedies += f" --set models.improver.base_url={provider.url} --set search.workers=1"
        page.run(f"cp -r runs/first runs/copy; siftloop resume runs/copy {remedies}", status=3)
        provider.faults = None
        page.follow()
    assert siftloop.open_run(page.folder / "runs/first").verdict.outcome == "better"
