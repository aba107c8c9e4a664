"""Whose fault a provider's error is, and whether the request can be adapted."""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Literal

import msgspec

from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.pacing import RateLimit
from siftloop.gateway.payload import decimal, error_in, error_message, table, tables
from siftloop.gateway.protocols.base import ModelRequest

Blame = Literal["outage", "setup", "request"]
"""outage: try again. setup: the user must change something. request: the caller gets the error."""

_NO_CREDIT = re.compile(
    r"\binsufficient_quota|(billing_hard|spend|usage)_limit|balance is too low|insufficient (balance|credit)"
    r"|api usage limits|used all available credits"
)
_BAD_KEY = re.compile(r"(incorrect|invalid|a valid).(x-)?api.?key|api.key.(not valid|expired|(is )?invalid)")
_NO_MODEL = re.compile(
    r"model_not_found|deploymentnotfound|(invalid|unknown|not a valid) model|model\b.{0,80}not (found|exist)"
    r"|supported (api )?model names|model\b.{0,80}(deprecated|decommissioned|retired|no longer available)"
)
_QUOTED = re.compile(r"""(?<!\w)(['"`]).*?\1""")
_OTHER_ROUTE = re.compile(r"v1/responses|responses (api|endpoint)|not a chat model")
_OWN_CAUSE = re.compile(
    r"schema|tool|function|image|messages?\b|prompt|content|policy|token|param|field|format"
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
    error = table(error_in(reply))
    if type(code := error.get("code")) is int and 400 <= code < 600:
        return code
    return 400 if _BAD_REQUEST_KIND.search(f"{code} {error.get('type')}") else 502


def blame(status: int, reply: Any, request: ModelRequest, model: Endpoint) -> Blame:
    text = _text(reply)

    def says(pattern: re.Pattern[str]) -> bool:
        """An error may quote the request, whose words are the agent's."""
        found = pattern.search(_QUOTED.sub("", text))
        return bool(found and found[0].encode() not in msgspec.json.encode(request.body).lower())

    if status < 400 or status in (401, 402, 407) or says(_NO_CREDIT) or says(_BAD_KEY):
        return "setup"
    if status < 500 and wants_other_route(reply):
        return "request"
    if status in (429, 500) and (_TOO_LONG.search(text) or (status == 500 and _BAD_PROMPT.search(text))):
        return "request"
    if status in (408, 409, 425, 429, 499) or (status >= 500 and status != 501):
        return "outage"
    if status == 403 and not re.search("moderation|flagged", text):
        return "setup"
    if says(_NO_MODEL) and (status == 404 or not model.answers):
        return "setup"
    # Once the model has answered, the address is right, and a missing route is the caller's doing.
    return "setup" if status in (404, 405, 501) and not model.answers else "request"


def advice(status: int, reply: Any, model: Endpoint) -> str:
    if status in (401, 403) or _BAD_KEY.search(_text(reply)):
        return f"Check the key, and that {model.setting}.api_key_env names the variable that holds it."
    if status in (402, 429) or _NO_CREDIT.search(_text(reply)):
        return "Add credit at the provider, then resume."
    return f"Check the account, and name, api and base_url (which often ends in /v1) under [{model.setting}]."


def shortened(model: Endpoint, tokens: int) -> str:
    return (
        f"{model.name} at {model.base_url} read only {tokens:,} tokens of a longer prompt, so its context is "
        "too small. Raise it to 32768 or more: for Ollama, with OLLAMA_CONTEXT_LENGTH or num_ctx. "
        f"If it is that large already, state it as {model.setting}.context_window."
    )


def describe(error: Exception) -> str:
    """Of a connection that failed. A time-out has no words of its own."""
    return str(error)[:300] or type(error).__name__


def wants_other_route(reply: Any) -> bool:
    return bool(_OTHER_ROUTE.search(_text(reply)))


def names_its_cause(reply: Any) -> bool:
    """Whether an error points to a part of the request."""
    text = _text(reply)
    return any(pattern.search(text) for pattern in (_OWN_CAUSE, _TOO_LONG, _OTHER_ROUTE))


def rate_limit(status: int, headers: Mapping[str, str], reply: Any) -> RateLimit | None:
    if status != 429 or _TOO_LONG.search(text := _text(reply)) or _NO_CREDIT.search(text):
        return None
    per_minute = re.search(r"per.?(min|sec|day)|\b[rt]p[msd]\b|quota", text) and "concurren" not in text
    return RateLimit(stated_wait(headers, reply), bool(per_minute))


def stated_wait(headers: Mapping[str, str], reply: Any = None) -> float:
    """The seconds that a provider asks for in a header or, as Gemini does, in its error. Else 0."""
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (value := decimal(headers.get(name, "").strip())) is not None:
            return value * unit_s
    try:
        return max(parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time(), 0.0)
    except (ValueError, OverflowError):
        pass
    delays = re.findall(r"(?:again|retry) (?:in|after) ((?:[\d.]+ ?[a-z]+)+)", error_message(reply).lower())
    details = tables(table(table(reply).get("error")).get("details"))
    # `retryDelay` is rounded down to whole seconds.
    delays = delays or [f"{each['retryDelay']} 1s" for each in details if "retryDelay" in each]
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
    spans = (re.findall(r"(\d+(?:\.\d+)?) ?(ms|s|m|h)", delay) for delay in delays)
    return max((sum(float(number) * units[unit] for number, unit in span) for span in spans), default=0.0)


def rejected_pin(reply: Any, model: Endpoint) -> str | None:
    """The pinned setting that an error is about."""
    text = _text(reply)
    if _TOO_LONG.search(text) or wants_other_route(reply):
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
        # Once a name has worked it stays, or one odd request could lift every call's limit.
        is_stale = limit_field != request.route.limit_field(model)
        if request.limit_renamed or not (
            is_stale or (not model.answers and request.route.rename_limit(model, limit_field))
        ):
            return None
        request.limit_renamed = True
        return ""
    if (
        request.limit_is_ours
        and request.limit > 256
        and re.search(r"max\w*tokens|in the completion|output tokens", text)
    ):
        request.limit = request.ceiling = request.limit // 2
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
    error = table(error_in(reply))
    codes = (str(error.get(key) or "")[:200] for key in ("code", "type", "param", "details"))
    return " ".join([error_message(reply), *codes]).lower()


def _names(text: str, key: str) -> bool:
    return bool(re.search(rf"\b{re.escape(key.lower()).replace('_', '[_.]')}\b", text))
