"""Gemini's own protocol, as google-genai and Gemini CLI speak it."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

import msgspec

from siftloop.core.errors import Refusal
from siftloop.gateway import media
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.payload import Json, table, tables
from siftloop.gateway.protocols import base
from siftloop.gateway.protocols.base import Api, Billed, ModelRequest, Route, count, words
from siftloop.gateway.protocols.stream import Stream

_HOST = "generativelanguage.googleapis.com"
_PREFIX = r"(?:/v1\w*)*/+models/(?P<model>[^/]+?)(?::|%3A)"
_CONFIG = "generationConfig"
_PLAIN_PARTS = words(
    """text thought thoughtSignature functionCall functionResponse executableCode codeExecutionResult
    mediaResolution partMetadata inlineData fileData"""
)


def _camel(value: Any) -> Json:
    """Google reads `top_k` as `topK`, so a rule must too."""
    return {re.sub(r"_([a-z])", lambda found: found[1].upper(), k): v for k, v in table(value).items()}


def _items(value: Any) -> list[Json]:
    """Google takes one object for a list of one."""
    return [_camel(item) for item in tables([value] if isinstance(value, dict) else value)]


class _GeminiRoute(Route):
    def encode(self, request: ModelRequest, model: Endpoint) -> bytes:
        return msgspec.json.encode({key: value for key, value in request.body.items() if key != "model"})


class _ContentStream(Stream):
    def add(self, event: Json) -> None:
        self.head.update({key: value for key, value in event.items() if value})
        self.finished |= "blockReason" in table(event.get("promptFeedback"))
        for candidate in tables(event.get("candidates")):
            whole = self.parts.setdefault(str(candidate.get("index", 0)), {"content": {"parts": []}})
            whole["content"]["parts"] += tables(table(candidate.get("content")).get("parts"))
            if reason := candidate.get("finishReason"):
                whole["finishReason"], self.finished = reason, True

    def reply(self) -> Json:
        return {**self.head, "candidates": list(self.parts.values())}


class GenerateContent(_GeminiRoute):
    name = "generateContent"
    path = re.compile(_PREFIX + name)
    fields = words(
        "model contents systemInstruction tools toolConfig safetySettings generationConfig labels store"
    )
    refused = words("cachedContent continuationToken")
    settings = words(
        """temperature topP topK candidateCount maxOutputTokens stopSequences responseLogprobs logprobs seed
        presencePenalty frequencyPenalty responseMimeType responseSchema responseJsonSchema responseModalities
        mediaResolution thinkingConfig enableEnhancedCivicAnswers"""
    )
    """Of `generationConfig`."""
    refused_settings = words("routingConfig modelSelectionConfig speechConfig imageConfig")
    client_tools = re.compile("computerUse")
    hosted_tools = re.compile(
        r"\w*([sS]earch|[rR]etrieval)\w*|googleMaps|codeExecution|urlContext|mcpServers"
    )
    conversation = ("contents",)
    stream = _ContentStream

    def prepare(self, asked: Json, model: Endpoint, stored: Mapping[str, int]) -> ModelRequest:
        asked = _camel(asked)
        config = asked[_CONFIG] = _camel(asked.get(_CONFIG))
        return super().prepare(asked | {"max_tokens": config.pop("maxOutputTokens", None)}, model, stored)

    def check(self, request: ModelRequest, model: Endpoint) -> None:
        config, pinned = request.body[_CONFIG], self.pinned(model.params).get(_CONFIG, {})
        base.check_choices(config.get("candidateCount", 1), config.get("responseModalities"))
        own = {key: value for key, value in config.items() if key not in pinned}
        request.screen(own, self.settings, self.refused_settings, f"{_CONFIG}.")

    def tools(self, body: Json) -> Iterator[str | None]:
        for tool in _items(body.get("tools")):
            yield from (None if k == "functionDeclarations" else k for k, v in tool.items() if v is not None)

    def pinned(self, params: Json) -> Json:
        """A setting such as `temperature` may stand alone, as it does for the other protocols."""
        params = _camel(params)
        config = _camel(params.pop(_CONFIG, None))
        config |= {key: params.pop(key) for key in list(params) if key in self.settings}
        return params | {_CONFIG: config}

    def limit_field(self, model: Endpoint) -> str:
        return "maxOutputTokens"

    def encode(self, request: ModelRequest, model: Endpoint) -> bytes:
        config = request.body[_CONFIG] | {"maxOutputTokens": request.limit}
        return super().encode(ModelRequest(self, request.body | {_CONFIG: config}), model)

    def most_output(self, request: ModelRequest) -> int:
        return request.limit * int(request.body[_CONFIG].get("candidateCount", 1))

    def unseen_tokens(self, request: ModelRequest, model: Endpoint, stored: Mapping[str, int]) -> int:
        contents = _items(request.body.get("contents")) + _items(request.body.get("systemInstruction"))
        parts, tokens = [part for content in contents for part in _items(content.get("parts"))], 0
        for part in parts:
            parts += _items(table(part.get("functionResponse")).get("parts"))
            request.unfamiliar |= {f"input '{key}'": True for key in part if key not in _PLAIN_PARTS}
            for file in filter(None, (_camel(part.get("inlineData")), _camel(part.get("fileData")))):
                tokens += 0 if model.tariff.free else _file_tokens(file)
        return tokens

    def is_answer(self, reply: Json) -> bool:
        return bool(tables(reply.get("candidates"))) or "blockReason" in table(reply.get("promptFeedback"))

    def billed(self, reply: Json) -> Billed | None:
        usage = reply.get("usageMetadata")
        total_in = count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount")
        thoughts, cached = count(usage, "thoughtsTokenCount"), count(usage, "cachedContentTokenCount")
        output = max(
            count(usage, "candidatesTokenCount") + thoughts, count(usage, "totalTokenCount") - total_in
        )
        stated = base.billed(total_in, cached, 0, output, thoughts, None)
        return stated and stated._replace(model=str(reply.get("modelVersion") or ""))

    def was_cut(self, reply: Json) -> bool:
        return any(each.get("finishReason") == "MAX_TOKENS" for each in tables(reply.get("candidates")))

    def declined(self, reply: Json) -> str:
        reasons = [each.get("finishReason") for each in tables(reply.get("candidates"))]
        reasons.append(table(reply.get("promptFeedback")).get("blockReason"))
        return next((str(reason) for reason in reasons if reason not in (None, "STOP", "MAX_TOKENS")), "")

    def text(self, reply: Json) -> str:
        return "".join(base.text_in(message["content"]) for message in self.output(reply)[:1])

    def identity(self, body: Json) -> Json:
        """A client makes up the ids that pair a function's call with its response, so they are renumbered."""
        numbers: dict[str, int] = {}

        def renumbered(part: Any) -> Any:
            for key in ("functionCall", "functionResponse"):
                if "id" in (inner := table(table(part).get(key))):
                    return part | {key: inner | {"id": numbers.setdefault(str(inner["id"]), len(numbers))}}
            return part

        body = super().identity(body)
        if isinstance(contents := body.get("contents"), list):
            body["contents"] = [
                each | {"parts": list(map(renumbered, parts))}
                if isinstance(parts := table(each).get("parts"), list)
                else each
                for each in contents
            ]
        return body

    def prompt(self, body: Json) -> tuple[Any, list[Json], Any]:
        tools = [
            each for tool in _items(body.get("tools")) for each in tables(tool.get("functionDeclarations"))
        ]
        system = _message(table(body.get("systemInstruction")))["content"]
        return system, tools, [_message(content) for content in _items(body.get("contents"))]

    def output(self, reply: Json) -> list[Json]:
        contents = (table(each.get("content")) for each in tables(reply.get("candidates")))
        return [_message(content | {"role": "model"}) for content in contents]


def _file_tokens(file: Json) -> int:
    kind = str(file.get("mimeType"))
    if kind.startswith("image/"):
        return media.image_tokens(file.get("data"), "gemini")
    return 0 if kind.startswith("text/") and "data" in file else media.pdf_tokens(file.get("data"), "gemini")


def _message(content: Json) -> Json:
    """In the shape of Anthropic's messages, which `transcript` shows."""
    blocks: list[Json] = []
    for part in _items(content.get("parts")):
        kind = "thinking" if part.get("thought") else "text"
        if call := table(part.get("functionCall")):
            blocks.append({"type": "tool_use", "name": call.get("name"), "input": call.get("args")})
        elif result := table(part.get("functionResponse")):
            blocks.append(
                {"type": "tool_result", "content": msgspec.json.encode(result.get("response")).decode()}
            )
        elif "text" not in part:
            blocks.append({"type": next(iter(part), "empty")})
        elif blocks and blocks[-1]["type"] == kind:
            blocks[-1][kind] += str(part["text"])  # A stream cuts a text into many parts.
        else:
            blocks.append({"type": kind, kind: str(part["text"])})
    return {"role": "assistant" if content.get("role") == "model" else "user", "content": blocks}


class StreamGenerateContent(GenerateContent):
    name = "streamGenerateContent"
    path = re.compile(_PREFIX + name)


class CountContentTokens(_GeminiRoute):
    name = "countTokens"
    path = re.compile(_PREFIX + name)
    fields = GenerateContent.fields | {"generateContentRequest"}
    is_billed = False

    def pinned(self, params: Json) -> Json:
        return {}


class EmbedContent(_GeminiRoute):
    name = "embedContent"
    path = re.compile(_PREFIX + name)
    fields = words("model content taskType title outputDimensionality requests")

    def prepare(self, asked: Json, model: Endpoint, stored: Mapping[str, int]) -> ModelRequest:
        request = super().prepare(_camel(asked), model, stored)
        batch = tables(request.body.get("requests"))
        for each in batch:
            each["model"] = f"models/{model.name}"
        for each in batch or [request.body]:
            if any(part.keys() != {"text"} for part in _items(table(each.get("content")).get("parts"))):
                raise Refusal("Only text can be embedded, since the cost of anything else is unknown.")
        return request

    def billed(self, reply: Json) -> Billed | None:
        return base.billed(count(reply.get("usageMetadata"), "promptTokenCount"), 0, 0, 0, 0, None)

    def recorded(self, reply: Json) -> Json:
        return reply if "error" in reply else {"vectors": len(tables(reply.get("embeddings"))) or 1}


class BatchEmbedContents(EmbedContent):
    name = "batchEmbedContents"
    path = re.compile(_PREFIX + name)


GENERATE, STREAM = GenerateContent(), StreamGenerateContent()


class Gemini(Api):
    name = "gemini"
    routes = (GENERATE, STREAM, CountContentTokens(), EmbedContent(), BatchEmbedContents())
    key_variable, key_header = "GEMINI_API_KEY", "x-goog-api-key"

    def usual_address(self, home: str | None, environ: Mapping[str, str]) -> str | None:
        return f"https://{_HOST}"

    def serves(self, host: str, path: str, model: str) -> bool:
        return host == _HOST and "openai" not in path

    def url(self, model: Endpoint, request: ModelRequest) -> str:
        query = "?alt=sse" if request.route is STREAM else ""
        return f"{_models_at(model)}/{quote(model.name, '')}:{request.route.name}{query}"

    def model_list(self, model: Endpoint) -> tuple[str, dict[str, str]]:
        return f"{_models_at(model)}?pageSize=1000", {}

    def variables(self, root: str, token: str, model: Endpoint | None) -> dict[str, str]:
        addresses = {"GOOGLE_GEMINI_BASE_URL": root, "GEMINI_API_BASE": f"{root}/v1beta"}
        return addresses | {"GEMINI_API_KEY": token, "GOOGLE_API_KEY": token}

    def question(self, model: Endpoint, system: str, user: str, schema: Json | None) -> tuple[Route, Json]:
        return GENERATE, {
            "contents": [{"role": "user", "parts": [{"text": user}]}],
            "systemInstruction": {"parts": [{"text": system}]} if system else None,
            _CONFIG: schema and {"responseMimeType": "application/json", "responseJsonSchema": schema},
        }


def _models_at(model: Endpoint) -> str:
    has_version = re.search(r"/v1\w*(/|$)", model.base_url)
    return f"{model.base_url}/models" if has_version else f"{model.base_url}/v1beta/models"


APIS = (Gemini(),)
