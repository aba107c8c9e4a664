"""Whose fault a provider's error is, and whether the request can be adapted."""

import re
from typing import Any, Literal

from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.payload import error_message, table
from siftloop.gateway.protocols.base import ModelRequest

Blame = Literal["outage", "setup", "request"]
"""outage: try again. setup: the user must change something. request: the caller gets the error."""

_NO_QUOTA = re.compile(
    r"insufficient_quota|credit_balance|balance is too low|(billing_hard|spend|usage)_limit|api usage limits"
    r"|api key not valid"
)
_NO_MODEL = re.compile(
    r"model_not_found|deploymentnotfound|(invalid|unknown|not a valid) model|model\b.{0,80}not (found|exist)"
)
_TOO_LONG = re.compile(
    r"context.(length|size|window|limit)|prompt is too long|request too large|max_model_len"
)
_BAD_PROMPT = re.compile(r"failed to parse|error parsing tool call|jinja|template|is not supported")
"""llama.cpp and Ollama answer these with status 500, and would do so for ever."""
_UNSUPPORTED = re.compile(
    r"unsupported|not support|unrecognized|unknown|not permitted|not allowed|deprecated"
)
_OPTIONAL = (
    "temperature",
    "top_p",
    "top_k",
    "seed",
    "frequency_penalty",
    "presence_penalty",
    "stream_options",
)
_BAD_REQUEST_KIND = re.compile(r"\binvalid_|_policy|context_length|content_filter")


def status_within(reply: Any) -> int:
    """The status that an error stands for, where it came in a reply or a stream with status 200."""
    error = table(table(reply).get("error") or reply)
    if type(code := error.get("code")) is int and 400 <= code < 600:
        return code
    return 400 if _BAD_REQUEST_KIND.search(f"{code} {error.get('type')}") else 502


def blame(status: int, reply: Any, model: Endpoint) -> Blame:
    text = _text(reply)
    if status < 400 or status in (401, 402, 407) or _NO_QUOTA.search(text):
        return "setup"
    if status in (429, 500) and (_TOO_LONG.search(text) or (status == 500 and _BAD_PROMPT.search(text))):
        return "request"
    if status in (408, 409, 425, 429, 499) or (status >= 500 and status != 501):
        return "outage"
    if status == 403 and not re.search("moderation|flagged", text):
        return "setup"
    if _NO_MODEL.search(text) and (status == 404 or not model.has_answered):
        return "setup"
    # Once the model has answered, the address is right, and a missing route is the caller's doing.
    return "setup" if status in (404, 405, 501) and not model.has_answered else "request"


def rejected_pin(reply: Any, model: Endpoint) -> str | None:
    """The pinned setting that an error is about."""
    text = _text(reply)
    if _TOO_LONG.search(text):
        return None
    pinned = [*model.params, *(["max_tokens", "max_completion_tokens"] if model.pinned_limit else [])]
    return next((key for key in pinned if _names(text, key)), None)


def rejects_limit_field(reply: Any, field: str) -> bool:
    """Whether an error is about the name of the output limit. About its value, a new name would lift it."""
    text = _text(reply)
    about_value = re.search(r"value|large|greater|above|exceed|maximum|at most|at least|range|budget", text)
    return bool(field and _UNSUPPORTED.search(text) and _names(text, field) and not about_value)


def adapt(request: ModelRequest, reply: Any, model: Endpoint, limit_field: str) -> str | None:
    """Change a rejected request so that it may pass. Gives what the user should hear, or None for no change.

    `limit_field` is the name under which the output limit was sent.
    """
    text = _text(reply)
    unsupported = _UNSUPPORTED.search(text)
    if rejects_limit_field(reply, limit_field):
        if request.limit_renamed or not request.route.rename_limit(model, limit_field):
            return None
        request.limit_renamed = True
        return ""
    if (
        request.limit_is_ours
        and request.limit > 256
        and re.search(r"max_\w*tokens|in the completion|output tokens", text)
    ):
        request.limit //= 2
        return ""
    for key in _OPTIONAL:
        if unsupported and key in request.body and key not in model.params and _names(text, key):
            del request.body[key]
            if key == "stream_options":
                return ""
            return (
                f"{model.name} rejects '{key}', so calls are sent without it. Remove it from the agent too."
            )
    return None


def _text(reply: Any) -> str:
    error = table(table(reply).get("error") or reply)
    codes = (str(error.get(key) or "")[:200] for key in ("code", "type", "param", "details"))
    return " ".join([error_message(reply), *codes]).lower()


def _names(text: str, key: str) -> bool:
    return bool(re.search(rf"\b{re.escape(key.lower()).replace('_', '[_.]')}\b", text))
