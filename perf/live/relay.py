"""A chat-completions endpoint whose replies come from `answer.py`. A request's model is its queue."""

import asyncio
import json
import math
import re
import secrets
import sys
import time
from contextlib import AbstractContextManager
from pathlib import Path

from aiohttp import web

from perf.live import answer
from perf.live.answer import Json

CHARS_PER_TOKEN = 4
POLL_S = 0.2
KEEP_ALIVE_S = 30.0
"""Blanks go ahead of the reply, so that no caller takes a long wait for a dead connection."""
CALL_ID = re.compile(r"call_([0-9a-f]{12})_\w+")


def open_queue(folder: Path, name: str) -> AbstractContextManager[None]:
    return answer.locked(folder / "queues" / name / "open")


def relay_app(folder: Path) -> web.Application:
    """Serve it with `handler_cancellation`, so that a request whose caller has left is withdrawn."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "answer").write_text(f"#!{sys.executable}\n{Path(answer.__file__).read_text()}")
    (folder / "answer").chmod(0o755)

    async def complete(request: web.Request) -> web.StreamResponse:
        body = await request.json()
        queue = folder / "queues" / str(body.get("model"))
        if not answer.NAME.fullmatch(str(body.get("model"))) or not answer.is_locked(queue / "open"):
            return _refusal(404, "No run has opened a queue of that model's name.")
        if body.get("stream") or not body.get("messages"):
            return _refusal(400, "The relay takes a list of messages, and does not stream.")
        conversation = _conversation(body)
        file = queue / f"{time.time_ns()}-{conversation}.request"
        answer.save(file, body)
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        with answer.locked(file):
            await response.prepare(request)
            quiet_since = time.monotonic()
            while not file.with_suffix(".reply").exists():
                await asyncio.sleep(POLL_S)
                if time.monotonic() - quiet_since > KEEP_ALIVE_S:
                    await response.write(b" ")
                    quiet_since = time.monotonic()
        result = completion(body, answer.load(file.with_suffix(".reply")), conversation)
        answer.save(file.with_suffix(".response"), result)
        await response.write_eof(json.dumps(result).encode())
        return response

    app = web.Application(client_max_size=64 << 20)
    app.router.add_post("/v1/chat/completions", complete)
    return app


def completion(body: Json, reply: Json, conversation: str) -> Json:
    """As at a provider, a reply is cut off at the request's output limit."""
    limit = body.get("max_completion_tokens") or body.get("max_tokens")
    room = limit * CHARS_PER_TOKEN if limit else sys.maxsize
    message: Json = {"role": "assistant", "content": reply["content"][:room]}
    room -= len(reply["content"])
    for call in reply["calls"]:
        if (room := room - len(call["name"])) > 0:
            function = call | {"arguments": call["arguments"][:room]}
            name = f"call_{conversation}_{secrets.token_hex(4)}"
            message.setdefault("tool_calls", []).append(
                {"id": name, "type": "function", "function": function}
            )
        room -= len(call["arguments"])
    tools = len(json.dumps(body["tools"], ensure_ascii=False)) if body.get("tools") else 0
    sent = math.ceil((tools + sum(map(_chars, body["messages"]))) / CHARS_PER_TOKEN)
    got = math.ceil(_chars(message) / CHARS_PER_TOKEN)
    ending = "length" if room < 0 else "tool_calls" if reply["calls"] else "stop"
    return {
        "id": f"chatcmpl-{secrets.token_hex(8)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": body["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": ending}],
        "usage": {"prompt_tokens": sent, "completion_tokens": got, "total_tokens": sent + got},
    }


def billed_tokens(folder: Path, queue: str) -> tuple[int, int]:
    usages = [answer.load(file)["usage"] for file in (folder / "queues" / queue).glob("*.response")]
    return sum(each["prompt_tokens"] for each in usages), sum(each["completion_tokens"] for each in usages)


def _chars(message: Json) -> int:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return len(answer.text_of(message)) + sum(len(each["name"] + each["arguments"]) for each in functions)


def _conversation(body: Json) -> str:
    """Told by the ids of its calls, since two conversations can open with the same words."""
    ids = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
    known = CALL_ID.fullmatch(ids[-1]) if ids else None
    return known[1] if known else secrets.token_hex(6)


def _refusal(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"message": message}}, status=status)
