"""Serves the stand-in on loopback, in OpenAI's chat completions protocol."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any

from siftloop.demo.stand_in import coder, improver, judge
from siftloop.demo.stand_in.chat import text_of

BYTES_PER_TOKEN = 4


def complete(request: dict[str, Any]) -> dict[str, Any]:
    messages = request["messages"]
    if request.get("tools"):
        message = improver.reply(messages)
    elif any('"ranking"' in text_of(message) for message in messages):
        message = judge.reply(messages)
    else:
        message = coder.reply(messages)
    read, written = (len(json.dumps(part)) // BYTES_PER_TOKEN for part in (messages, message))
    finish_reason = "tool_calls" if "tool_calls" in message else "stop"
    return {
        "id": "stand-in",
        "object": "chat.completion",
        "created": 0,
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        try:
            status, answer = 200, complete(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        except (ValueError, LookupError, TypeError, AttributeError):
            status, answer = 400, {"error": {"message": "The stand-in answers only chat completions."}}
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Standard error belongs to the run's progress."""


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


@contextmanager
def serving() -> Iterator[str]:
    """Yields the base URL."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
