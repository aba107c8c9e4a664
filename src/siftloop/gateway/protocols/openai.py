"""OpenAI's chat completions, Responses and embeddings, as OpenAI, Azure and compatible servers speak them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from siftloop.core.errors import Refusal
from siftloop.core.trace import Usage
from siftloop.gateway import media
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.payload import Json, table, tables
from siftloop.gateway.protocols import base
from siftloop.gateway.protocols.base import Api, Billed, ModelRequest, Provider, Route, count, words
from siftloop.gateway.protocols.stream import Stream, grow

_PREFIX = r"(?:/openai)?(?:/v1)*(?:/deployments/(?P<model>[^/]+))?/+"
_FIELDS = words(
    """model stream temperature top_p tools tool_choice metadata user store stream_options top_logprobs
    parallel_tool_calls safety_identifier reasoning prompt_cache_key prompt_cache_retention
    prompt_cache_options"""
)
_COMPATIBLE_SERVERS = words(
    """top_k min_p typical_p repetition_penalty repeat_penalty grammar json_schema guided_json guided_regex
    guided_choice structured_outputs chat_template_kwargs cache_prompt thinking think enable_thinking
    include_reasoning keep_alive options usage cache_control session_id stop_token_ids skip_special_tokens"""
)
_REFUSED = words(
    """models fallbacks route preset plugins engine deployment_id api_base base_url mcp_servers best_of
    n_predict n_cmpl max_new_tokens web_search_options search_parameters enable_search data_sources"""
)
_REASONING_FIELDS = words("effort summary generate_summary context max_tokens exclude enabled mode")
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_PLAIN_PARTS = re.compile(
    r"(input_|output_|summary_|reasoning_)?text|refusal|message|reasoning|(redacted_)?thinking"
    r"|(function|custom_tool|(local_)?shell|apply_patch|computer|clock)_call(_output)?|additional_tools"
    r"|tool_(use|result)|tool_search_(call|output)|current_time_reminder|reasoning_deadline|encrypted_content"
)
_CODEX_STAMP = re.compile(r"(Chunk ID: \w+\n)?(?P<exit>Exit code: \S+\n)?Wall time: [\d.]+ seconds\n")
"""Codex heads a command's output with a random id and a time that is never quite the same."""
_UNBOUNDED_PARTS = re.compile(r"(input_)?(audio|video)(_url)?|compaction_trigger|mcp_approval_response")


class _OpenAIRoute(Route):
    def billed(self, reply: Json) -> Billed | None:
        usage = table(reply.get("usage"))
        read = table(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
        written = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
        total_in = count(usage, "prompt_tokens", "input_tokens")
        counted = base.billed(
            total_in,
            count(read, "cached_tokens")
            or count(usage, "cache_read_input_tokens", "prompt_cache_hit_tokens"),
            count(read, "cache_write_tokens") or count(usage, "cache_creation_input_tokens"),
            # Some servers count reasoning in the total only.
            max(count(usage, "completion_tokens", "output_tokens"), count(usage, "total_tokens") - total_in),
            count(written, "reasoning_tokens"),
            usage.get("cache_creation") or read.get("cache_write_tokens_details"),
        )
        return base.with_statement(counted, reply)


class _GeneratingRoute(_OpenAIRoute):
    client_tools = re.compile(
        r"(bash|text_editor|memory|computer)_\d+|(local_)?shell|apply_patch|tool_search|computer(_use\w*)?"
    )
    hosted_tools = re.compile(
        r"hosted .*|(web|file|x)_search\w*|code_(interpreter|execution)\w*|image_generation|mcp|video_read"
        r"|programmatic_tool_calling|openrouter:.*"
    )

    def check(self, request: ModelRequest, model: Endpoint) -> None:
        own = base.unpinned(table(request.body.get("reasoning")), table(model.params.get("reasoning")))
        known = _REASONING_FIELDS - ({"mode"} if own.get("mode") != "standard" else set())
        request.screen(own, known, words("mode"), "reasoning.")

    def tools(self, body: Json) -> Iterator[str | None]:
        # A namespace holds tools, and so can an item of the input.
        holders = [body, *tables(body.get("input"))]
        for holder in holders:
            for tool in tables(holder.get("tools")):
                kind, place = tool.get("type"), table(tool.get("environment")).get("type", "local")
                if kind == "namespace":
                    holders.append(tool)
                elif place != "local" or (kind == "tool_search" and tool.get("execution") != "client"):
                    yield f"hosted {kind}"
                else:
                    yield None if kind in (None, "function", "custom") else str(kind)
        if "functions" in body:
            yield None

    def is_answer(self, reply: Json) -> bool:
        return base.holds_messages(reply)

    def pinned(self, params: Json) -> Json:
        return dict(params)

    def unseen_tokens(self, request: ModelRequest, model: Endpoint, stored: Mapping[str, int]) -> int:
        body, tokens = request.body, 0
        references = [body["previous_response_id"]] if "previous_response_id" in body else []
        for part in base.parts_of([body.get("messages"), body.get("input")]):
            if _is_reference(part):
                references.append(part.get("id"))
            elif part.get("type") == "reasoning":
                tokens += stored.get(str(part.get("id")), 0)
            elif not model.tariff.free:
                tokens += _part_tokens(part, request, model)
        if any(str(reference) not in stored for reference in references):
            raise Refusal(
                "A call referred to a stored response that this job did not make. Send its content."
            )
        return tokens + sum(stored[str(reference)] for reference in references)


def _part_tokens(part: Json, request: ModelRequest, model: Endpoint) -> int:
    kind = "audio" if part.get("audio") else str(part.get("type") or "message")
    if kind in _IMAGES:
        url = part.get("image_url")
        return media.image_tokens(table(url).get("url") or url, model.name)
    if kind in ("file", "input_file"):
        return media.pdf_tokens((table(part.get("file")) or part).get("file_data"), model.name)
    if _UNBOUNDED_PARTS.fullmatch(kind):
        raise base.unbounded_input(kind)
    if not _PLAIN_PARTS.fullmatch(kind):
        request.unfamiliar[f"input '{kind}'"] = part if kind == "configuration_update" else True
    return 0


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


class ChatCompletions(_GeneratingRoute):
    name = "chat/completions"
    path = re.compile(f"{_PREFIX}{name}/?")
    fields = (
        _FIELDS
        | _COMPATIBLE_SERVERS
        | words(
            """messages n stop seed logprobs logit_bias frequency_penalty presence_penalty response_format
        functions function_call reasoning_effort verbosity modalities prediction"""
        )
    )
    refused = _REFUSED | {"audio"}
    stream = _ChatStream

    def prepare(self, asked: Json, model: Endpoint, stored: Mapping[str, int]) -> ModelRequest:
        request, options = super().prepare(asked, model, stored), table(asked.get("stream_options"))
        if request.body.get("stream"):
            request.body["stream_options"] = options | {"include_usage": True}
            request.hide_usage = not options.get("include_usage")
        return request

    def check(self, request: ModelRequest, model: Endpoint) -> None:
        base.check_choices(request.body.get("n", 1), request.body.get("modalities"))
        super().check(request, model)

    def limit_field(self, model: Endpoint) -> str:
        # Ollama ignores the newer field, which would leave a call with no limit at all.
        is_openai = model.api == "azure" or _is_openai(model)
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

    def declined(self, reply: Json) -> str:
        first = _first_choice(reply)
        is_filtered = first.get("finish_reason") == "content_filter"
        return str(table(first.get("message")).get("refusal") or "content_filter" * is_filtered)

    def text(self, reply: Json) -> str:
        return base.text_in(table(_first_choice(reply).get("message")).get("content"))


def _first_choice(reply: Json) -> Json:
    return next(iter(tables(reply.get("choices"))), {})


class _ResponsesStream(Stream):
    def add(self, event: Json) -> None:
        if event.get("type") == "response.failed":
            self.error = table(event.get("response"))
        elif "output_index" in event:
            self.parts.setdefault("", {})  # The last event holds the whole output.
        elif "response" in event:
            self.head = table(event["response"])
            self.finished = event.get("type") in ("response.completed", "response.incomplete")


class Responses(_GeneratingRoute):
    name = "responses"
    path = re.compile(f"{_PREFIX}{name}/?")
    fields = _FIELDS | words(
        "input instructions include text truncation previous_response_id client_metadata max_tool_calls"
    )
    refused = _REFUSED | words("background background_options conversation prompt context_management")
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

    def declined(self, reply: Json) -> str:
        refusals = (part.get("refusal") for part in base.parts_of(reply.get("output")))
        is_filtered = table(reply.get("incomplete_details")).get("reason") == "content_filter"
        return str(next(filter(None, refusals), "content_filter" * is_filtered))

    def text(self, reply: Json) -> str:
        return "".join(base.text_in(item.get("content")) for item in tables(reply.get("output")))

    def stored(self, reply: Json, usage: Usage) -> dict[str, int]:
        items = {str(item.get("id")): usage.output for item in tables(reply.get("output"))}
        return items | {str(reply.get("id")): usage.input + usage.output}

    def identity(self, body: Json) -> Json:
        body = super().identity(body)
        if isinstance(items := body.get("input"), list):
            body["input"] = [_unstamped(item) for item in items]
        return body


def _unstamped(item: Any) -> Any:
    """A client may give each item a random id. Only a reference's id says what the model reads."""
    if not isinstance(item, dict) or _is_reference(item):
        return item
    kept = {key: value for key, value in item.items() if key != "id"}
    if isinstance(output := kept.get("output"), str) and (stamp := _CODEX_STAMP.match(output)):
        kept["output"] = (stamp["exit"] or "") + output[stamp.end() :]
    return kept


class InputTokens(Route):
    name = "responses/input_tokens"
    path = re.compile(f"{_PREFIX}{name}/?")
    fields = Responses.fields
    is_billed = False


class Embeddings(_OpenAIRoute):
    name = "embeddings"
    path = re.compile(f"{_PREFIX}{name}/?")
    fields = frozenset(("model", "input", "dimensions", "encoding_format", "user", "input_type"))
    refused = _REFUSED

    def is_answer(self, reply: Json) -> bool:
        return bool(tables(reply.get("data")))

    def check(self, request: ModelRequest, model: Endpoint) -> None:
        if not model.tariff.free and any(tables(request.body.get("input"))):
            raise Refusal("Only text and tokens can be embedded, since the cost of anything else is unknown.")

    def recorded(self, reply: Json) -> Json:
        return {"vectors": len(tables(reply["data"]))} if "data" in reply else reply


CHAT, RESPONSES = ChatCompletions(), Responses()


def _is_openai(model: Endpoint) -> bool:
    return f".{model.host}".endswith(".api.openai.com")


class OpenAI(Api):
    name = "openai"
    routes = (CHAT, RESPONSES, InputTokens(), Embeddings())
    key_variable, key_header = "OPENAI_API_KEY", "authorization"
    providers: tuple[Provider, ...] = (
        Provider(
            r"gpt-(?!oss)|chatgpt|o\d|codex|text-embedding|ft:", "https://api.openai.com/v1", key_variable
        ),
        Provider("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
        Provider(
            r"deepseek-(chat|reasoner|flash|pro|v\d[^:]*)$", "https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"
        ),
        Provider("grok", "https://api.x.ai/v1", "XAI_API_KEY"),
        Provider("(?!)", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    )

    def url(self, model: Endpoint, request: ModelRequest) -> str:
        return f"{model.base_url}/{request.route.name}"

    def model_list(self, model: Endpoint) -> tuple[str, dict[str, str]] | None:
        # Azure lists what could be deployed, which no call can name.
        return None if model.api == "azure" else (f"{model.base_url}/models", {})

    def variables(self, root: str, token: str, model: Endpoint | None) -> dict[str, str]:
        env = {"OPENAI_BASE_URL": f"{root}/v1", "OPENAI_API_BASE": f"{root}/v1", "OPENAI_API_KEY": token}
        return env | ({"SIFTLOOP_RESPONSES": "1"} if model and _is_openai(model) else {})

    def question(self, model: Endpoint, system: str, user: str, schema: Json | None) -> tuple[Route, Json]:
        messages: list[Any] = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": user})
        shape = {"name": "reply", "schema": schema, "strict": True}
        # Compatible servers all have chat completions, but some of OpenAI's own models have not.
        if model.wants_other_route or (_is_openai(model) and not re.match(r"(ft:)?gpt-[34]", model.name)):
            text = schema and {"format": {"type": "json_schema", **shape}}
            return RESPONSES, {"input": messages, "store": False, "text": text}
        wanted = schema and {"type": "json_schema", "json_schema": shape}
        return CHAT, {"messages": messages, "response_format": wanted}


class Azure(OpenAI):
    name, spoken = "azure", "openai"
    key_variable, key_header = "AZURE_OPENAI_API_KEY", "api-key"
    providers = ()

    def usual_address(self, home: str | None, environ: Mapping[str, str]) -> str | None:
        return environ.get("AZURE_OPENAI_ENDPOINT")

    def serves(self, host: str, path: str, model: str) -> bool:
        return host.endswith((".openai.azure.com", ".cognitiveservices.azure.com"))

    def needs_key(self, headers: Mapping[str, str]) -> bool:
        return "authorization" not in map(str.lower, headers)

    def url(self, model: Endpoint, request: ModelRequest) -> str:
        if model.base_url.endswith("/openai/v1"):
            return super().url(model, request)
        root = f"{model.base_url.partition('/openai/deployments/')[0].removesuffix('/openai')}/openai"
        if request.route.name.startswith(RESPONSES.name):
            return f"{root}/v1/{request.route.name}"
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
