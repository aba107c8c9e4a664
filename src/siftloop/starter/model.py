"""One conversation with a model, over OpenAI's chat completions or Anthropic's messages.

SIFTLOOP_MODEL names the model, and SIFTLOOP_API the protocol: `openai` (the default) or `anthropic`.
OPENAI_BASE_URL and OPENAI_API_KEY, or ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY, say how to reach it.
"""

from __future__ import annotations

import json
import os
import re
import time
from abc import ABC, abstractmethod
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

RETRY_WAITS_S = (1, 5, 20)
TIMEOUT_S = 7500  # above the two hours for which a gateway may hold a call
ANTHROPIC_MAX_TOKENS = 8192  # that protocol has no default
OVERFLOW = re.compile(
    r"context.(length|size|window|limit)|(prompt|input) is too long|request.too.large|input token count", re.I
)
THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.S)
FORGOTTEN = "\n\n(Your earliest steps no longer fit here and were removed. Their changes to files remain.)"


class ModelError(Exception):
    """The model cannot be reached, or refuses the request."""


class ContextOverflowError(ModelError):
    """The conversation is longer than the model can read."""


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: dict[str, Any] | None
    """None where the model sent no JSON object."""


class Reply(NamedTuple):
    text: str
    calls: list[ToolCall]
    cut_off: bool


class Chat(ABC):
    def __init__(self, model: str, prompt: str, instruction: str, tools: list[dict[str, Any]]) -> None:
        self.model, self.prompt, self.instruction, self.tools = model, prompt, instruction, tools
        self.messages: list[dict[str, Any]] = [{"role": "user", "content": instruction}]

    def ask(self) -> Reply:
        """Get the model's next reply, which joins the conversation."""
        while True:
            try:
                return self._exchange()
            except ContextOverflowError:
                if not self._forget_older_half():
                    raise

    def say(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})

    @abstractmethod
    def give_results(self, calls: list[ToolCall], results: list[str]) -> None: ...

    @abstractmethod
    def _exchange(self) -> Reply: ...

    def _forget_older_half(self) -> bool:
        """Cut only where a step starts, so that no tool result loses its call."""
        starts = [index for index, message in enumerate(self.messages) if message["role"] == "assistant"]
        if not starts:
            return False
        kept = self.messages[starts[(len(starts) + 1) // 2] :] if len(starts) > 1 else []
        self.messages = [{"role": "user", "content": self.instruction + FORGOTTEN}, *kept]
        return True


class OpenAIChat(Chat):
    def give_results(self, calls: list[ToolCall], results: list[str]) -> None:
        for call, result in zip(calls, results):
            self.messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

    def _exchange(self) -> Reply:
        base = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
        headers = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY') or 'none'}"}
        body = {
            "model": self.model,
            "messages": [{"role": "system", "content": self.prompt}, *self.messages],
            "tools": [{"type": "function", "function": tool} for tool in self.tools],
        }
        choice = (post(f"{base.rstrip('/')}/chat/completions", headers, body).get("choices") or [{}])[0]
        message = choice.get("message") or {}
        text = THINKING.sub("", message.get("content") or "").strip()
        calls = [self._read_call(raw, index) for index, raw in enumerate(message.get("tool_calls") or [])]
        if text or calls:
            # Some providers want their reasoning back; others refuse any field that they do not know.
            wanted = ("tool_calls", "reasoning_content", "reasoning_details")
            kept = {key: message[key] for key in wanted if message.get(key)}
            self.messages.append({"role": "assistant", "content": text, **kept})
        return Reply(text, calls, choice.get("finish_reason") == "length")

    def _read_call(self, raw: dict[str, Any], index: int) -> ToolCall:
        """Also mends `raw`, since servers refuse a history that holds a malformed call."""
        function = raw.setdefault("function", {})
        arguments = function.get("arguments")
        if isinstance(arguments, str):
            try:
                arguments = json.loads(arguments, strict=False)
            except ValueError:
                arguments = None
        if not isinstance(arguments, dict):
            arguments = None
        function["arguments"] = json.dumps(arguments or {}, ensure_ascii=False)
        raw["id"] = raw.get("id") or f"call_{len(self.messages)}_{index}"
        return ToolCall(raw["id"], str(function.get("name")), arguments)


class AnthropicChat(Chat):
    def give_results(self, calls: list[ToolCall], results: list[str]) -> None:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result}
            for call, result in zip(calls, results)
        ]
        self.messages.append({"role": "user", "content": blocks})

    def _exchange(self) -> Reply:
        base = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        headers = {"x-api-key": os.environ.get("ANTHROPIC_API_KEY", ""), "anthropic-version": "2023-06-01"}
        body = {
            "model": self.model,
            "max_tokens": ANTHROPIC_MAX_TOKENS,
            "system": cached(self.prompt),
            "messages": [
                *self.messages[:-1],
                {"role": "user", "content": cached(self.messages[-1]["content"])},
            ],
            "tools": [
                {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
                for tool in self.tools
            ],
        }
        answer = post(f"{base.rstrip('/')}/v1/messages", headers, body)
        blocks = [b for b in answer.get("content") or [] if b["type"] != "text" or b["text"].strip()]
        text = "".join(block["text"] for block in blocks if block["type"] == "text").strip()
        calls = [
            ToolCall(block["id"], block["name"], block["input"] if isinstance(block["input"], dict) else None)
            for block in blocks
            if block["type"] == "tool_use"
        ]
        if text or calls:
            self.messages.append({"role": "assistant", "content": blocks})
        return Reply(text, calls, answer.get("stop_reason") == "max_tokens")


def cached(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Ask Anthropic to cache everything up to here, so that the next step reads it at the cached price."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*blocks[:-1], {**blocks[-1], "cache_control": {"type": "ephemeral"}}]


def open_chat(prompt: str, instruction: str, tools: list[dict[str, Any]]) -> Chat:
    model = os.environ.get("SIFTLOOP_MODEL")
    if not model:
        raise ModelError("No model is named. Set SIFTLOOP_MODEL, or [models.agent] in siftloop.toml.")
    api = os.environ.get("SIFTLOOP_API") or "openai"
    if api not in ("openai", "anthropic"):
        raise ModelError(f"SIFTLOOP_API is {api!r}. Set it to openai or anthropic.")
    return (AnthropicChat if api == "anthropic" else OpenAIChat)(model, prompt, instruction, tools)


def post(url: str, headers: dict[str, str], body: dict[str, Any]) -> Any:
    request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json", **headers})
    waits = list(RETRY_WAITS_S)
    while True:
        try:
            with urlopen(request, timeout=TIMEOUT_S) as response:
                return json.load(response)
        except HTTPError as error:
            problem = f"status {error.code}: {error.read().decode('utf-8', 'replace')[:2000]}"
            if error.code == 413 or OVERFLOW.search(problem):
                raise ContextOverflowError(f"The task is too long for the model: {problem}") from None
            passing = error.code in (408, 429) or error.code >= 500
            if not passing or error.headers.get("x-should-retry") == "false":
                waits = []
        except (OSError, HTTPException, ValueError) as error:
            problem = str(error)
        if not waits:
            raise ModelError(f"The call to {url} failed: {problem}")
        time.sleep(waits.pop(0))
