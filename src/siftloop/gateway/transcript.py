"""A job's calls as text for people and improvers to read."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from siftloop.core.trace import Call
from siftloop.gateway.payload import Json, error_message, parse, table, tables
from siftloop.gateway.protocols import ROUTES
from siftloop.gateway.protocols.base import Route, text_in


def render(calls: Sequence[Call]) -> str:
    """Each call with what it adds to the conversation: new messages, tool calls, results and the reply."""
    sections: list[str] = []
    replies: list[list[str]] = []
    for index, call in enumerate(calls):
        earlier = call.continues[0] if call.continues and call.continues[0] < index else None
        setup, asked, reply = _setup(call), _asked(call), _reply(call)
        if earlier is not None:
            if setup == _setup(calls[earlier]):
                setup = []
            # Agents send the last reply back, and it has been shown already.
            while asked and asked[0] in replies[earlier]:
                asked.pop(0)
        replies.append(reply)
        note = [f"[note] {call.note}"] if call.note else []
        sections.append("\n".join([_heading(index, call), *setup, *asked, *reply, *note]))
    return "\n\n".join(sections)


def why_no_answer(calls: Sequence[Call]) -> str:
    """What was wrong with a job's last reply, if anything."""
    if not (call := next((each for each in reversed(calls) if each.model), None)):
        return ""
    if call.status != 200:
        return f"Its last model call failed. {call.note or error_message(call.reply)}"
    if _route(call).was_cut(table(call.reply)):
        return "Its model's last reply was cut off at the output limit. Raise that model's max_output_tokens."
    said = (block for block in _reply(call) if not block.startswith("[thinking]"))
    return "" if any(said) else "Its model's last reply was empty."


def _heading(index: int, call: Call) -> str:
    facts = [call.model or call.path]
    if call.continues:
        facts.append(f"after the first {call.continues[1]} messages of call {call.continues[0] + 1}")
    if call.status != 200:
        facts.append(f"status {call.status}" if call.status else "no reply")
    if call.usage:
        facts.append(f"{call.usage.input} tokens in, {call.usage.output} out, ${call.usd:.4f}")
    if call.replayed:
        facts.append("replayed")
    return f"=== Call {index + 1}: {', '.join(facts)}"


def _route(call: Call) -> Route:
    return ROUTES.get(call.path) or Route()


def _setup(call: Call) -> list[str]:
    system, tools, _ = _route(call).prompt(table(call.request))
    blocks = list(_blocks("system", system))
    if tools:
        blocks.append("[tools] " + ", ".join(str(tool.get("name") or tool.get("type")) for tool in tools))
    return blocks


def _asked(call: Call) -> list[str]:
    if not isinstance(call.request, dict):
        return list(_blocks("request", call.request))
    return list(_blocks("user", _route(call).prompt(call.request)[2]))


def _reply(call: Call) -> list[str]:
    if not isinstance(reply := call.reply, dict):
        return list(_blocks("reply", reply))
    if call.status != 200:
        return [f"[error] {error_message(reply)}"]
    return list(_blocks("assistant", _route(call).output(reply)))


def _blocks(speaker: str, content: Any) -> Iterator[str]:
    """Any provider's messages, or parts of messages, as labelled blocks."""
    if isinstance(content, list):
        for item in content:
            yield from _blocks(speaker, item)
    elif isinstance(content, dict):
        yield from _message(content) if "role" in content else _part(speaker, content)
    elif content not in (None, ""):
        yield f"[{speaker}]\n{content}"


def _message(message: Json) -> Iterator[str]:
    speaker = "tool result" if message["role"] in ("tool", "function") else str(message["role"])
    yield from _blocks("thinking", message.get("reasoning_content") or message.get("reasoning"))
    yield from _blocks(speaker, message.get("content") or message.get("refusal"))
    for call in tables(message.get("tool_calls")):
        yield _tool_call(table(call.get("function") or call.get("custom")))
    if message.get("function_call"):
        yield _tool_call(table(message["function_call"]))


def _part(speaker: str, part: Json) -> Iterator[str]:
    kind = str(part.get("type"))
    if _is_tool_call(part):
        yield _tool_call(part)
    elif _is_tool_result(part):
        yield from _blocks("tool result", part.get("content") or part.get("output") or "(empty)")
    elif kind in ("thinking", "reasoning"):
        yield from _blocks("thinking", part.get("thinking") or part.get("summary") or part.get("content"))
    elif "text" in part or "refusal" in part:
        yield from _blocks(speaker, part.get("text") or part.get("refusal"))
    else:
        yield f"[{speaker}] ({kind})"


def _is_tool_call(part: Json) -> bool:
    return (kind := str(part.get("type"))) == "tool_use" or kind.endswith("_call")


def _is_tool_result(part: Json) -> bool:
    return (kind := str(part.get("type"))) == "tool_result" or kind.endswith("_call_output")


def _name_and_arguments(call: Json) -> tuple[str, Any]:
    arguments = call.get("arguments") or call.get("input") or call.get("action") or ""
    return str(call.get("name") or call.get("type")), arguments


def _tool_call(call: Json) -> str:
    name, arguments = _name_and_arguments(call)
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return f"[tool call] {name} {arguments}".rstrip()


def tool_calls(calls: Sequence[Call]) -> list[Json]:
    """Each tool call that a model made: its `name`, its `arguments` and, if it was sent back, `result`."""
    made: list[Json] = []
    unanswered: list[tuple[Any, Json]] = []
    for call in calls:
        for part in _items(_route(call).prompt(table(call.request))[2]):
            if part.get("role") == "tool" or _is_tool_result(part):
                id = part.get("tool_call_id") or part.get("tool_use_id") or part.get("call_id")
                if found := next((each for each in unanswered if each[0] == id), None):
                    unanswered.remove(found)
                    result = part.get("content", part.get("output"))
                    found[1]["result"] = text_in(result) or result
        for part in _items(_route(call).output(table(call.reply)) if call.status == 200 else None):
            function = table(part.get("function") or part.get("custom"))
            if function or _is_tool_call(part):
                name, arguments = _name_and_arguments(function or part)
                with suppress(ValueError):
                    arguments = parse(arguments) if isinstance(arguments, str) else arguments
                made.append({"name": name, "arguments": arguments or {}})
                unanswered.append((part.get("call_id") or part.get("id"), made[-1]))
    return made


def _items(messages: Any) -> Iterator[Json]:
    for message in tables(messages):
        yield from (message, *tables(message.get("content")), *tables(message.get("tool_calls")))
