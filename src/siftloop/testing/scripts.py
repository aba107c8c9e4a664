"""A project whose tasks are shell scripts, and a scripted model for them, on loopback."""

import asyncio
import secrets
from typing import Any

from aiohttp import web

KEY = "sk-made-up-" + secrets.token_hex(16)
CALL_USD = 0.001
ASK = """\
import json, os, sys, urllib.request
body = {"model": "scripted", "max_tokens": 50, "messages": [{"role": "user", "content": sys.argv[1]}]}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
print(json.load(reply)["choices"][0]["message"]["content"])
"""
NAP = f"600.{secrets.randbelow(10**9)}"
"""Tells this suite's sleepers from any others."""
SCRIPTS = {
    "right": "echo yes",
    "wrong": "echo no",
    "asks": "python3 -S /agent/ask.py yes",
    "slow model": "python3 -S /agent/ask.py slow",
    "refused": "python3 -S /agent/ask.py refuse",
    "crashes": "echo broken >&2; exit 3",
    "sleeps": f"setsid sleep {NAP} & sleep {NAP}",
    "data": "cat /agent/facts/deep/answer.txt",
    "looks": "env; echo $OPENAI_API_KEY >&2",
    "stranger": "OPENAI_API_KEY=sk-job-made-up python3 -S /agent/ask.py yes",
}
PLUG_IN = """\
from siftloop import *
from contract_rules import SCRIPTS

class Scripts:
    asks_model = True

    def __init__(self, config):
        self.config, self.prepared = config, set()

    def load(self, path):
        plain = [Task(id=id, instruction=text, assets={"key": path}) for id, text in SCRIPTS.items()]
        return [
            *plain,
            Task(id="judged", instruction="echo yes"),
            Task(id="judge refuses", instruction="echo refuse"),
            Task(id="declares", instruction="echo yes", assets={"key": path}, cpus=1, memory_mb=512),
            Task(id="late", instruction="sleep 60", timeout_s=0.3),
            Task(id="excused", instruction=SCRIPTS["slow model"], assets={"key": path}, timeout_s=3),
        ]

    async def prepare(self, tasks, sandbox):
        self.prepared |= {task.id for task in tasks}
        return Readiness()

    async def pose(self, task):
        assert task.id in self.prepared
        return Setting()

    async def solve(self, task, box):
        return Exit(0)

    async def grade(self, task, attempt):
        answer = attempt.exit.stdout.decode().strip()
        if not task.assets:
            return Grade({task.id: float(await attempt.ask("", answer) == "yes")})
        return Grade({task.id: float(answer == (task.assets["key"] / "answer.txt").read_text())})
"""
FILES = {
    "contract_scripts.py": PLUG_IN,
    "contract_rules.py": f"SCRIPTS = {SCRIPTS!r}",
    "set/answer.txt": "yes",
    "agent/ask.py": ASK,
    "agent/facts/deep/answer.txt": "yes",
}


class EchoModel:
    def __init__(self) -> None:
        self.calls = 0
        self.app = web.Application()
        self.app.router.add_post("/v1/chat/completions", self._reply)

    async def _reply(self, request: web.Request) -> web.Response:
        self.calls += 1
        text = (await request.json())["messages"][-1]["content"]
        if text == "refuse" or request.headers["Authorization"] != f"Bearer {KEY}":
            error = {"message": "Incorrect API key", "code": "invalid_api_key"}
            return web.json_response({"error": error}, status=401)
        if text == "slow":
            text = await asyncio.sleep(3.5, "yes")
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
        return web.json_response({"model": "scripted", "choices": [choice], "usage": usage})


def configuration(address: str) -> dict[str, Any]:
    model = {"name": "scripted", "base_url": f"{address}/v1", "api_key_env": "CONTRACT_KEY"}
    return {
        "agent": {"path": "agent", "command": ["sh"], "data": ["facts"]},
        "tasks": {"path": "set", "benchmark": "contract_scripts:Scripts"},
        "models": {"agent": model | {"max_output_tokens": 50, "price": {"input": 100, "output": 100}}},
    }
