"""Several trials' sessions on one gateway, against a model that never says the same thing twice."""

import asyncio
import itertools
import json
import time
from contextlib import AsyncExitStack, closing
from dataclasses import replace

import pytest

from siftloop.core.endings import Ending
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.gateway.draw import Draw, Scope
from siftloop.gateway.replies import ReplyStore
from tests.support.gateway import HELLO, open_job
from tests.support.provider import Failure, Reply

FIRST = Scope("a", 0, held_out=False)


def counting(**reply):
    numbers = itertools.count()
    return lambda body: Reply(f"reply {next(numbers)}", **reply)


class Bench:
    def __init__(self, stack, job, replies):
        self.stack, self.job, self.replies, self.provider = stack, job, replies, job.provider
        self.ledger = Ledger(0.0, lambda: 100.0, lambda _: None)

    async def trial(self, scope=FIRST, *, keeps_time=False, cap_usd=100.0, must_wait=bool):
        account = JobAccount(self.ledger, cap_usd, must_wait)
        session = await self.stack.enter_async_context(self.job.gateway.open("agent", account, own=True))
        session.draw = Draw(self.replies, scope, keeps_time=keeps_time)
        return replace(self.job, session=session, purse=account)

    async def calls_for(self, *requests, route="chat/completions"):
        """How many are billed, when each request is the only one of a trial."""
        before = self.provider.billed_calls
        for fields in requests:
            status, text = await (await self.trial()).post(route, **fields)
            assert status == 200, text
        return self.provider.billed_calls - before


@pytest.fixture
async def bench(tmp_path):
    async with AsyncExitStack() as stack:
        replies = stack.enter_context(closing(ReplyStore(tmp_path / "replies.sqlite")))

        async def make(script=None, **settings):
            job = await stack.enter_async_context(open_job(script or counting(), **settings))
            return Bench(stack, job, replies)

        yield make


async def until(holds):
    while not holds():
        await asyncio.sleep(0.001)


@pytest.mark.parametrize(
    ("api", "route", "fields"),
    [
        *(
            (api, route, {"stream": stream})
            for api, route in [
                ("openai", "chat/completions"),
                ("openai", "responses"),
                ("anthropic", "messages"),
            ]
            for stream in (False, True)
        ),
        ("openai", "embeddings", {"input": "Hello"}),
        *(
            (
                "gemini",
                f"models/scripted:{name}",
                {"messages": None, "contents": [{"parts": [{"text": "Hi"}]}]},
            )
            for name in ("generateContent", "streamGenerateContent")
        ),
    ],
)
async def test_a_second_trial_gets_the_same_bytes_for_free_and_at_the_same_cost(bench, api, route, fields):
    both = await bench(api=api)
    first, second = await both.trial(), await both.trial(keeps_time=fields.get("stream"))
    reply = await first.post(route, **fields)
    assert reply[0] == 200 and await second.post(route, **fields) == reply
    assert both.provider.billed_calls == 1 and both.ledger.spent_usd == pytest.approx(both.provider.bill_usd)
    assert (second.purse.spent_usd, second.purse.saved_usd) == (0, first.purse.spent_usd)
    [paid], [replayed] = first.session.calls, second.session.calls
    assert replayed.replayed and not paid.replayed
    assert all(
        getattr(paid, name) == getattr(replayed, name) for name in ("reply", "usage", "usd", "seconds")
    )


async def test_samples_repeats_tasks_and_the_sides_of_the_split_each_get_their_own_reply(bench):
    both = await bench()
    first, second = await both.trial(), await both.trial()
    samples = await asyncio.gather(*(first.post() for _ in range(3)))
    again = [await second.post() for _ in range(4)]
    assert set(again[:3]) == set(samples) and len(set(again)) == 4
    for scope in (Scope("b", 0, False), Scope("a", 1, False), Scope("a", 0, True)):
        await (await both.trial(scope)).post()
    assert both.provider.billed_calls == 7


async def test_key_order_labels_item_ids_and_the_token_make_no_difference(bench):
    both = await bench()
    tool = {"type": "function", "name": "f", "parameters": {"type": "object", "properties": {"x": {}}}}
    for number in (1, -1):
        trial = await both.trial()
        item = {"id": f"msg_{number}", "role": "user", "content": f"My key is {trial.session.token}"}
        labels = {"prompt_cache_key": str(number), "client_metadata": {"turn": number}, "user": str(number)}
        fields = {"input": [dict([*item.items()][::number])], "tools": [dict([*tool.items()][::number])]}
        assert (await trial.post("responses", **fields, **labels))[0] == 200
    assert both.provider.billed_calls == 1


async def test_what_coding_agents_stamp_on_a_tools_result_makes_no_difference(bench):
    def codex(chunk, seconds, text):
        output = f"Chunk ID: {chunk}\nWall time: {seconds} seconds\nOutput:\n{text}"
        return {"input": [{"type": "function_call_output", "call_id": "c", "output": output}]}

    def gemini(*ids):
        parts = [{"functionCall": {"id": id}} for id in sorted(ids)] + [{"functionResponse": {"id": ids[0]}}]
        return {"messages": None, "contents": [{"parts": parts}]}

    openai, google = await bench(), await bench(api="gemini")
    requests = [codex("a1", 0.1, "x"), codex("b2", 0.2, "x"), codex("a1", 0.1, "y")]
    assert await openai.calls_for(*requests, route="responses") == 2
    requests = [gemini("a", "b"), gemini("c", "d"), gemini("b", "a")]
    assert await google.calls_for(*requests, route="models/scripted:generateContent") == 2


async def test_whatever_can_change_the_reply_or_its_price_makes_a_new_call(bench):
    both = await bench(api="anthropic")

    def shaped(*names):
        return {"output_config": {"format": {"schema": {"properties": dict.fromkeys(names, {})}}}}  # noqa: RUF024

    requests = [
        {},
        {"temperature": 0.5},
        {"max_tokens": 99},
        {"cache_control": {"type": "ephemeral"}},
        {"headers": {"anthropic-beta": "new-ways"}},
        {"messages": HELLO * 2},
        shaped("reasoning", "answer"),
        shaped("answer", "reasoning"),
    ]
    assert await both.calls_for(*requests, route="messages") == len(requests)
    assert await both.calls_for(*requests, route="messages") == 0


async def test_a_replayed_response_can_be_continued_by_its_id(bench):
    both = await bench()
    await both.calls_for({}, route="responses")
    second = await both.trial()
    stored = json.loads((await second.post("responses"))[1])
    for item in ({"previous_response_id": stored["id"]}, {"input": [{"id": stored["output"][0]["id"]}]}):
        assert (await second.post("responses", **item))[0] == 200
    assert both.provider.billed_calls == 3


async def test_an_error_is_not_reused_and_does_not_shift_the_samples(bench):
    replies = iter(["warm", Failure(400, "Invalid image.", "invalid_image"), "good"])
    both = await bench(lambda body: next(replies))
    await both.calls_for({"seed": 1})
    first, second = await both.trial(), await both.trial()
    assert (await first.post())[0] == 400
    assert await first.post() == await second.post()


async def test_a_reply_that_needed_a_higher_limit_is_reused_at_its_whole_cost(bench):
    both = await bench(counting(output_tokens=20_000))
    first, second = await both.trial(), await both.trial()
    assert await first.post() == await second.post()
    assert both.provider.billed_calls == 2 and second.purse.saved_usd == first.purse.spent_usd


@pytest.mark.parametrize("stream", [False, True])
async def test_trials_that_make_a_call_at_the_same_moment_pay_once(bench, stream):
    both = await bench(counting(delay_s=0.03))
    trials = [await both.trial() for _ in range(3)]
    assert len(set(await asyncio.gather(*(each.post(stream=stream) for each in trials)))) == 1
    assert both.provider.billed_calls == 1 and both.ledger.reserved_usd == 0
    assert [each.session.draw.count(job)[1] for job, each in enumerate(trials)] == [0, 1, 1]
    assert len({each.session.draw.count(job)[0] for job, each in enumerate(trials)}) == 1
    assert trials[0].session.draw.count(0)[1] == 0, "a job that is run again is still the first"


async def test_a_waiting_trial_makes_the_call_itself_when_the_other_job_ends(bench):
    delays = iter([60, 0])
    both = await bench(lambda body: Reply("mine", delay_s=next(delays)))
    first, second = await both.trial(), await both.trial()
    abandoned = asyncio.create_task(first.post())
    await until(lambda: both.provider.requests)
    waiting = asyncio.create_task(second.post())
    await until(lambda: second.purse.queued)
    await first.session.__aexit__()
    assert [(await each)[0] for each in (abandoned, waiting)] == [403, 200]


@pytest.mark.parametrize("order", [1, -1])
async def test_walking_away_from_another_trials_call_costs_as_much_as_from_ones_own(bench, order):
    both = await bench(counting(delay_s=60))
    first, second = await both.trial(), await both.trial()
    calls = [asyncio.create_task(first.post())]
    await until(lambda: both.provider.requests)
    calls.append(asyncio.create_task(second.post()))
    await until(lambda: second.purse.queued)
    for call in calls:
        call.cancel()
    await until(lambda: second.session.excused_s == second.session.excused_s)  # Its wait has ended.
    for trial in (first, second)[::order]:
        await trial.session.__aexit__()
    assert both.provider.billed_calls == 1 and second.purse.saved_usd == first.purse.spent_usd > 0


async def test_nobody_waits_for_a_call_that_is_itself_waiting_for_money(bench):
    both = await bench()
    held = await both.trial(must_wait=lambda: not both.ledger.spent_usd)
    waiting = asyncio.create_task(held.post())
    await until(lambda: held.purse.queued)
    assert await (await both.trial()).post() == await waiting
    assert both.provider.billed_calls == 1 and both.ledger.reserved_usd == 0


async def test_a_jobs_cap_stops_it_at_the_same_call_whoever_paid(bench):
    both = await bench(counting(output_tokens=1000))
    for _ in range(2):
        trial = await both.trial(cap_usd=0.006)
        assert [(await trial.post())[0] for _ in range(3)] == [200, 200, 403]
        assert trial.session.fault.result().ending == Ending.OVER_JOB_CAP
    assert both.provider.billed_calls == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_a_replay_either_takes_its_time_or_counts_it(bench, stream):
    both = await bench(counting(delay_s=0.1))
    await both.calls_for({"stream": stream})
    for keeps_time in (False, True):
        trial, began = await both.trial(keeps_time=keeps_time), time.monotonic()
        await trial.post(stream=stream)
        assert time.monotonic() - began + trial.session.draw.skipped_s >= 0.1
    assert trial.session.draw.skipped_s == 0


@pytest.mark.parametrize("stream", [False, True])
async def test_a_reply_that_holds_a_secret_is_not_kept(bench, stream):
    secret = "hunter2hunter2hunter2"
    agent = {"path": ".", "command": ["true"], "env": {"DB_PASSWORD": secret}}
    both = await bench(lambda body: secret, tables={"agent": agent})
    assert await both.calls_for({"stream": stream}, {"stream": stream}) == 2


async def test_the_record_outlasts_its_process_and_a_damaged_one_only_costs_money(bench, tmp_path):
    both, path = await bench(), tmp_path / "replies.sqlite"
    for expected in (1, 0):
        assert await both.calls_for({}) == expected
        both.replies.close()
        both.replies = ReplyStore(path)
    path.write_bytes(b"rubbish" * 1000)
    with closing(both.replies):
        assert (await (trial := await both.trial()).post())[0] == 200
        assert "delete the file" in trial.session.warnings[0]


async def first_words(trial):
    """A stream that has begun, and its first bytes."""
    body = {"model": trial.session.model, "messages": HELLO, "stream": True}
    headers = {"authorization": f"Bearer {trial.session.token}"}
    url = f"http://{trial.address}/v1/chat/completions"
    stream = await asyncio.wait_for(trial.http.post(url, json=body, headers=headers), 5)
    return stream, await stream.content.readuntil(b"\n\n")


async def test_a_stream_that_another_trial_is_getting_is_passed_on_as_it_comes(bench):
    both = await bench(counting(delay_s=60))
    first, second = await both.trial(keeps_time=True), await both.trial(keeps_time=True)
    (led, words), (followed, same) = await first_words(first), await first_words(second)
    assert words == same and both.provider.billed_calls == 1
    await first.session.__aexit__()
    assert (await second.session.fault).ending == Ending.PROVIDER_DOWN, "it is run again, and never scored"
    for stream in (led, followed):
        stream.close()


async def test_a_reply_that_came_too_late_for_one_trial_comes_too_late_for_its_twin(bench):
    both = await bench(counting(delay_s=0.3))
    for _ in range(2):
        trial = await both.trial()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(trial.post(), 0.15)
        await until(lambda: trial.session.calls)  # noqa: B023
    assert both.provider.billed_calls == 1


@pytest.mark.parametrize(("limit_s", "is_at_once"), [("0.05", False), ("600", True), ("None", True)])
async def test_a_reply_takes_its_time_if_that_is_past_the_time_out_that_an_sdk_states(
    bench, limit_s, is_at_once
):
    both = await bench(counting(delay_s=0.1))
    await both.calls_for({})
    await (trial := await both.trial()).post(headers={"X-Stainless-Read-Timeout": limit_s})
    assert both.provider.billed_calls == 1 and bool(trial.session.draw.skipped_s) == is_at_once


async def test_a_reply_that_our_limit_cut_after_its_caller_had_left_is_not_reused(bench):
    both = await bench(counting(output_tokens=20_000, delay_s=0.1))
    abandoned = asyncio.create_task((first := await both.trial()).post())
    await until(lambda: both.provider.requests)
    abandoned.cancel()
    await until(lambda: first.session.calls)
    _, text = await (await both.trial()).post()
    assert json.loads(text)["choices"][0]["finish_reason"] == "stop"


async def test_only_a_trials_first_embeddings_are_kept_and_none_counts_as_luck(bench, monkeypatch):
    both = await bench()
    _, text = await (await both.trial(Scope("b", 0, False))).post("embeddings", input="0")
    monkeypatch.setattr("siftloop.gateway.reuse.MOST_EMBEDDING_BYTES", 2.5 * len(text))
    trials = [await both.trial() for _ in range(2)]
    for trial in trials:
        for chunk in "1234":
            await trial.post("embeddings", input=chunk)
        await trial.post()
    assert both.provider.billed_calls == 1 + 5 + 2
    (name, _), again = (trial.session.draw.count(job) for job, trial in enumerate(trials))
    assert again == (name, 1)
