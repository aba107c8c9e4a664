"""OpenAI's chat completions, Responses and embeddings, as OpenAI, Azure and compatible servers speak them."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from siftloop.core.errors import Refusal
from siftloop.core.trace import Usage
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.payload import Json, table, tables
from siftloop.gateway.protocols import base
from siftloop.gateway.protocols.base import Api, Billed, ModelRequest, Provider, Route, count
from siftloop.gateway.protocols.stream import Stream, grow

MAX_CHOICES = 128
_PREFIX = r"(?:/openai)?(?:/v1)*(?:/deployments/(?P<model>[^/]+))?/+"
_FIELDS = """model stream temperature top_p tools tool_choice metadata user store stream_options top_logprobs
    parallel_tool_calls safety_identifier reasoning prompt_cache_key prompt_cache_retention
    prompt_cache_options"""
_COMPATIBLE_SERVERS = """top_k min_p typical_p repetition_penalty repeat_penalty grammar json_schema
    guided_json guided_regex guided_choice structured_outputs chat_template_kwargs cache_prompt thinking think
    enable_thinking include_reasoning keep_alive options usage"""
_REASONING_FIELDS = {"effort", "summary", "generate_summary", "context", "max_tokens", "exclude", "enabled"}
_OWN_TOOLS = (None, "function", "custom")
_BUILT_IN_TOOLS = re.compile(r"(bash|text_editor|memory|computer)_\d+|local_shell|apply_patch")
"""Defined by the provider but run by the agent, so they cost only the tokens of their definition."""
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_PLAIN_PARTS = re.compile(
    r"(input_|output_|summary_|reasoning_)?text|refusal|message|reasoning|(redacted_)?thinking"
    r"|tool_(use|result)|(function|custom_tool|local_shell|apply_patch)_call(_output)?"
)


class _OpenAIRoute(Route):
    def billed(self, reply: Json) -> Billed | None:
        usage = table(reply.get("usage"))
        read = table(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
        written = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
        total_in = count(usage, "prompt_tokens", "input_tokens")
        return base.billed(
            total_in,
            count(read, "cached_tokens")
            or count(usage, "cache_read_input_tokens", "prompt_cache_hit_tokens"),
            count(read, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
            # Some servers count reasoning in the total only.
            max(count(usage, "completion_tokens", "output_tokens"), count(usage, "total_tokens") - total_in),
            count(written, "reasoning_tokens"),
            usage.get("cache_creation") or read.get("cache_write_tokens_details"),
        )


class _Generation(_OpenAIRoute):
    def unknown(self, body: Json, model: Endpoint) -> list[str]:
        known = {*_REASONING_FIELDS, *table(model.params.get("reasoning"))}
        return super().unknown(body, model) + [
            f"reasoning.{key}"
            for key, value in table(body.get("reasoning")).items()
            if key not in known and value not in (None, "standard")
        ]

    def check(self, body: Json, model: Endpoint) -> None:
        for tool in tables(body.get("tools")):
            if (kind := tool.get("type")) == "namespace":
                _Generation.check(self, tool, model)
            elif kind not in _OWN_TOOLS and not _BUILT_IN_TOOLS.fullmatch(str(kind)):
                raise base.hosted_tool(kind)

    def pinned(self, params: Json) -> Json:
        return dict(params)

    def unseen_tokens(self, body: Json, model: Endpoint, stored: Mapping[str, int]) -> int:
        tools = tables(body.get("tools"))
        tokens = base.BUILT_IN_TOOL_TOKENS * sum(tool.get("type") not in _OWN_TOOLS for tool in tools)
        tokens += base.TOOL_PROMPT_TOKENS * bool(tools or "functions" in body)
        references = [body["previous_response_id"]] if "previous_response_id" in body else []
        for part in base.parts_of([body.get("messages"), body.get("input")]):
            kind = part.get("type") or "message"
            if kind in _IMAGES:
                url = part.get("image_url")
                tokens += base.image_tokens(table(url).get("url") or url)
            elif _is_reference(part):
                references.append(part.get("id"))
            elif not model.tariff.free and (part.get("audio") or not _PLAIN_PARTS.fullmatch(str(kind))):
                raise base.unbounded_input(part.get("type") or "audio")
            elif kind == "reasoning":
                tokens += stored.get(str(part.get("id")), 0)
        if any(str(reference) not in stored for reference in references):
            raise Refusal(
                "A call referred to a stored response that this job did not make. Send its content."
            )
        return tokens + sum(stored[str(reference)] for reference in references)


def _is_reference(part: Json) -> bool:
    if part.get("type") == "reasoning":
        return "id" in part and not (part.get("encrypted_content") or part.get("content"))
    return part.get("type") == "item_reference" or ("id" in part and not (part.get("type") or "role" in part))


class _ChatStream(Stream):
    def add(self, event: Json) -> None:
        self.head.update({key: value for key, value in event.items() if value})
        for choice in tables(event.get("choices")):
            whole = self.parts.setdefault(str(choice.get("index", 0)), {"message": {}})
            grow(whole["message"], table(choice.get("delta")))
            if reason := choice.get("finish_reason"):
                whole["finish_reason"], self.finished = reason, True

    def done(self) -> None:
        self.finished = True

    def is_only_usage(self, event: Json) -> bool:
        return bool(event.get("usage")) and not event.get("choices")

    def reply(self) -> Json:
        return {**self.head, "object": "chat.completion", "choices": self.joined_parts()}


class ChatCompletions(_Generation):
    name = "chat/completions"
    path = re.compile(f"{_PREFIX}{name}/?")
    fields = frozenset(
        f"""{_FIELDS} {_COMPATIBLE_SERVERS} messages n stop seed logprobs logit_bias frequency_penalty
        presence_penalty response_format functions function_call reasoning_effort verbosity modalities
        prediction""".split()
    )
    stream = _ChatStream

    def prepare(self, asked: Json, model: Endpoint, stored: Mapping[str, int]) -> ModelRequest:
        request, options = super().prepare(asked, model, stored), table(asked.get("stream_options"))
        if request.body.get("stream"):
            request.body["stream_options"] = options | {"include_usage": True}
            request.hide_usage = not options.get("include_usage")
        return request

    def check(self, body: Json, model: Endpoint) -> None:
        if type(choices := body.get("n", 1)) is not int or not 1 <= choices <= MAX_CHOICES:
            raise Refusal(f"'n' must be a whole number from 1 to {MAX_CHOICES}.")
        if body.get("modalities", ["text"]) != ["text"]:
            raise Refusal("Only text can be asked for, since the price of other output is unknown.")
        super().check(body, model)

    def limit_field(self, model: Endpoint) -> str:
        # Ollama ignores the newer field, which would leave a call with no limit at all.
        is_openai = model.api == "azure" or model.host == "api.openai.com"
        return model.limit_field or ("max_completion_tokens" if is_openai else "max_tokens")

    def rename_limit(self, model: Endpoint, rejected: str) -> bool:
        model.limit_field = "max_completion_tokens" if rejected == "max_tokens" else "max_tokens"
        return True

    def most_output(self, request: ModelRequest) -> int:
        # The parts of a prediction that the model rejects are billed as output, beyond the limit.
        body = request.body
        predicted = len(msgspec.json.encode(body["prediction"])) if "prediction" in body else 0
        return (request.limit + predicted) * int(body.get("n", 1))

    def was_cut(self, reply: Json) -> bool:
        return any(choice.get("finish_reason") == "length" for choice in tables(reply.get("choices")))

    def text(self, reply: Json) -> str:
        first = next(iter(tables(reply.get("choices"))), {})
        return base.text_in(table(first.get("message")).get("content"))


class _ResponsesStream(Stream):
    def add(self, event: Json) -> None:
        if event.get("type") == "response.failed":
            self.error = table(event.get("response"))
        elif "response" in event:
            self.head = table(event["response"])
            self.finished = event.get("type") in ("response.completed", "response.incomplete")


class Responses(_Generation):
    name = "responses"
    path = re.compile(f"{_PREFIX}{name}/?")
    fields = frozenset(f"{_FIELDS} input instructions include text truncation previous_response_id".split())
    stream = _ResponsesStream

    def pinned(self, params: Json) -> Json:
        params = dict(params)
        for flat, outer, inner in (
            ("reasoning_effort", "reasoning", "effort"),
            ("verbosity", "text", "verbosity"),
        ):
            if flat in params:
                params[outer] = table(params.get(outer)) | {inner: params.pop(flat)}
        return params

    def limit_field(self, model: Endpoint) -> str:
        return "max_output_tokens"

    def was_cut(self, reply: Json) -> bool:
        return table(reply.get("incomplete_details")).get("reason") == "max_output_tokens"

    def text(self, reply: Json) -> str:
        return "".join(base.text_in(item.get("content")) for item in tables(reply.get("output")))

    def stored(self, reply: Json, usage: Usage) -> dict[str, int]:
        items = {str(item.get("id")): usage.output for item in tables(reply.get("output"))}
        return items | {str(reply.get("id")): usage.input + usage.output}


class Embeddings(_OpenAIRoute):
    name = "embeddings"
    path = re.compile(f"{_PREFIX}{name}/?")
    fields = frozenset(("model", "input", "dimensions", "encoding_format", "user", "input_type"))

    def check(self, body: Json, model: Endpoint) -> None:
        if not model.tariff.free and any(tables(body.get("input"))):
            raise Refusal("Only text and tokens can be embedded, since the cost of anything else is unknown.")

    def recorded(self, reply: Json) -> Json:
        return {"vectors": len(tables(reply["data"]))} if "data" in reply else reply


CHAT, RESPONSES, EMBEDDINGS = ChatCompletions(), Responses(), Embeddings()


class OpenAI(Api):
    name = "openai"
    routes = (CHAT, RESPONSES, EMBEDDINGS)
    key_variable = "OPENAI_API_KEY"
    providers: tuple[Provider, ...] = (
        Provider(
            r"gpt-(?!oss)|chatgpt|o\d|codex|text-embedding|ft:", "https://api.openai.com/v1", key_variable
        ),
        Provider("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
        Provider(r"deepseek-(chat|reasoner|v\d[^:]*)$", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
        Provider("grok", "https://api.x.ai/v1", "XAI_API_KEY"),
        Provider("(?!)", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    )

    def sign(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"}

    def url(self, model: Endpoint, request: ModelRequest) -> str:
        return f"{model.base_url}/{request.route.name}"

    def variables(self, root: str, token: str, model: Endpoint | None) -> dict[str, str]:
        return {"OPENAI_BASE_URL": f"{root}/v1", "OPENAI_API_BASE": f"{root}/v1", "OPENAI_API_KEY": token}

    def question(self, model: Endpoint, system: str, user: str) -> tuple[Route, Json]:
        messages: list[Any] = [{"role": "system", "content": system}] if system else []
        return CHAT, {"messages": [*messages, {"role": "user", "content": user}]}


class Azure(OpenAI):
    name, spoken = "azure", "openai"
    key_variable = "AZURE_OPENAI_API_KEY"
    providers = ()

    def usual_address(self, home: str | None, environ: Mapping[str, str]) -> str | None:
        return environ.get("AZURE_OPENAI_ENDPOINT")

    def serves(self, host: str, path: str, model: str) -> bool:
        return host.endswith((".openai.azure.com", ".cognitiveservices.azure.com"))

    def needs_key(self, headers: Mapping[str, str]) -> bool:
        return "authorization" not in map(str.lower, headers)

    def sign(self, key: str) -> dict[str, str]:
        return {"api-key": key}

    def url(self, model: Endpoint, request: ModelRequest) -> str:
        if model.base_url.endswith("/openai/v1"):
            return super().url(model, request)
        root = f"{model.base_url.partition('/openai/deployments/')[0].removesuffix('/openai')}/openai"
        if request.route is RESPONSES:
            return f"{root}/v1/responses"
        deployment, version = quote(model.name, ""), quote(model.api_version)
        return f"{root}/deployments/{deployment}/{request.route.name}?api-version={version}"

    def variables(self, root: str, token: str, model: Endpoint | None) -> dict[str, str]:
        assert model
        return (
            super().variables(root, token, model)
            | dict.fromkeys(("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"), root)
            | dict.fromkeys(("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"), token)
            | dict.fromkeys(("OPENAI_API_VERSION", "AZURE_API_VERSION"), model.api_version)
        )


APIS = (OpenAI(), Azure())
