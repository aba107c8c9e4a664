"""A support agent on OpenAI's Agents SDK, laid out as its owners would, with a table of `messages`."""

import json
import re

from tests.support.provider import Reply, text_of

RULE = "Reply with the status alone."
_PACKAGE = {
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\ndependencies = ["openai-agents==0.30.0"]\n',
    ".env": "OPENAI_API_KEY=sk-made-up-0123456789\nORDERS_URL=https://orders.invalid\n",
    ".gitignore": ".env\n",
    "src/support/__init__.py": "",
    "src/support/prompt.md": "You help customers of a shop.\n",
    "src/support/tools.py": '''\
from agents import function_tool


@function_tool
def order_status(number: int) -> str:
    """Where an order is."""
    return ("packed", "shipped", "delivered")[number % 3]
''',
    "src/support/agent.py": """\
from importlib.resources import files

from agents import Agent, Runner

from support.tools import order_status

prompt = files("support").joinpath("prompt.md").read_text()
agent = Agent(name="Support", instructions=prompt, tools=[order_status])


async def answer(messages: list[dict]) -> str:
    print("Answering", len(messages), "messages")
    return (await Runner.run(agent, messages)).final_output
""",
}


def package(rows):
    def row(n):
        turns = [
            "Hello.",
            "How can I help?",
            f"Where is order {n}?",
            ("packed", "shipped", "delivered")[n % 3],
        ]
        roles = ("user", "assistant") * 2
        return {
            "messages": [{"role": role, "content": text} for role, text in zip(roles, turns, strict=True)]
        }

    return _PACKAGE | {"evals/support.jsonl": "".join(f"{json.dumps(row(n))}\n" for n in range(rows))}


def model(body):
    """It looks an order up, and is brief only if told to be. As the improver it tells it so."""
    text = text_of(body)
    if "source of an agent" in text:
        edit = Reply(tools=[("shell", {"command": f"echo '{RULE}' >> src/support/prompt.md"})])
        return "Ask for the status alone." if len(body["messages"]) > 2 else edit
    if "ranking" in text:
        return json.dumps({"reasoning": "Either.", "ranking": ["A", "B"]})
    if status := body["input"][-1].get("output"):
        return status if RULE in text else f"Your order is {status}."
    return Reply(tools=[("order_status", {"number": int(re.findall(r"order (\d+)", text)[-1])})])
