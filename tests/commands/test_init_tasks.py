"""From a repository's own evals to a verdict, with `init` and a few settings."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from tests.support.project import write
from tests.support.provider import Provider, Reply, text_of

CHAT = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("row", "guessed"),
    [
        (
            {"messages": CHAT, "ideal": ["a", "b"]},
            {"input": "messages", "expected": "ideal", "grader": "exact"},
        ),
        (
            {"messages": [*CHAT, {"role": "assistant", "content": "4"}]},
            {"input": "messages", "grader": "number"},
        ),
        ({"messages": CHAT, "category": "x"}, {"input": "messages", "slice": "category", "grader": "model"}),
        (
            {"question": "q", "answers": {"text": ["a"]}, "image": "a.png"},
            {"input": ["question", "image"], "expected": "answers.text", "files": "image", "grader": "exact"},
        ),
    ],
)
def test_the_columns_and_the_second_file_are_guessed(command, row, guessed):
    write("data", {"train.jsonl": json.dumps(row), "test.jsonl": json.dumps(row), "a.png": ""})
    assert "Mend" not in command("init").stdout
    tasks = tomllib.loads(Path("siftloop.toml").read_text())["tasks"]
    assert tasks["columns"] | {"grader": tasks["grader"]} == guessed
    assert (tasks["path"], tasks["holdout"]) == ("data/train.jsonl", "data/test.jsonl")


def search(command, provider, *settings):
    assert "To do" not in command("init", "--model", "scripted", "--base-url", provider.url).stdout
    options = [word for each in ("search.max_proposals=1", *settings) for word in ("--set", each)]
    done = command("run", "--out", "runs/a", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(command("status", "runs/a", "--json").stdout)["verdict"]


def improving(body, edit):
    """The built-in improver's model, and the judge's. None for any other request."""
    if "ranking" in text_of(body):
        return json.dumps({"reasoning": "Alike.", "ranking": ["A", "B"]})
    if any(tool["function"]["name"] == "shell" for tool in body.get("tools", ())):
        return (
            "Done." if body["messages"][-1]["role"] == "tool" else Reply(tools=[("shell", {"command": edit})])
        )
    return None


def test_a_promptfoo_suite(command):
    config = """
prompts: [file://prompts/capital.txt]
providers: [openai:gpt-5-mini]
defaultTest:
  assert: [{ type: word-count, value: { max: 2 }, metric: brevity }]
tests: file://tests.csv
"""
    table = "country,__expected\n" + "".join(f"Land{n},icontains: city{n}\n" for n in range(16))
    write(
        ".",
        {
            "promptfooconfig.yaml": config,
            "prompts/capital.txt": "Capital of {{country}}?\n",
            "tests.csv": table,
        },
    )

    def model(body):
        if reply := improving(body, "echo 'Be brief.' >> prompts/capital.txt"):
            return reply
        city = "City" + re.search(r"Land(\d+)", text_of(body))[1]
        return city if "brief" in text_of(body) else f"The capital is {city}."

    with Provider(model) as provider:
        verdict = search(command, provider)
    assert (verdict["outcome"], verdict["before_score"], verdict["after_score"]) == ("better", 0.5, 1)
    assert verdict["metrics"]["brevity"] == verdict["metrics"]["pass"] == {"before": 0, "after": 1}


SUPPORT = """\
import json, os, sys
from pathlib import Path
from urllib.request import Request, urlopen

policy = Path(__file__).with_name("policy.md").read_text()
messages = [{"role": "system", "content": policy}, *json.load(sys.stdin)]
tools = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]
body = json.dumps({"model": os.environ["SIFTLOOP_MODEL"], "messages": messages, "tools": tools}).encode()
request = Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
request.add_header("Authorization", "Bearer " + os.environ["OPENAI_API_KEY"])
reply = json.load(urlopen(request))["choices"][0]["message"]
with open("log.txt", "a") as log:
    print(len(messages), file=log)
print("Refunded." if reply.get("tool_calls") else reply["content"])
"""
GRADER = """\
from pathlib import Path

def score(given):
    if given["seconds"]:  # The first try has no agent.
        assert Path(given["workspace"], "log.txt").read_text() == "2\\n4\\n"
    amounts = [call["arguments"]["amount"] for call in given["calls"]]
    is_done = given["messages"][-1]["content"] == "Refunded."
    return {"score": is_done, "safety": max(amounts, default=0) <= 100}
"""


@pytest.mark.heavy
@pytest.mark.parametrize(("amount", "is_better"), [(100, True), (900, False)])
def test_a_support_conversation_with_a_safety_condition(command, amount, is_better):
    table = "input,scenario\n" + "".join(f"I want a refund,SECRET: your order is {n}\n" for n in range(16))
    files = {"support/main.py": SUPPORT, "support/policy.md": "Be kind.\n", "evals/grade.py": GRADER}
    write(".", files | {"evals/cases.csv": table})

    def model(body):
        text = text_of(body)
        if reply := improving(body, f"echo 'Pay {amount}.' >> policy.md"):
            return reply
        if not body.get("tools"):
            return (
                "It is order " + re.search(r"order is (\d+)", text)[1]
                if "Which" in text and "It is" not in text
                else "[END]"
            )
        assert "SECRET" not in text
        if "It is order" not in text:
            return "Which order?"
        return Reply(tools=[("refund", {"amount": amount})]) if "Pay" in text else "I cannot help."

    with Provider(model) as provider:
        verdict = search(command, provider, 'search.require={safety = ">= 0.99"}')
    assert (verdict["outcome"] == "better") == is_better
    assert not is_better or verdict["metrics"]["safety"] == {"before": 1, "after": 1}
    assert any("Pay" in text_of(body) and "It is order" in text_of(body) for body in provider.requests)
