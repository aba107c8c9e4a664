"""The gateway in front of a real llama.cpp server."""

import pytest

from siftloop.gateway.transcript import render
from tests.support.llama import Llama

pytestmark = pytest.mark.heavy
QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def llama():
    with Llama(context=512) as server:
        yield server


@pytest.fixture
def job_at(start, llama):
    return lambda api: start(tables={"models": {"agent": llama.model(api=api, params={"temperature": 0})}})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ["chat/completions", "responses", "messages"])
async def test_token_counts_equal_the_servers(job_at, llama, route, stream):
    job = await job_at("anthropic" if route == "messages" else "openai")
    question = {"input" if route == "responses" else "messages": [{"role": "user", "content": QUESTION}]}
    read_before, written_before = llama.tokens()

    assert (await job.post(route, stream=stream, **question))[0] == 200

    read, written = llama.tokens()
    (call,) = job.session.calls
    assert call.usage.input - call.usage.cache_read == read - read_before
    assert call.usage.output == written - written_before
    assert 0 < call.usd == job.purse.spent_usd <= job.purse.reservations[0]
    assert "Paris" in render([call])


@pytest.mark.parametrize("api", ["openai", "anthropic"])
async def test_a_prompt_past_the_context_is_the_callers_error(job_at, api):
    job = await job_at(api)
    assert await job.session.ask("Be brief.", "word " * 2000) == ""
    assert "context" in job.session.calls[0].note
    assert job.purse.spent_usd == 0
    assert "Paris" in await job.session.ask("Be brief.", QUESTION)
