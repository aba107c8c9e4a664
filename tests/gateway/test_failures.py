"""What the world does wrong is retried or ends the job; what the agent does wrong goes back to it."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager, suppress

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from siftloop.core.endings import Ending
from siftloop.gateway import state
from siftloop.gateway.state import SessionEnded
from tests.support.gateway import Purse
from tests.support.provider import KEY, Failure, Provider, Reply, text_of

FREE = {"input": 0, "output": 0}


def in_turn(*replies):
    remaining = list(replies)
    return lambda body: remaining.pop(0) if len(remaining) > 1 else remaining[0]


async def test_passing_trouble_is_retried_unseen_and_the_wait_is_excused(start):
    wait = Failure(429, headers={"retry-after-ms": "80"})
    job = await start(in_turn(wait, Failure(529), Failure(500), "fine"))
    status, text = await job.post()
    assert status == 200
    assert "fine" in text
    assert job.session.excused_s >= 0.08
    assert job.purse.spent_usd == pytest.approx(job.provider.bill_usd)
    assert [call.status for call in job.session.calls] == [429, 529, 500, 200]


@pytest.mark.parametrize(
    ("failure", "ending", "tries"),
    [
        (Failure(429), Ending.PROVIDER_DOWN, 7),
        (Failure(503, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}), Ending.PROVIDER_DOWN, 1),
        (Failure(401, "Bad key"), Ending.PROVIDER_REFUSED, 1),
        (Failure(429, "You exceeded your quota", "insufficient_quota"), Ending.PROVIDER_REFUSED, 1),
        (Failure(429, "Paused", "enforced_spend_limit_reached"), Ending.PROVIDER_REFUSED, 1),
        (Failure(400, "Your credit balance is too low"), Ending.PROVIDER_REFUSED, 1),
        (Failure(404, 'model "scripted" not found, try pulling it first'), Ending.PROVIDER_REFUSED, 1),
        (Failure(307, headers={"location": "/elsewhere"}), Ending.PROVIDER_REFUSED, 1),
        (Failure(400, "Unsupported value: 'seed'"), Ending.PROVIDER_REFUSED, 1),
        (Failure(400, "Incorrect API key provided: sk***89."), Ending.PROVIDER_REFUSED, 1),
        (Failure(400, "Please pass a valid API key"), Ending.PROVIDER_REFUSED, 1),
        (
            Failure(400, "The supported API model names are a, b, but you passed c."),
            Ending.PROVIDER_REFUSED,
            1,
        ),
        (Failure(400, "Zugang gesperrt"), Ending.PROVIDER_REFUSED, 2),
    ],
)
async def test_lasting_trouble_ends_the_job_at_no_cost(start, failure, ending, tries):
    job = await start(in_turn(failure), params={"seed": 1})
    with pytest.raises(SessionEnded):
        await job.session.ask("", "Hello")
    assert job.session.fault.result().ending == ending
    assert (await job.post())[0] == 403
    assert (len(job.provider.requests), job.purse.spent_usd) == (tries, 0)


async def test_a_server_that_is_not_running_costs_nothing(start):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        job = await start(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1")
        await job.post()
    assert job.session.fault.result().ending == Ending.PROVIDER_DOWN
    assert job.purse.spent_usd == 0


@pytest.mark.parametrize(
    "failure",
    [
        Failure(400, "This model's maximum context length is 8192 tokens.", "context_length_exceeded"),
        Failure(400, "Invalid schema for function 'get_spend_limit': 'required' is missing."),
        Failure(429, "Request too large for gpt-5 on tokens per min"),
        Failure(500, "Failed to parse tool call arguments as JSON"),
    ],
)
async def test_a_bad_request_goes_back_to_the_caller(start, failure):
    job = await start(in_turn(failure))
    assert (await job.post())[0] == failure.status
    assert await job.session.ask("Be brief.", "Hello") == ""
    assert failure.message in job.session.calls[-1].note
    assert not job.session.fault.done()


async def test_a_request_is_adapted_to_an_unfamiliar_model(start):
    def fussy(body):
        if "max_tokens" in body:
            return Failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in body:
            return Failure(400, "Unsupported value: 'temperature' does not support 0.2 with this model.")
        if body["max_completion_tokens"] > 4096:
            return Failure(400, "The maximum context length is 5000. You requested more output tokens.")
        return "fine"

    job = await start(fussy)
    assert (await job.post(temperature=0.2))[0] == 200
    assert job.provider.requests[-1]["max_completion_tokens"] == 4096
    assert "rejects 'temperature'" in job.session.warnings[0]


async def test_a_model_that_takes_no_output_limit_is_never_called_without_one(start):
    job = await start(lambda body: Failure(400, f"Unknown parameter: {[k for k in body if 'max' in k]}"))
    await job.post()
    assert job.session.fault.result().ending == Ending.PROVIDER_REFUSED
    assert len(job.provider.requests) == 2


async def test_a_rejected_value_does_not_rename_the_limit(start):
    job = await start(in_turn(Failure(400, "A max_tokens above 100 is not supported."), "unlimited"))
    assert (await job.post(max_tokens=500))[0] == 400
    assert "above 100" in job.session.warnings[0]


@pytest.mark.parametrize(
    ("error", "status", "tries"),
    [
        ({"type": "overloaded_error", "message": "Overloaded"}, 403, 7),
        ({"code": 502, "message": "Upstream error"}, 403, 7),
        ({"code": "invalid_prompt", "message": "Flagged"}, 400, 1),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
async def test_an_error_under_status_200_is_still_an_error(start, error, status, tries, stream):
    async def fail(request):
        text = json.dumps({"error": error})
        if stream:
            return web.Response(text=f"data: {text}\n\n", content_type="text/event-stream")
        return web.Response(text=text)

    async with RawTestServer(fail) as server:
        job = await start(base_url=str(server.make_url("/v1")))
        assert (await job.post(stream=stream))[0] == status
    assert len(job.session.calls) == tries
    assert (job.purse.spent_usd, job.purse.unconfirmed_usd) == (0, 0)


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
async def test_an_endless_reply_is_cut_off_and_not_tried_again(start, content_type):
    async def endless(request):
        await (reply := web.StreamResponse(headers={"content-type": content_type})).prepare(request)
        with suppress(ConnectionError):
            while True:
                await reply.write(b" " * (1 << 20))
        return reply

    async with RawTestServer(endless) as server:
        job = await start(base_url=str(server.make_url("/v1")))
        assert (await job.post())[0] == 413
    assert job.purse.reservations == [job.purse.spent_usd]


async def test_a_broken_stream_costs_one_attempt_and_later_ones_are_retried_unseen(start):
    broken = Reply("half of it", breaks=True, delay_s=0.05)
    job = await start(in_turn(broken, broken, "all of it"))
    with pytest.raises(aiohttp.ClientPayloadError):
        await job.post(stream=True)
    assert job.session.fault.result().ending == Ending.PROVIDER_DOWN

    async with job.gateway.open("agent", job.purse) as again:
        status, text = await job.post(headers={"authorization": f"Bearer {again.token}"}, stream=True)
    assert (status, "half" in text, text.endswith("[DONE]\n\n")) == (200, False, True)
    assert job.purse.spent_usd == pytest.approx(job.provider.bill_usd / 3)
    assert job.purse.unconfirmed_usd == pytest.approx(sum(job.purse.reservations[:2]))


async def test_a_stream_arrives_as_it_is_made(start):
    job = await start(lambda body: Reply("early late", delay_s=30))
    body, key = {"model": "scripted", "messages": [], "stream": True}, {"x-api-key": job.session.token}
    async with job.http.post(f"http://{job.address}/v1/chat/completions", json=body, headers=key) as reply:
        assert b"assistant" in await reply.content.readline()


async def hang_up(job):
    call = asyncio.create_task(job.post())
    while not job.provider.requests:
        await asyncio.sleep(0.001)
    await asyncio.sleep(0.05)
    call.cancel()


async def test_an_agent_that_gives_up_during_an_outage_is_not_blamed(start):
    job = await start(in_turn(Failure(429, headers={"retry-after": "60"})))
    await hang_up(job)
    assert (await job.session.fault).ending == Ending.PROVIDER_DOWN


async def test_a_call_whose_caller_left_is_charged_its_true_cost(start):
    job = await start(in_turn(Reply("late", delay_s=0.2)))
    await hang_up(job)
    while not job.session.calls:
        await asyncio.sleep(0.01)
    assert job.purse.spent_usd == pytest.approx(job.provider.bill_usd)
    assert not job.session.fault.done()


@pytest.mark.parametrize("api", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("content", "text", "cause"),
    [
        ("<think>A or B?</think>\nB", "B", ""),
        ("A or B?</think>B", "B", ""),
        ("<think>It is A, unless", "", "unclosed think tag"),
        (None, "", "no content"),
    ],
)
async def test_ask_gives_the_answer_without_the_thinking(start, api, content, text, cause):
    job = await start(in_turn(Reply(content)), api=api)
    assert await job.session.ask("Be brief.", "Which?") == text
    assert cause in job.session.calls[0].note
    assert job.purse.spent_usd == pytest.approx(job.provider.bill_usd)


async def test_parallel_waits_count_once_and_endless_free_calls_use_up_time(start):
    job = await start(in_turn(Reply("ok", delay_s=0.05)), price=FREE, purse=Purse(0))
    clock = asyncio.get_running_loop().time
    began = clock()
    await asyncio.gather(*(job.session.ask("", "Hello") for _ in range(state.FULLY_EXCUSED_FREE_CALLS)))
    assert 0.05 <= job.session.excused_s <= clock() - began

    began, before = clock(), job.session.excused_s
    await job.session.ask("", "Hello")
    assert 0 < job.session.excused_s - before <= 0.9 * (clock() - began)


async def test_an_echoed_key_reaches_nobody(start):
    job = await start(in_turn(Failure(400, f"Odd request from {KEY}"), f"Your key is {KEY}"))
    seen = [await job.post(), await job.post(), await job.post(stream=True)]
    refused = await start(Provider(key="another-key"))
    seen += [await refused.post(), refused.session.fault.result(), refused.session.calls]
    assert "Incorrect API key" in refused.session.fault.result().detail
    assert KEY not in repr([seen, job.session.calls, job.session.env])
    assert job.session.token not in repr(job.provider.headers)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b'{"model": "\xff"}', 400),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", 400),
        (json.dumps({"model": "scripted", "messages": json.loads("[" * 99 + "]" * 99)}).encode(), 400),
        (b'{"a":[' + b"[]," * 2_000_000 + b"[]]}", 413),
        (b" " * (33 << 20), 413),
    ],
    ids=["cut", "list", "not-utf-8", "bottomless", "deep", "crowded", "huge"],
)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
async def test_a_malformed_request_is_refused(start, data, status):
    job = await start()
    key = {"x-api-key": job.session.token}
    async with job.http.post(f"http://{job.address}/v1/chat/completions", data=data, headers=key) as reply:
        assert reply.status == status
    assert not job.provider.requests
    assert job.session.bytes_in_flight == 0


@pytest.mark.parametrize(
    "failure", [Failure(403, "Blocked by the firewall."), Failure(400, "Bad value: invalid api key")]
)
async def test_an_error_that_only_one_request_meets_pauses_nothing(start, failure):
    job = await start(lambda body: failure if "DROP TABLE" in text_of(body) else "fine")
    await job.post()
    assert (await job.post(messages=[{"role": "user", "content": "DROP TABLE"}]))[0] == failure.status
    assert not job.session.fault.done()


@asynccontextmanager
async def serving(start, pages, content_type="application/json", **settings):
    """A job whose provider answers with status 200 and each of these texts in turn."""
    page = in_turn(*pages)

    async def answer(request):
        return web.Response(text=page(None), content_type=content_type)

    async with RawTestServer(answer) as server:
        yield await start(base_url=str(server.make_url("/v1")), **settings)


USAGE = {"prompt_tokens": 100, "completion_tokens": 0}
GOOD = json.dumps({"choices": [{"message": {"content": "fine"}}], "usage": USAGE})


@pytest.mark.parametrize(
    ("page", "held_usd"),
    [
        ("<html>Please log in</html>", 0),
        ("{}", 0),
        (json.dumps({"choices": [], "usage": USAGE}), 0.0001),
        (json.dumps({"choices": [{"message": {"content": ""}, "finish_reason": "error"}]}), 0),
        (GOOD[:30], None),
    ],
)
async def test_a_reply_that_holds_no_answer_is_tried_again_at_no_cost_to_the_job(start, page, held_usd):
    async with serving(start, [page, GOOD]) as job:
        assert await job.post() == (200, GOOD)
    assert job.purse.spent_usd == pytest.approx(0.0001)
    assert job.purse.unconfirmed_usd == pytest.approx(
        job.purse.reservations[0] if held_usd is None else held_usd
    )


async def test_an_overload_at_the_start_of_a_stream_is_free_and_unseen(start):
    def events(*each):
        return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in each)

    first = {"type": "message_start", "message": {"usage": {"input_tokens": 100}}}
    overload = events(first, {"type": "error", "error": {"type": "overloaded_error"}})
    whole = events(first, {"type": "message_stop"})
    async with serving(start, [overload, whole], "text/event-stream", api="anthropic") as job:
        assert await job.post("messages", stream=True) == (200, whole)
    assert (job.purse.spent_usd, job.purse.unconfirmed_usd) == (pytest.approx(0.0001), 0)


@pytest.mark.parametrize("api", ["openai", "anthropic", "gemini"])
async def test_ask_sends_a_schema_until_a_server_rejects_it(start, api):
    schema = {"type": "object", "title": "Marks"}
    job = await start(in_turn("{}", Failure(400, "Unknown schema format."), "{}"), api=api)
    assert [await job.session.ask("Grade.", "This", schema) for _ in range(3)] == ["{}"] * 3
    assert ["Marks" in json.dumps(body) for body in job.provider.requests] == [True, True, False, False]


async def test_ask_turns_to_responses_for_a_model_that_has_no_chat_completions(start):
    refusal = Failure(404, "This model is only supported in v1/responses.")
    job = await start(lambda body: refusal if "messages" in body else "A")
    assert [await job.session.ask("", "Which?") for _ in range(2)] == ["A", "A"]
    assert job.provider.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert not job.session.warnings


async def test_ask_gives_more_room_to_a_model_that_was_still_thinking(start):
    job = await start(lambda body: Reply("A" * (body["max_tokens"] > 20_000), output_tokens=20_000))
    assert await job.session.ask("", "Which?") == "A"


async def test_ask_names_a_refusal(start):
    job = await start(in_turn(Reply(None, more={"refusal": "I cannot grade that."})))
    assert await job.session.ask("", "Grade it.") == ""
    assert "I cannot grade that." in job.session.calls[-1].note and not job.session.fault.done()


def steps(count):
    return [{"role": "user", "content": f"step {n} " + "some words " * 500} for n in range(count)]


def keeps(window, whole_messages=True):
    def script(body):
        sizes = [len(message["content"]) // 4 for message in body["messages"]]
        while whole_messages and len(sizes) > 1 and sum(sizes) > window:
            sizes.pop(0)
        return Reply("ok", input_tokens=min(sum(sizes), window))

    return script


@pytest.mark.parametrize(
    ("script", "settings", "sizes", "is_cut"),
    [
        (keeps(4096), {}, [1, 2, 5], True),
        (keeps(4096, whole_messages=False), {}, [2, 4], True),
        (keeps(2048, whole_messages=False), {}, [4], True),
        (keeps(32768), {}, [1, 2, 3, 9], False),
        (keeps(4096), {"context_window": 32768}, [1, 2, 5], False),
    ],
)
async def test_a_prompt_that_a_local_server_cut_short_ends_the_job(start, script, settings, sizes, is_cut):
    job = await start(script, price=FREE, **settings)
    statuses = [(await job.post(messages=steps(size)))[0] for size in sizes]
    assert statuses == [200] * (len(sizes) - 1) + [403 if is_cut else 200]
    if is_cut:
        ending, detail = job.session.fault.result()
        assert ending == Ending.PROVIDER_REFUSED and "OLLAMA_CONTEXT_LENGTH" in detail
