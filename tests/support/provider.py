"""A scripted model provider on loopback, which keeps its own bill. It shares no code with the gateway.

    with Provider(lambda body: "4") as provider:
        config = {"models": {"agent": provider.model()}}
        ...
        assert provider.bill_usd <= budget

The script gets each request's body and returns text, a `Reply` or a `Failure`; it may be async.
Set SIFTLOOP_BACKOFF_S=0.001 to make the gateway's retries quick.
"""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web

KEY = "sk-real-0123456789abcdef"
_ROUTES = {name: name for name in ("completions", "responses", "messages", "embeddings")} | {
    "generateContent": "contents",
    "streamGenerateContent": "contents",
    "batchEmbedContents": "content_vectors",
}


@dataclass
class Reply:
    text: str | None = ""
    tools: list = field(default_factory=list)
    """Tool calls, as (name, arguments) with the arguments in a dict."""
    input_tokens: int | None = None
    """By default a quarter of the request's bytes, and likewise `output_tokens`, which stops at the limit."""
    output_tokens: int | None = None
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    states_usage: bool = True
    delay_s: float = 0.0
    """Before a whole reply, or in the middle of a stream."""
    breaks: bool = False
    """Bill the call, then drop the connection: in the middle, if it is a stream."""
    more: dict = field(default_factory=dict)
    """Further fields of a chat message, or the first item of a response."""
    states: dict = field(default_factory=dict)
    """Further fields of a whole reply. Those under `usage` are added to its own."""


@dataclass
class Failure:
    """An HTTP error, which is not billed."""

    status: int = 503
    message: str = "The server is overloaded."
    code: str | None = None
    headers: dict = field(default_factory=dict)


def text_of(body):
    """All the text in a request's system prompt and messages, in any of the protocols."""

    def strings(value):
        if isinstance(value, str):
            yield value
        elif isinstance(value, list):
            for item in value:
                yield from strings(item)
        elif isinstance(value, dict):
            for key in (
                "system",
                "instructions",
                "messages",
                "input",
                "content",
                "text",
                "output",
                "systemInstruction",
                "contents",
                "parts",
                "functionResponse",
                "response",
            ):
                yield from strings(value.get(key))

    return "\n".join(strings(body))


class Provider:
    def __init__(self, script=lambda body: "ok", *, price=None, key=None, faults=None, tls=None):
        """`key` is demanded if given. `faults(body)` may return a `Failure` to use instead of the script."""
        self.script, self.key, self.faults, self.tls = script, key, faults, tls
        self.price = {"input": 1.0, "output": 4.0} if price is None else price
        self.requests = []
        """Every body received, failed ones too. `paths` and `headers` run beside it."""
        self.paths, self.headers = [], []
        self.listed = []
        """What it answers to a GET of its models."""
        self.bill_usd = 0.0
        self.billed_calls = 0

    def model(self, name="scripted", api="openai", **settings):
        """A `[models.*]` table that points here."""
        base_url = f"{self.root}/v1" if api == "openai" else self.root
        return {"name": name, "api": api, "base_url": base_url, "price": self.price, **settings}

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, access_log=None), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024, ssl_context=self.tls).start()
        self.port = self._runner.addresses[0][1]
        self.root = f"http{'s' if self.tls else ''}://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"

    async def _stop(self):
        await self._runner.cleanup()
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()

    async def _handle(self, request):
        if request.method == "GET":
            return web.json_response({"data": self.listed})
        data = await request.content.read()
        body = json.loads(data)
        self.requests.append(body)
        self.paths.append(request.path_qs)
        self.headers.append(request.headers)
        route = request.path.rpartition("/")[2].rpartition(":")[2]
        reply = await self._decide(request, route, body)
        if isinstance(reply, Failure):
            error = {"message": reply.message, "type": "api_error", "code": reply.code}
            return web.json_response(
                {"type": "error", "error": error}, status=reply.status, headers=reply.headers
            )
        if route == "count_tokens":
            return web.json_response({"input_tokens": len(data) // 4})
        if route == "countTokens":
            return web.json_response({"totalTokens": len(data) // 4})
        turn = _Turn(body, reply, len(data), len(self.requests))
        self._charge(turn)
        whole, events = getattr(turn, _ROUTES[route])()
        if body.get("stream") or route == "streamGenerateContent":
            return await _stream(request, events, reply)
        if reply.delay_s:
            await asyncio.sleep(reply.delay_s)
        if reply.breaks and request.transport:
            request.transport.abort()
        if reply.states:
            whole |= reply.states | {"usage": whole["usage"] | reply.states.get("usage", {})}
        return web.json_response(whole)

    async def _decide(self, request, route, body):
        sent = [
            request.headers.get(name, "")
            for name in ("authorization", "x-api-key", "api-key", "x-goog-api-key")
        ]
        if self.key and self.key not in (value.removeprefix("Bearer ") for value in sent):
            return Failure(401, f"Incorrect API key provided: {''.join(sent)}", "invalid_api_key")
        if route not in (*_ROUTES, "count_tokens", "countTokens"):
            return Failure(404, "Not found")
        if self.faults and (failure := self.faults(body)):
            return failure
        if route in ("embeddings", "batchEmbedContents", "count_tokens", "countTokens"):
            return Reply(output_tokens=0)
        reply = self.script(body)
        reply = await reply if inspect.isawaitable(reply) else reply
        return reply if isinstance(reply, Reply | Failure) else Reply(reply)

    def _charge(self, turn):
        price, reply = self.price, turn.reply
        plain, output = price["input"], price.get("output", 0)
        self.billed_calls += 1
        self.bill_usd += (
            (turn.input - reply.cache_read - reply.cache_write) * plain
            + reply.cache_read * price.get("cache_read", plain)
            + reply.cache_write * price.get("cache_write", plain)
            + (turn.output - turn.reasoning) * output
            + turn.reasoning * price.get("reasoning", output)
        ) / 1e6


async def _stream(request, events, reply):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    try:
        await response.prepare(request)
        for index, event in enumerate(events):
            if index == len(events) // 2:
                await asyncio.sleep(reply.delay_s)
                if reply.breaks:
                    raise ConnectionResetError
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            await response.write(
                f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n".encode()
            )
    except ConnectionError:
        if request.transport:
            request.transport.abort()
    return response


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


class _Turn:
    """One reply. Each protocol's method gives it whole, and as the events of a stream."""

    def __init__(self, body, reply, request_bytes, number):
        self.body, self.reply, self.number = body, reply, number
        self.tools = [
            (f"call_{number}_{i}", name, json.dumps(args)) for i, (name, args) in enumerate(reply.tools)
        ]
        self.input = reply.input_tokens
        if self.input is None:
            self.input = request_bytes // 4 + reply.cache_read + reply.cache_write
        wanted = reply.output_tokens
        if wanted is None:
            wanted = (
                1 + len((reply.text or "") + "".join(tool[2] for tool in self.tools)) // 4 + reply.reasoning
            )
        limit = body.get("max_completion_tokens") or body.get("max_tokens") or body.get("max_output_tokens")
        limit = limit or body.get("generationConfig", {}).get("maxOutputTokens")
        self.cut = bool(limit) and wanted > limit
        self.output = (limit if self.cut else wanted) * body.get("n", 1)
        self.reasoning = min(reply.reasoning, self.output)

    def _openai_usage(self, read, written):
        if not self.reply.states_usage:
            return None
        cached = {"cached_tokens": self.reply.cache_read, "cache_write_tokens": self.reply.cache_write}
        return {
            f"{read}_tokens": self.input,
            f"{written}_tokens": self.output,
            "total_tokens": self.input + self.output,
            f"{read}_tokens_details": cached,
            f"{written}_tokens_details": {"reasoning_tokens": self.reasoning},
        }

    def embeddings(self):
        texts = self.body["input"] if isinstance(self.body["input"], list) else [self.body["input"]]
        vectors = [[str(text).lower().count(letter) / 10 for letter in "etaoinsr"] for text in texts]
        data = [{"object": "embedding", "index": i, "embedding": vector} for i, vector in enumerate(vectors)]
        usage = {"prompt_tokens": self.input, "total_tokens": self.input}
        return {"object": "list", "model": self.body["model"], "data": data, "usage": usage}, []

    def completions(self):
        head = {"id": f"chat_{self.number}", "created": 0, "model": self.body["model"]}
        finish = "length" if self.cut else "tool_calls" if self.tools else "stop"
        message = {"role": "assistant", "content": self.reply.text, **self.reply.more}
        deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(self.reply.text))]
        for index, (call_id, name, arguments) in enumerate(self.tools):
            call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            message.setdefault("tool_calls", []).append(call)
            pieces = [call | {"function": {"name": name, "arguments": ""}}]
            pieces += [{"function": {"arguments": half}} for half in _halves(arguments)]
            deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
        chunk = head | {"object": "chat.completion.chunk"}
        events = [
            chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas
        ]
        events.append(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        usage = self._openai_usage("prompt", "completion")
        if usage and self.body.get("stream_options", {}).get("include_usage"):
            events.append(chunk | {"choices": [], "usage": usage})
        choices = [
            {"index": i, "message": message, "finish_reason": finish} for i in range(self.body.get("n", 1))
        ]
        return head | {"object": "chat.completion", "choices": choices, "usage": usage}, [*events, "[DONE]"]

    def responses(self):
        head = {
            "id": f"resp_{self.number}",
            "object": "response",
            "created_at": 0,
            "model": self.body["model"],
        }
        events = [{"type": "response.created", "response": head | {"status": "in_progress", "output": []}}]
        output = [self.reply.more] if self.reply.more else []
        if text := self.reply.text:
            part = {"type": "output_text", "text": text, "annotations": []}
            item = {"type": "message", "id": f"msg_{self.number}", "role": "assistant", "content": [part]}
            at = {"item_id": item["id"], "output_index": 0, "content_index": 0}
            output.append(item)
            events.append(
                {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}}
            )
            events.append({"type": "response.content_part.added", **at, "part": part | {"text": ""}})
            events += [
                {"type": "response.output_text.delta", **at, "delta": h, "logprobs": []}
                for h in _halves(text)
            ]
        for call_id, name, arguments in self.tools:
            item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
            output.append(item | {"arguments": arguments})
            events.append(
                {"type": "response.output_item.added", "output_index": len(output) - 1, "item": output[-1]}
            )
        events += [
            {"type": "response.output_item.done", "output_index": i, "item": item}
            for i, item in enumerate(output)
        ]
        status = "incomplete" if self.cut else "completed"
        whole = head | {"status": status, "output": output, "usage": self._openai_usage("input", "output")}
        whole |= {"error": None, "incomplete_details": {"reason": "max_output_tokens"} if self.cut else None}
        events.append({"type": f"response.{status}", "response": whole})
        return whole, [event | {"sequence_number": i} for i, event in enumerate(events)]

    def content_vectors(self):
        vectors = [{"values": [0.5, 0.5]} for _ in self.body["requests"]]
        return {"embeddings": vectors, "usageMetadata": {"promptTokenCount": self.input}}, []

    def contents(self):
        calls = [
            {"functionCall": {"name": name, "args": args}, "thoughtSignature": "c2lnbmVk"}
            for name, args in self.reply.tools
        ]
        usage = {
            "promptTokenCount": self.input,
            "cachedContentTokenCount": self.reply.cache_read,
            "candidatesTokenCount": self.output - self.reasoning,
            "thoughtsTokenCount": self.reasoning,
            "totalTokenCount": self.input + self.output,
        }

        def chunk(texts, last):
            parts = [{"text": text} for text in texts if text] + calls * last
            end = {"finishReason": "MAX_TOKENS" if self.cut else "STOP"} if last else {}
            stated = {"usageMetadata": usage} if last and self.reply.states_usage else {}
            return {
                "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, **end}],
                **stated,
            }

        halves = _halves(self.reply.text)
        return chunk([self.reply.text], True), [
            *(chunk([half], False) for half in halves[:1] if half),
            chunk(halves[1:], True),
        ]

    def messages(self):
        reply = self.reply
        usage = {
            "input_tokens": self.input - reply.cache_read - reply.cache_write,
            "cache_read_input_tokens": reply.cache_read,
            "cache_creation_input_tokens": reply.cache_write,
        }
        written = {"output_tokens": self.output, "output_tokens_details": {"thinking_tokens": self.reasoning}}
        if not reply.states_usage:
            usage = written = {}
        head = {
            "id": f"msg_{self.number}",
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
        }
        stop = {"stop_reason": "max_tokens" if self.cut else "tool_use" if self.tools else "end_turn"}
        blocks = []
        if reply.text:
            deltas = [{"type": "text_delta", "text": half} for half in _halves(reply.text)]
            blocks.append(({"type": "text", "text": reply.text}, {"text": ""}, deltas))
        for call_id, name, arguments in self.tools:
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
            block = {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
            blocks.append((block, {"input": {}}, deltas))
        first = usage and usage | {"output_tokens": 1}
        events = [{"type": "message_start", "message": head | {"content": [], "usage": first}}]
        for index, (block, empty, deltas) in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": stop, "usage": written}, {"type": "message_stop"}]
        return head | stop | {"content": [block for block, _, _ in blocks], "usage": usage | written}, events
