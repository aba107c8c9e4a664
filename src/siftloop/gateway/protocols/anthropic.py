"""Anthropic's messages."""

import re
from collections.abc import Mapping

from siftloop.core.errors import Refusal
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.payload import Json, parse, table, tables
from siftloop.gateway.protocols import base
from siftloop.gateway.protocols.base import Api, Billed, ModelRequest, Provider, Route, count
from siftloop.gateway.protocols.stream import Stream, grow

_HOME = "https://api.anthropic.com"
_PRICED_BETAS = ("context-1m", "fast-mode")
_OWN_TOOLS = (None, "custom")
_BUILT_IN_TOOLS = re.compile(r"(bash|text_editor|memory|computer)_\d+")
"""Defined by the provider but run by the agent, so they cost only the tokens of their definition."""
_PLAIN_PARTS = re.compile(r"text|message|(redacted_)?thinking|search_result|tool_(use|result)")


class CountTokens(Route):
    name = "messages/count_tokens"
    path = re.compile(f"(?:/v1)*/+{name}/?")
    fields = frozenset(
        """model stream temperature top_p tools tool_choice metadata messages system top_k stop_sequences
        thinking cache_control output_config output_format context_management""".split()  # noqa: SIM905
    )
    is_billed = False

    def check(self, body: Json, model: Endpoint) -> None:
        edits = tables(table(body.get("context_management")).get("edits"))
        if not all(str(edit.get("type")).startswith("clear_") for edit in edits):
            raise Refusal(
                "Compaction by the provider is refused, since it is billed beyond the output limit."
            )
        for tool in tables(body.get("tools")):
            if (kind := tool.get("type")) not in _OWN_TOOLS and not _BUILT_IN_TOOLS.fullmatch(str(kind)):
                raise base.hosted_tool(kind)


class _MessagesStream(Stream):
    def add(self, event: Json) -> None:
        kind, delta = event.get("type"), table(event.get("delta"))
        if kind == "message_start":
            self.head = table(event.get("message"))
        elif kind in ("content_block_start", "content_block_delta"):
            delta.pop("type", None)
            grow(
                self.parts.setdefault(str(event.get("index")), {}), table(event.get("content_block")) | delta
            )
        elif kind == "message_delta":
            counts = {key: value for key, value in table(event.get("usage")).items() if value}
            self.head |= delta | {"usage": table(self.head.get("usage")) | counts}
        elif kind == "message_stop":
            self.finished = True

    def reply(self) -> Json:
        blocks = self.joined_parts()
        for block in blocks:
            if text := str(block.pop("partial_json", "")):
                try:
                    block["input"] = parse(text)
                except ValueError:
                    block["input"] = text
        return {**self.head, "content": blocks}


class Messages(CountTokens):
    name = "messages"
    path = re.compile(f"(?:/v1)*/+{name}/?")
    is_billed = True
    stream = _MessagesStream

    def pinned(self, params: Json) -> Json:
        return params

    def limit_field(self, model: Endpoint) -> str:
        return "max_tokens"

    def unseen_tokens(self, body: Json, model: Endpoint, stored: Mapping[str, int]) -> int:
        tools = tables(body.get("tools"))
        tokens = base.BUILT_IN_TOOL_TOKENS * sum(tool.get("type") not in _OWN_TOOLS for tool in tools)
        tokens += base.TOOL_PROMPT_TOKENS * bool(tools or "output_config" in body or "output_format" in body)
        for part in base.parts_of([body.get("system"), body.get("messages")]):
            kind, source = part.get("type") or "message", table(part.get("source"))
            is_text = (
                source.get("type") == "text" if kind == "document" else _PLAIN_PARTS.fullmatch(str(kind))
            )
            if kind == "image":
                tokens += base.image_tokens(source.get("data"))
            elif not (is_text or model.tariff.free):
                raise base.unbounded_input(kind)
        return tokens

    def billed(self, reply: Json) -> Billed | None:
        usage = table(reply.get("usage"))
        read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        total_in, output = count(usage, "input_tokens") + read + written, count(usage, "output_tokens")
        thinking = count(usage.get("output_tokens_details"), "thinking_tokens")
        return base.billed(total_in, read, written, output, thinking, usage.get("cache_creation"))

    def was_cut(self, reply: Json) -> bool:
        return reply.get("stop_reason") == "max_tokens"

    def text(self, reply: Json) -> str:
        return base.text_in(reply.get("content"))


MESSAGES, COUNT_TOKENS = Messages(), CountTokens()


class Anthropic(Api):
    name = "anthropic"
    routes = (MESSAGES, COUNT_TOKENS)
    key_variable = "ANTHROPIC_API_KEY"
    providers = (Provider("claude", _HOME, key_variable),)

    def usual_address(self, home: str | None, environ: Mapping[str, str]) -> str | None:
        return home or _HOME

    def serves(self, host: str, path: str, model: str) -> bool:
        # OpenAI-style addresses end in a path such as /v1, and Anthropic-style ones do not.
        return host == "api.anthropic.com" or (model.startswith("claude") and path == "/")

    def sign(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def url(self, model: Endpoint, request: ModelRequest) -> str:
        return f"{model.base_url.removesuffix('/v1')}/v1/{request.route.name}"

    def headers(self, sent: Mapping[str, str]) -> dict[str, str]:
        wanted = re.findall(r"[a-z\d-]+", sent.get("anthropic-beta", "").lower())
        betas = ",".join(beta for beta in wanted if not beta.startswith(_PRICED_BETAS))
        return {"anthropic-version": "2023-06-01"} | ({"anthropic-beta": betas} if betas else {})

    def variables(self, root: str, token: str, model: Endpoint | None) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": root, "ANTHROPIC_API_BASE": root, "ANTHROPIC_API_KEY": token}

    def question(self, model: Endpoint, system: str, user: str) -> tuple[Route, Json]:
        return MESSAGES, {"messages": [{"role": "user", "content": user}], "system": system or None}


APIS = (Anthropic(),)
