"""What the stand-in's three parts share."""

import json
from random import Random

from siftloop.core.tasks import Message

Use = tuple[str, dict[str, str]]
"""A tool's name, and its arguments."""


def text_of(message: Message) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def whim(messages: list[Message]) -> Random:
    """Chance that depends on the request alone, so the same request always gets the same reply."""
    return Random("\n".join(map(text_of, messages)))


def says(text: str) -> Message:
    return {"role": "assistant", "content": text}


def calls(text: str, *uses: Use) -> Message:
    tool_calls = [
        {
            "id": f"{name}_{index}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for index, (name, arguments) in enumerate(uses)
    ]
    return {**says(text), "tool_calls": tool_calls}
