"""Reading streams and usage, and what is kept of a job's calls."""

import json

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from siftloop.core.trace import Call, Usage
from siftloop.gateway import state
from siftloop.gateway.protocols import ROUTES
from siftloop.gateway.protocols.anthropic import MESSAGES
from siftloop.gateway.protocols.openai import CHAT
from siftloop.gateway.transcript import render, tool_calls
from tests.support.gateway import HELLO
from tests.support.provider import Reply

WORDS = st.sampled_from(
    """type role content text choices delta message index tool_calls function usage input_tokens prompt_tokens
    cache_read_input_tokens response output messages error message_start message_delta content_block_delta
    content_block partial_json tool_use tools contents candidates parts functionCall usageMetadata""".split()  # noqa: SIM905
)
VALUES = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)
OBJECTS = st.dictionaries(WORDS, VALUES, max_size=5)


@given(st.lists(st.text(min_size=1), min_size=1), st.sampled_from(["\n", "\r\n"]), st.integers(1, 50))
def test_a_stream_adds_up_however_it_is_cut(pieces, newline, size):
    events = [{"choices": [{"delta": {"content": piece}}]} for piece in pieces]
    lines = [": keep-alive", *(f"data: {json.dumps(e, ensure_ascii=False)}" for e in events), "data: [DONE]"]
    data, stream = "".join(line + 2 * newline for line in lines).encode(), CHAT.stream()
    shown = b"".join(stream.feed(data[at : at + size]) for at in range(0, len(data), size))
    assert shown == data.replace(b"\r\n", b"\n")
    assert stream.finished
    assert stream.reply()["choices"][0]["message"]["content"] == "".join(pieces)


@given(st.sampled_from(list(ROUTES.values())), st.lists(OBJECTS, min_size=1, max_size=4))
def test_odd_shapes_break_no_reader(route, events):
    stream = route.stream()
    for event in events:
        stream.feed(f"data: {json.dumps(event)}\n\n".encode())
    for reply in (stream.reply(), *events):
        usage, *_ = route.billed(reply) or [Usage()]
        assert 0 <= usage.cache_read + usage.cache_write <= usage.input
        assert isinstance(route.text(reply) + route.declined(reply), str)
        assert isinstance(
            tool_calls([Call(path=route.label, status=200, request=events[0], reply=reply)]), list
        )
        assert render([Call(path=route.label, status=200, request=events[0], reply=reply)]).startswith(
            "=== Call 1"
        )


def test_usage_as_other_servers_state_it():
    reasoning_apart = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 65}
    assert CHAT.billed({"usage": reasoning_apart})[:2] == (Usage(input=10, output=55), 0)
    lifetimes = {"ephemeral_1h_input_tokens": 20, "ephemeral_5m_input_tokens": 10}
    cached = {"input_tokens": 1, "cache_creation_input_tokens": 30, "cache_creation": lifetimes}
    assert MESSAGES.billed({"usage": cached})[:2] == (Usage(input=31, cache_write=30), 20)


async def test_a_conversation_is_kept_and_shown_once(start):
    job = await start(
        lambda body: "Done." if len(body["messages"]) > 1 else Reply(None, [("shell", {"a": 1})])
    )
    _, text = await job.post()
    result = {"role": "tool", "tool_call_id": "call_1_0", "content": "a.py"}
    await job.post(messages=[*HELLO, json.loads(text)["choices"][0]["message"], result])

    assert job.session.calls[1].continues == (0, 1)
    assert len(job.session.calls[1].request["messages"]) == 2
    shown = [line for line in render(job.session.calls).splitlines() if line and not line.startswith("===")]
    assert "|".join(shown) == '[user]|Hello|[tool call] shell {"a": 1}|[tool result]|a.py|[assistant]|Done.'
    assert tool_calls(job.session.calls) == [{"name": "shell", "arguments": {"a": 1}, "result": "a.py"}]


async def test_a_jobs_record_is_bounded_and_its_totals_stay_whole(start):
    session, calls = (await start()).session, state.MAX_RECORDED_CALLS + 500
    for _ in range(calls):
        call = Call(path="/", status=200, reply="x" * 100_000, usage=Usage(input=2), usd=1.0)
        session.record(call, 0, 100_000)
    assert len(session.calls) == state.MAX_RECORDED_CALLS
    assert len(msgspec.json.encode(session.calls)) < 1.2 * state.MAX_RECORDED_BYTES
    assert sum(call.usd for call in session.calls) == calls
    assert sum(call.usage.input for call in session.calls) == 2 * calls
