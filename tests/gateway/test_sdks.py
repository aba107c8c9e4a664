"""The official SDKs as clients, configured only by the session's variables."""

import json
from contextlib import closing

import anthropic
import openai
import pytest

from siftloop.core.trace import Usage
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.gateway.draw import Draw, Scope
from siftloop.gateway.replies import ReplyStore
from siftloop.gateway.transcript import render
from tests.support.gateway import HELLO
from tests.support.provider import KEY, Provider, Reply

PRICE = {"input": 2.0, "output": 8.0, "cache_read": 0.2, "cache_write": 2.5, "reasoning": 9.0}
REPLY = Reply("Let me look.", [("shell", {"command": "ls é"})], 120, 70, 30, 20, 40)


@pytest.fixture
def as_agent(start, monkeypatch):
    async def started(*args, **settings):
        job = await start(*args, **settings)
        for name, value in job.env.items():
            monkeypatch.setenv(name, value)
        return job

    return started


async def chat(stream):
    async with openai.AsyncOpenAI() as client:
        if stream:
            async with client.chat.completions.stream(model="scripted", messages=HELLO) as events:
                reply = await events.get_final_completion()
        else:
            reply = await client.chat.completions.create(model="scripted", messages=HELLO)
    message = reply.choices[0].message
    return message.content, json.loads(message.tool_calls[0].function.arguments)


async def responses(stream):
    async with openai.AsyncOpenAI() as client:
        if stream:
            async with client.responses.stream(model="scripted", input="Hello") as events:
                reply = await events.get_final_response()
        else:
            reply = await client.responses.create(model="scripted", input="Hello")
    return reply.output_text, json.loads(reply.output[1].arguments)


async def messages(stream):
    async with anthropic.AsyncAnthropic() as client:
        if stream:
            async with client.messages.stream(model="scripted", messages=HELLO, max_tokens=500) as events:
                reply = await events.get_final_message()
        else:
            reply = await client.messages.create(model="scripted", messages=HELLO, max_tokens=500)
    return reply.content[0].text, reply.content[1].input


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("call", "api"), [(chat, "openai"), (responses, "openai"), (messages, "anthropic")])
async def test_each_protocol_is_relayed_priced_and_recorded(as_agent, call, api, stream):
    job = await as_agent(Provider(lambda body: REPLY, price=PRICE, key=KEY), api=api)

    assert await call(stream) == ("Let me look.", {"command": "ls é"})

    assert [call.usage for call in job.session.calls] == [Usage(120, 30, 20, 70, 40)]
    assert job.purse.spent_usd == pytest.approx(job.provider.bill_usd)
    assert job.purse.spent_usd == pytest.approx((70 * 2 + 30 * 0.2 + 20 * 2.5 + 30 * 8 + 40 * 9) / 1e6)
    assert "[user]\nHello\n[assistant]\nLet me look.\n[tool call] shell {" in render(job.session.calls)
    assert not job.session.warnings


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("call", "api"), [(chat, "openai"), (responses, "openai"), (messages, "anthropic")])
async def test_each_protocol_is_read_from_the_record_too(as_agent, call, api, stream):
    job = await as_agent(Provider(lambda body: REPLY, key=KEY), api=api)
    job.session.account = JobAccount(Ledger(0.0, lambda: 100.0, lambda _: None), 100.0)
    with closing(ReplyStore()) as replies:
        for keeps_time in (False, False, True):
            job.session.draw = Draw(replies, Scope("a", 0, held_out=False), keeps_time=keeps_time)
            assert await call(stream) == ("Let me look.", {"command": "ls é"})
    assert job.provider.billed_calls == 1


async def test_azure_with_embeddings_priced_by_their_own_name(as_agent):
    job = await as_agent(
        api="azure",
        api_version="2025-01-01",
        params={"temperature": 0},
        headers={"X-Team": "search"},
        also={"text-embedding-3-small": {}},
    )
    async with openai.AsyncAzureOpenAI() as client:
        await client.chat.completions.create(model="scripted", messages=HELLO)
        vectors = await client.embeddings.create(model="text-embedding-3-small", input=["a", "b"])

    assert len(vectors.data) == 2
    assert job.provider.paths == [
        "/openai/deployments/scripted/chat/completions?api-version=2025-01-01",
        "/openai/deployments/text-embedding-3-small/embeddings?api-version=2025-01-01",
    ]
    assert [(h["api-key"], h["x-team"]) for h in job.provider.headers] == [(KEY, "search")] * 2
    assert ["temperature" in body for body in job.provider.requests] == [True, False]
    embedding = job.session.calls[1]
    assert embedding.usd == pytest.approx(embedding.usage.input * 0.02 / 1e6)
    assert job.env["SIFTLOOP_API"] == "openai"
    assert (await job.post())[0] == 200


async def test_an_unlisted_model_is_refused_with_the_key_that_would_allow_it(as_agent):
    job = await as_agent()
    async with openai.AsyncOpenAI() as client:
        assert [model.id async for model in client.models.list()] == ["scripted"]
        with pytest.raises(openai.NotFoundError, match="not listed"):
            await client.chat.completions.create(model="gpt-5", messages=HELLO)

    assert not job.provider.requests
    assert '[models.agent.also."gpt-5"]' in job.session.warnings[0]
    assert not job.session.fault.done()


async def test_counting_tokens_is_free(as_agent):
    job = await as_agent(api="anthropic")
    async with anthropic.AsyncAnthropic() as client:
        assert (await client.messages.count_tokens(model="scripted", messages=HELLO)).input_tokens > 0
    assert not job.purse.reservations
