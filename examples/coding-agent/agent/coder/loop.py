"""The large model calls tools until it is done."""

import os
from pathlib import Path

from coder import tools

MODEL = "claude-sonnet-5-5"
PROMPT = (Path(__file__).parents[1] / "prompt.md").read_text(encoding="utf-8")


def resolve(client, ticket, hints):
    messages = [{"role": "user", "content": f"{ticket}\n\nStart with these files:\n{hints}"}]
    for _ in range(int(os.environ.get("CODER_MAX_STEPS", "10"))):
        reply = client.messages.create(
            model=MODEL, max_tokens=16000, system=PROMPT, tools=tools.DESCRIPTIONS, messages=messages
        )
        calls = [block for block in reply.content if block.type == "tool_use"]
        if not calls:
            return "".join(block.text for block in reply.content if block.type == "text")
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": tools.call(call.name, call.input)}
            for call in calls
        ]
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    return "Out of steps."
