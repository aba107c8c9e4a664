"""One conversation with a model, in OpenAI's, Anthropic's or Gemini's protocol.

SIFTLOOP_MODEL names the model, and SIFTLOOP_API the protocol: `openai` (the default), `anthropic` or
`gemini`. That provider's usual variables, such as OPENAI_BASE_URL and OPENAI_API_KEY, say how to reach it.
"""

from __future__ import annotations

import json
import os
import re
import time
from abc import ABC, abstractmethod
from http.client import HTTPException
from typing import Any, Dict, NamedTuple
from urllib.error import HTTPError
from urllib.request import Request, urlopen

RETRY_WAITS_S = (1, 5, 20)
TIMEOUT_S = 7500  # above the two hours for which a gateway may hold a call
MOST_OUTPUT_TOKENS = 64_000
OVERFLOW = re.compile(
    r"context.(length|size|window|limit)|(prompt|input) is too long|request.too.large|input token count", re.I
)
THINKING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.S)
REASONING = ("reasoning_content", "reasoning", "reasoning_details", "extra_content")
REJECTS_REASONING = re.compile(
    r"(reasoning(_content|_details)?\b|encrypted content).{0,80}(unsupported|not supported|not permitted)",
    re.I,
)
FORGOTTEN = "\n\n(Your earliest steps no longer fit here and were removed. Their changes to files remain.)"
Json = Dict[str, Any]


class ModelError(Exception):
    """The model cannot be reached, or refuses the request."""


class ContextOverflowError(ModelError):
    """The conversation is longer than the model can read."""


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Json | None
    """None where the model sent no JSON object."""


class Reply(NamedTuple):
    text: str
    calls: list[ToolCall]
    cut_off: bool


class Chat(ABC):
    def __init__(self, model: str, prompt: str, instruction: str, tools: list[Json]) -> None:
        self.model, self.prompt, self.instruction, self.tools = model, prompt, instruction, tools
        self.messages: list[Json] = []
        self.usual_limit = int(os.environ.get("SIFTLOOP_MAX_OUTPUT_TOKENS") or 16_384)
        self.raised_limit: int | None = None
        self._may_raise = True
        self._steps: list[str] = []
        self.say(instruction)

    def ask(self) -> Reply:
        """Get the model's next reply, which joins the conversation."""
        while True:
            try:
                reply = self._exchange()
                break
            except ModelError as error:
                if self.raised_limit and re.search(r"max\w*tokens|output tokens", str(error), re.I):
                    self.raised_limit, self._may_raise = None, False
                elif not (isinstance(error, ContextOverflowError) and self._forget_older_half()):
                    raise
        # Thinking counts toward the limit, so a model that ran out of room would do so again.
        if reply.cut_off and self._may_raise and self.usual_limit < MOST_OUTPUT_TOKENS:
            self.raised_limit = min(2 * (self.raised_limit or self.usual_limit), MOST_OUTPUT_TOKENS)
        if reply.text or reply.calls:
            self._steps.append(reply.text)
        return reply

    def say(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})

    def give_results(self, calls: list[ToolCall], results: list[str]) -> None:
        for call, result in zip(calls, results):
            self._steps[-1] += f"\nYou called {call.name} {json.dumps(call.arguments)}, which gave:\n{result}"
        self.messages += self._results(calls, results)

    @abstractmethod
    def _results(self, calls: list[ToolCall], results: list[str]) -> list[Json]: ...

    @abstractmethod
    def _exchange(self) -> Reply: ...

    def _forget_older_half(self) -> bool:
        """Begin again with the later steps as text: providers refuse signed thinking after an edited past."""
        if not self._steps:
            return False
        self._steps, self.messages = self._steps[(len(self._steps) + 1) // 2 :], []
        self.say("\n\n--- A later step:\n".join([self.instruction + FORGOTTEN, *self._steps]))
        return True


class OpenAIChat(Chat):
    """Uses Responses at OpenAI, whose newer models take tools only there, and where an error asks."""

    def __init__(self, model: str, prompt: str, instruction: str, tools: list[Json]) -> None:
        super().__init__(model, prompt, instruction, tools)
        self.base = (os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1").rstrip("/")
        self.headers = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY') or 'none'}"}
        self.uses_responses = bool(os.environ.get("SIFTLOOP_RESPONSES")) or "api.openai.com/" in self.base
        self.passes_reasoning = True

    def _results(self, calls: list[ToolCall], results: list[str]) -> list[Json]:
        pairs = zip(calls, results)
        if self.uses_responses:
            return [{"type": "function_call_output", "call_id": c.id, "output": text} for c, text in pairs]
        return [{"role": "tool", "tool_call_id": call.id, "content": text} for call, text in pairs]

    def _exchange(self) -> Reply:
        try:
            return self._responses() if self.uses_responses else self._chat_completions()
        except ModelError as error:
            is_new = all(message.get("role") == "user" for message in self.messages)
            if (
                is_new
                and not self.uses_responses
                and re.search("v1/responses|responses api", str(error), re.I)
            ):
                self.uses_responses = True
            elif self.passes_reasoning and REJECTS_REASONING.search(str(error)):
                self.passes_reasoning = False
            else:
                raise
        return self._exchange()

    def _responses(self) -> Reply:
        body = {
            "model": self.model,
            "instructions": self.prompt,
            "input": self.messages,
            "tools": [{"type": "function", "strict": False, **tool} for tool in self.tools],
            "store": False,
            "include": ["reasoning.encrypted_content"] if self.passes_reasoning else None,
            "max_output_tokens": self.raised_limit,
        }
        answer = post(f"{self.base}/responses", self.headers, body)
        # Nothing is stored, so reasoning can go back only as its encrypted content.
        items = [
            i for i in answer.get("output") or [] if i["type"] != "reasoning" or i.get("encrypted_content")
        ]
        text = "".join(text_of(item["content"]) for item in items if item["type"] == "message").strip()
        calls = [
            ToolCall(item["call_id"], item["name"], mended_arguments(item))
            for item in items
            if item["type"] == "function_call"
        ]
        if text or calls:
            self.messages += [
                {key: value for key, value in item.items() if key != "status"} for item in items
            ]
        return Reply(
            text, calls, (answer.get("incomplete_details") or {}).get("reason") == "max_output_tokens"
        )

    def _chat_completions(self) -> Reply:
        messages = [{"role": "system", "content": self.prompt}, *self.messages]
        if not self.passes_reasoning:
            messages = [{key: each[key] for key in each if key not in REASONING} for each in messages]
        if "claude" in self.model:  # Behind OpenRouter, it caches only when asked.
            for index in (0, -1):
                messages[index] = {**messages[index], "content": cached(messages[index]["content"])}
        body = {
            "model": self.model,
            "messages": messages,
            "tools": [{"type": "function", "function": tool} for tool in self.tools],
            "max_tokens": self.raised_limit,
        }
        choice = (post(f"{self.base}/chat/completions", self.headers, body).get("choices") or [{}])[0]
        message = choice.get("message") or {}
        text = THINKING.sub("", text_of(message.get("content"))).strip()
        calls = [self._read_call(raw, index) for index, raw in enumerate(message.get("tool_calls") or [])]
        if text or calls:
            # DeepSeek wants its reasoning back even when it is empty. Others refuse fields they do not know.
            kept = {key: message[key] for key in REASONING if message.get(key) is not None}
            made = {"tool_calls": message["tool_calls"]} if calls else {}
            self.messages.append({"role": "assistant", "content": text, **kept, **made})
        return Reply(text, calls, choice.get("finish_reason") == "length")

    def _read_call(self, raw: Json, index: int) -> ToolCall:
        function = raw.setdefault("function", {})
        raw["id"] = raw.get("id") or f"call_{len(self.messages)}_{index}"
        return ToolCall(raw["id"], str(function.get("name")), mended_arguments(function))


class AnthropicChat(Chat):
    def _results(self, calls: list[ToolCall], results: list[str]) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result}
            for call, result in zip(calls, results)
        ]
        return [{"role": "user", "content": blocks}]

    def _exchange(self) -> Reply:
        base = os.environ.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        headers = {"x-api-key": os.environ.get("ANTHROPIC_API_KEY", ""), "anthropic-version": "2023-06-01"}
        body = {
            "model": self.model,
            "max_tokens": self.raised_limit or self.usual_limit,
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
            ToolCall(block["id"], block["name"], as_object(block["input"]))
            for block in blocks
            if block["type"] == "tool_use"
        ]
        if text or calls:
            self.messages.append({"role": "assistant", "content": blocks})
        return Reply(text, calls, answer.get("stop_reason") == "max_tokens")


class GeminiChat(Chat):
    def say(self, text: str) -> None:
        self.messages.append({"role": "user", "parts": [{"text": text}]})

    def _results(self, calls: list[ToolCall], results: list[str]) -> list[Json]:
        answers = [
            {"name": call.name, "response": {"output": result}, **({"id": call.id} if call.id else {})}
            for call, result in zip(calls, results)
        ]
        return [{"role": "user", "parts": [{"functionResponse": answer} for answer in answers]}]

    def _exchange(self) -> Reply:
        base = os.environ.get("GOOGLE_GEMINI_BASE_URL") or "https://generativelanguage.googleapis.com"
        tools = [
            {
                "name": tool["name"],
                "description": tool["description"],
                "parametersJsonSchema": tool["parameters"],
            }
            for tool in self.tools
        ]
        body = {
            "systemInstruction": {"parts": [{"text": self.prompt}]},
            "contents": self.messages,
            "tools": [{"functionDeclarations": tools}],
            "generationConfig": self.raised_limit and {"maxOutputTokens": self.raised_limit},
        }
        url = f"{base.rstrip('/')}/v1beta/models/{self.model}:generateContent"
        answer = post(url, {"x-goog-api-key": os.environ.get("GEMINI_API_KEY", "")}, body)
        candidate = (answer.get("candidates") or [{}])[0]
        parts = (candidate.get("content") or {}).get("parts") or []
        text = "".join(part.get("text", "") for part in parts if not part.get("thought")).strip()
        made = [part["functionCall"] for part in parts if "functionCall" in part]
        calls = [ToolCall(call.get("id", ""), call["name"], as_object(call.get("args", {}))) for call in made]
        if text or calls:
            self.messages.append({"role": "model", "parts": parts})  # With their thought signatures.
        return Reply(text, calls, candidate.get("finishReason") == "MAX_TOKENS")


def as_object(value: Any) -> Json | None:
    return value if isinstance(value, dict) else None


def mended_arguments(function: Json) -> Json | None:
    """Also mends them in `function`, since servers refuse a history that holds a malformed call."""
    arguments = function.get("arguments")
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments, strict=False)
        except ValueError:
            arguments = None
    function["arguments"] = json.dumps(as_object(arguments) or {}, ensure_ascii=False)
    return as_object(arguments)


def text_of(content: str | list[Json] | None) -> str:
    return "".join(part.get("text") or "" for part in content) if isinstance(content, list) else content or ""


def cached(content: str | list[Json]) -> list[Json]:
    """Ask Anthropic to cache everything up to here, so that the next step reads it at the cached price."""
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*blocks[:-1], {**blocks[-1], "cache_control": {"type": "ephemeral"}}]


CHATS: dict[str, type[Chat]] = {"openai": OpenAIChat, "anthropic": AnthropicChat, "gemini": GeminiChat}


def open_chat(prompt: str, instruction: str, tools: list[Json]) -> Chat:
    model = os.environ.get("SIFTLOOP_MODEL")
    if not model:
        raise ModelError("No model is named. Set SIFTLOOP_MODEL, or [models.agent] in siftloop.toml.")
    api = os.environ.get("SIFTLOOP_API") or "openai"
    if api not in CHATS:
        raise ModelError(f"SIFTLOOP_API is {api!r}. Set it to openai, anthropic or gemini.")
    return CHATS[api](model, prompt, instruction, tools)


def post(url: str, headers: dict[str, str], body: Json) -> Any:
    body = {key: value for key, value in body.items() if value is not None}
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
