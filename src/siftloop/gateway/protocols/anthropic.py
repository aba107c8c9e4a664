"""Anthropic's messages."""

import re
from collections.abc import Iterator, Mapping

from siftloop.core.errors import Refusal
from siftloop.gateway import media
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.payload import Json, parse, table, tables
from siftloop.gateway.protocols import base
from siftloop.gateway.protocols.base import Api, Billed, ModelRequest, Provider, Route, count, words
from siftloop.gateway.protocols.stream import Stream, grow

_HOME = "https://api.anthropic.com"
_VERSION = {"anthropic-version": "2023-06-01"}
_PRICED_BETAS = ("context-1m", "fast-mode")
_PLAIN_PARTS = re.compile(
    r"text|message|(redacted_)?thinking|search_result|tool_(use|result|reference|addition|removal)"
)


class CountTokens(Route):
    name = "messages/count_tokens"
    path = re.compile(f"(?:/v1)*/+{name}/?")
    fields = words(
        """model stream temperature top_p tools tool_choice metadata messages system top_k stop_sequences
        thinking cache_control output_config output_format context_management diagnostics"""
    )
    is_billed = False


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
    refused = words("container mcp_servers fallbacks compaction thread models plugins")
    client_tools = re.compile(r"(bash|text_editor|memory|computer|wait|(browser|computer)_toolset)_\d+")
    hosted_tools = re.compile(
        r"(web_search|web_fetch|code_execution|advisor|tool_search_tool|mcp_toolset)\w*"
    )
    is_billed = True
    stream = _MessagesStream

    def check(self, request: ModelRequest, model: Endpoint) -> None:
        edits = tables(table(request.body.get("context_management")).get("edits"))
        if not all(str(edit.get("type")).startswith("clear_") for edit in edits):
            raise Refusal(
                "Compaction by the provider is refused, since it is billed beyond the output limit."
            )

    def tools(self, body: Json) -> Iterator[str | None]:
        added = (table(part.get("tool")).get("definition") for part in base.parts_of(body.get("messages")))
        for tool in tables(body.get("tools")) + tables(list(added)):
            yield None if tool.get("type") in (None, "custom") else str(tool["type"])
        if "output_config" in body or "output_format" in body:
            yield None  # A format brings a prompt of its own, as tools do.

    def pinned(self, params: Json) -> Json:
        return params

    def limit_field(self, model: Endpoint) -> str:
        return "max_tokens"

    def unseen_tokens(self, request: ModelRequest, model: Endpoint, stored: Mapping[str, int]) -> int:
        tokens = 0
        for part in base.parts_of([request.body.get("system"), request.body.get("messages")]):
            kind, source = str(part.get("type") or "message"), table(part.get("source"))
            if model.tariff.free or (kind == "document" and source.get("type") == "text"):
                continue
            if kind == "image":
                tokens += media.image_tokens(source.get("data"), model.name)
            elif kind == "document":
                tokens += media.pdf_tokens(source.get("data"), model.name)
            elif kind == "container_upload":
                raise base.unbounded_input(kind)
            elif not _PLAIN_PARTS.fullmatch(kind):
                request.unfamiliar[f"input '{kind}'"] = True
        return tokens

    def is_answer(self, reply: Json) -> bool:
        return base.holds_messages(reply)

    def declined(self, reply: Json) -> str:
        said = table(reply.get("stop_details")).get("explanation") or "refusal"
        return str(said) if reply.get("stop_reason") == "refusal" else ""

    def billed(self, reply: Json) -> Billed | None:
        usage = table(reply.get("usage"))
        read, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
        total_in, output = count(usage, "input_tokens") + read + written, count(usage, "output_tokens")
        thinking = count(usage.get("output_tokens_details"), "thinking_tokens")
        counted = base.billed(total_in, read, written, output, thinking, usage.get("cache_creation"))
        return base.with_statement(counted, reply)

    def was_cut(self, reply: Json) -> bool:
        return reply.get("stop_reason") == "max_tokens"

    def text(self, reply: Json) -> str:
        return base.text_in(reply.get("content"))


MESSAGES, COUNT_TOKENS = Messages(), CountTokens()


class Anthropic(Api):
    name = "anthropic"
    routes = (MESSAGES, COUNT_TOKENS)
    key_variable, key_header = "ANTHROPIC_API_KEY", "x-api-key"
    providers = (Provider("claude", _HOME, key_variable),)

    def usual_address(self, home: str | None, environ: Mapping[str, str]) -> str | None:
        return home or _HOME

    def serves(self, host: str, path: str, model: str) -> bool:
        # OpenAI-style addresses end in a path such as /v1, and Anthropic-style ones do not.
        return host == "api.anthropic.com" or (model.startswith("claude") and path == "/")

    def url(self, model: Endpoint, request: ModelRequest) -> str:
        return f"{model.base_url.removesuffix('/v1')}/v1/{request.route.name}"

    def model_list(self, model: Endpoint) -> tuple[str, dict[str, str]]:
        return f"{model.base_url.removesuffix('/v1')}/v1/models?limit=1000", _VERSION

    def headers(self, sent: Mapping[str, str], request: ModelRequest) -> dict[str, str]:
        wanted = re.findall(r"[a-z\d-]+", sent.get("anthropic-beta", "").lower())
        betas = ",".join(beta for beta in wanted if not beta.startswith(_PRICED_BETAS))
        request.notices += [
            f"Calls are sent without the beta '{beta[:40]}', which can cost more."
            for beta in wanted
            if beta.startswith(_PRICED_BETAS)
        ]
        return _VERSION | ({"anthropic-beta": betas} if betas else {})

    def variables(self, root: str, token: str, model: Endpoint | None) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": root, "ANTHROPIC_API_BASE": root, "ANTHROPIC_API_KEY": token}

    def question(self, model: Endpoint, system: str, user: str, schema: Json | None) -> tuple[Route, Json]:
        return MESSAGES, {
            "messages": [{"role": "user", "content": user}],
            "system": system or None,
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
        }


APIS = (Anthropic(),)
