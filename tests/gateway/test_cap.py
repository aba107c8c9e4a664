"""Whatever an agent sends, the bill stays within what was reserved."""

import asyncio
import base64
import io
import json
import random
import sys

import pytest
from PIL import Image

from siftloop.core.endings import Ending
from siftloop.core.errors import StorageError
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.gateway.server import Gateway
from siftloop.gateway.state import SessionEnded
from tests.support.gateway import HELLO, Purse, configured
from tests.support.provider import Failure, Provider, Reply

ENDLESS = 10**7


def dearest(body):
    """A token for every byte, and as much output as the request allows."""
    return Reply("ok", input_tokens=len(json.dumps(body, separators=(",", ":"))), output_tokens=ENDLESS)


@pytest.mark.parametrize("seed", range(12))
async def test_the_bill_never_passes_the_cap(start, seed):
    rng, budget = random.Random(seed), 1.0
    price = {kind: rng.uniform(0.1, 10) for kind in ("input", "output", "cache_write", "reasoning")}

    def script(body):
        if rng.random() < 0.15:
            return Failure(rng.choice([429, 500, 529]))
        reply = dearest(body)
        reply.cache_write, reply.reasoning = rng.randint(0, reply.input_tokens), rng.randint(0, 4000)
        reply.breaks, reply.states_usage = rng.random() < 0.1, rng.random() > 0.1
        return reply

    route = ["chat/completions", "responses", "messages"][seed % 3]
    job = await start(Provider(script, price=price), api="anthropic" if route == "messages" else "openai")
    ledger = Ledger(0.0, lambda: budget, lambda total: None)

    async def work():
        while True:
            async with job.gateway.open("agent", JobAccount(ledger, budget)) as session:
                fields = {"stream": rng.random() < 0.5, "max_tokens": rng.choice([None, -1, 50, 3000])}
                fields |= {"n": rng.randint(1, 3)} if route == "chat/completions" else {}
                key = {"authorization": f"Bearer {session.token}"}
                await asyncio.gather(job.post(route, key, **fields), return_exceptions=True)
            if session.fault.done() and session.fault.result().ending == Ending.OUT_OF_MONEY:
                return

    await asyncio.gather(*(work() for _ in range(rng.randint(1, 12))))

    assert 0 < job.provider.bill_usd <= ledger.spent_usd + ledger.unconfirmed_usd + 1e-12 <= budget + 2e-12
    assert ledger.reserved_usd == 0


@pytest.mark.parametrize(
    ("asked", "settings", "sent"),
    [
        ({}, {}, 16384),
        ({"max_tokens": -1}, {}, 16384),
        ({"max_completion_tokens": 70}, {}, 70),
        ({"max_tokens": 10**30}, {}, 128_000),
        ({"max_tokens": 900}, {"max_output_tokens": 300}, 300),
        ({"max_tokens": 900}, {"params": {"max_completion_tokens": 200}}, 200),
        ({}, {"tables": {"search": {"budget_usd": 0.2}}}, 4096),
        ({"max_tokens": 100_000}, {"tables": {"search": {"budget_usd": 0.2}}}, 8192),
    ],
)
async def test_every_call_has_an_output_limit(start, asked, settings, sent):
    job = await start(dearest, **settings)
    await job.post(**asked)
    assert {key: value for key, value in job.provider.requests[0].items() if "max" in key} == {
        "max_tokens": sent
    }
    assert job.provider.bill_usd <= sum(job.purse.reservations) < job.provider.bill_usd + 0.001
    assert bool(job.session.warnings) == (sent not in (70, 200))


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("chat/completions", {"Model": "dearer"}),
        ("chat/completions", {"models": ["dearer"]}),
        ("chat/completions", {"n_predict": 99999}),
        ("chat/completions", {"best_of": 20}),
        ("chat/completions", {"n": "9"}),
        ("chat/completions", {"max_tokens": "9"}),
        ("chat/completions", {"modalities": ["audio"]}),
        ("chat/completions", {"web_search_options": {"search_context_size": "high"}}),
        ("chat/completions", {"messages": user({"type": "file", "file": {"file_id": "f"}})}),
        ("responses", {"tools": [{"type": "web_search"}]}),
        ("responses", {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}),
        ("responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        ("responses", {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
        ("chat/completions", {"web_search_options": {}}),
        ("responses", {"background": True}),
        ("responses", {"reasoning": {"mode": "pro"}}),
        ("responses", {"conversation": "conv_1"}),
        ("responses", {"previous_response_id": "resp_of_another_job"}),
        ("responses", {"input": [{"id": "msg_of_another_job"}]}),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        ("messages", {"context_management": {"edits": [{"type": "compact_20260112"}]}}),
        ("messages", {"messages": user({"type": "tool_result", "content": [{"type": "document"}]})}),
        ("images/generations", {}),
    ],
)
async def test_a_call_without_a_bound_is_refused(start, route, fields):
    job = await start(api="anthropic" if route == "messages" else "openai", own=True)
    assert (await job.post(route, **fields))[0] in (400, 404)
    assert not job.provider.requests
    assert len(job.session.warnings) == 1


async def test_pinned_settings_win_and_the_price_tier_cannot_be_chosen(start):
    job = await start(params={"reasoning_effort": "low", "temperature": 0})
    await job.post(temperature=1, reasoning={"effort": "high"}, service_tier="priority", max_tokens=5)
    await job.post("responses", reasoning={"effort": "high", "summary": "auto"})

    chat, responses = job.provider.requests
    pinned = {"reasoning_effort": "low", "temperature": 0}
    assert chat == {"model": "scripted", "messages": HELLO, "max_tokens": 5, **pinned}
    assert responses["reasoning"] == {"effort": "low", "summary": "auto"}
    assert "without their service_tier 'priority'" in job.session.warnings[0]


async def test_pinned_thinking_leaves_room_for_the_answer(start):
    job = await start(api="anthropic", params={"thinking": {"type": "enabled", "budget_tokens": 2000}})
    await job.post("messages", max_tokens=500, thinking={"type": "disabled"})
    assert job.provider.requests[0]["max_tokens"] == 2500
    assert job.provider.requests[0]["thinking"]["type"] == "enabled"


async def test_images_and_stored_responses_are_reserved_for(start):
    job = await start(lambda body: Reply("ok", input_tokens=40_000), price={"input": 1, "output": 0})
    image = {"type": "input_image", "image_url": "data:image/png;base64," + "A" * 500_000}
    _, text = await job.post("responses", input=user(image))
    await job.post("responses", previous_response_id=json.loads(text)["id"])
    assert all(0.04 < usd < 0.052 for usd in job.purse.reservations)
    assert len(job.purse.reservations) == 2


async def test_long_context_and_long_cache_prices(start):
    job = await start(
        lambda body: Reply(input_tokens=250_000, output_tokens=10),
        name="claude-sonnet-4-5",
        api="anthropic",
        price=None,
    )
    text = {"type": "text", "text": "x" * 260_000, "cache_control": {"type": "ephemeral", "ttl": "1h"}}
    await job.post("messages", messages=user(text), max_tokens=10)
    assert job.purse.spent_usd == pytest.approx((250_000 * 6 + 10 * 22.5) / 1e6)
    assert job.purse.reservations[0] > 260_000 * 12 / 1e6


async def test_a_reply_without_usage_is_charged_its_worst_case(start):
    job = await start(lambda body: Reply("ok", states_usage=False))
    await job.post()
    assert job.purse.spent_usd == job.purse.reservations[0]
    assert "no token usage" in job.session.warnings[0]


async def test_a_provider_that_bills_past_the_bound_is_charged_reported_and_reserved_for(start):
    job = await start(lambda body: Reply("ok", input_tokens=90_000))
    for _ in range(2):
        await job.post(max_tokens=5)
    assert job.purse.spent_usd == pytest.approx(job.provider.bill_usd)
    assert job.purse.reservations[1] >= job.session.calls[1].usd
    assert "billed more" in job.session.warnings[0]


async def test_leaving_kills_the_token_and_charges_calls_in_flight(start):
    job = await start(lambda body: Reply("ok", delay_s=30))
    call = asyncio.create_task(job.post())
    while not job.provider.requests:
        await asyncio.sleep(0.001)
    await job.session.__aexit__()

    assert (job.purse.held, job.purse.spent_usd) == ([], job.purse.reservations[0])
    assert job.session.calls[0].usd == job.purse.spent_usd
    assert (await call)[0] == 403
    assert (await job.post())[0] == 401


async def test_money_faults(start):
    job = await start(purse=Purse(0.001))
    await job.post()
    assert job.session.fault.result().ending == Ending.OUT_OF_MONEY

    async with job.gateway.open("agent", JobAccount(Ledger(0, lambda: 9, lambda usd: None), 1e-9)) as session:
        await session.ask("", "one")
        with pytest.raises(SessionEnded):
            await session.ask("", "two")
    assert session.fault.result().ending == Ending.OVER_JOB_CAP

    def full_disk(usd):
        raise StorageError("The disk is full.")

    async with job.gateway.open("agent", JobAccount(Ledger(0, lambda: 9, full_disk), 1)) as session:
        with pytest.raises(SessionEnded):
            await session.ask("", "one")
    assert isinstance(session.fault.exception(), StorageError)
    assert len(job.provider.requests) == 1


async def test_an_absurd_call_ends_its_own_job_and_not_the_run(start):
    job = await start(purse=Purse(1), tables={"search": {"budget_usd": 1}})
    await job.post(n=128)
    assert job.session.fault.result().ending == Ending.OVER_JOB_CAP


async def test_a_dry_session_ends_at_its_first_listed_call(start):
    job = await start(dry=True)
    await job.post(model="other")
    assert not job.session.fault.done()
    await job.post()
    assert job.session.fault.result() == (Ending.OK, "reached its model")
    assert not job.provider.requests
    assert not job.purse.reservations


def encoded(kind, size, pages=1):
    image, file = Image.effect_noise(size, 50), io.BytesIO()
    image.save(
        file, kind, **({"save_all": True, "append_images": [image] * (pages - 1)} if pages > 1 else {})
    )
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("name", "kind", "size", "tokens"),
    [
        ("gpt", "PNG", (600, 400), 2500),
        ("gpt", "JPEG", (2000, 1600), 8000),
        ("claude", "JPEG", (2000, 1600), 6000),
        ("gpt", "PDF", (600, 400), 24_000),
    ],
)
async def test_an_image_is_reserved_for_by_its_size_and_a_pdf_by_its_pages(start, name, kind, size, tokens):
    job = await start(name=name, price={"input": 1, "output": 0})
    data = f"data:any;base64,{encoded(kind, size, 3 if kind == 'PDF' else 1)}"
    part = (
        {"type": "input_file", "file_data": data}
        if kind == "PDF"
        else {"type": "input_image", "image_url": data}
    )
    assert (await job.post("responses", input=user(part)))[0] == 200
    assert tokens < job.purse.reservations[0] * 1e6 < tokens + 500


async def test_a_pdf_without_its_reader_stops_the_run_and_is_not_the_agents_fault(start, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    job = await start(price={"input": 1, "output": 0})
    await job.post("responses", input=user({"type": "input_file", "file_data": encoded("PDF", (60, 40))}))
    ending, detail = job.session.fault.result()
    assert ending == Ending.PROVIDER_REFUSED and "[pdf]" in detail and not job.provider.requests


async def test_a_late_call_reserves_the_counted_tokens_and_the_bytes_of_what_is_new(start):
    job = await start(api="anthropic", price={"input": 1, "output": 0})
    old = {"type": "text", "text": "word " * 40_000}
    marked = {"cache_control": {"type": "ephemeral"}}
    await job.post("messages", messages=user(old | marked))
    await job.post("messages", messages=user(old) + user({"type": "text", "text": "x" * 1000} | marked))
    await job.post("messages", messages=user(old), system="Another prompt is counted anew.")
    first, late, other = (usd * 1e6 for usd in job.purse.reservations)
    assert 1000 < late - job.session.calls[0].usage.input < 1400
    assert late < first / 3 and other > 200_000


@pytest.mark.parametrize("seed", range(5))
async def test_no_edit_of_a_conversation_is_billed_past_its_reservation(start, seed):
    def tokens(body):
        """A letter `a` costs next to nothing, and any other a whole token."""
        text = json.dumps([body["messages"], body.get("tools")], separators=(",", ":"))
        return Reply("ok", input_tokens=len(text.replace("a", "")))

    rng, job, messages, fields = (
        random.Random(seed),
        await start(tokens, price={"input": 1, "output": 0}),
        [],
        {},
    )
    for _ in range(25):
        text, change = rng.choice("aaab") * rng.randint(1, 9000), rng.random()
        if change < 0.15:
            fields = {"tools": [{"type": "function", "function": {"name": text}}]}
        elif change < 0.3:
            fields |= {"metadata": {"note": text}}
        else:
            keep = len(messages) if change < 0.8 else rng.randint(0, len(messages))
            messages = [*messages[:keep], {"role": "user", "content": text}]
        await job.post(messages=messages, **fields)
    assert all(call.usd <= usd for call, usd in zip(job.session.calls, job.purse.reservations, strict=True))


@pytest.mark.parametrize(
    ("name", "price", "states", "usd"),
    [
        ("any", {"input": 1, "output": 1}, {"usage": {"cost": 0.02}}, 0.02),
        ("any", {"input": 1, "output": 1}, {"usage": {"cost_in_usd_ticks": 2 * 10**8}}, 0.02),
        (
            "any",
            {"input": 1, "output": 1},
            {"usage": {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.019}}},
            0.02,
        ),
        ("grok-4-fast", None, {"model": "grok-4.3"}, (1.25 + 2.5) / 1000),
        ("gpt-6-luna", None, {"service_tier": "priority"}, (0.2 + 1) / 1000),
    ],
)
async def test_the_stated_cost_model_or_tier_is_charged_and_then_reserved_for(
    start, name, price, states, usd
):
    job = await start(lambda body: Reply("ok", [], 1000, 1000, states=states), name=name, price=price)
    for letter in "ab":
        await job.post(max_tokens=1000, messages=user({"type": "text", "text": letter * 1000}))
    assert job.purse.spent_usd == pytest.approx(2 * usd)
    assert job.purse.reservations[1] >= usd and job.session.warnings


async def test_a_model_that_was_called_free_and_states_a_cost_pauses_the_run(start):
    job = await start(
        lambda body: Reply("ok", states={"usage": {"cost": 0.01}}), price={"input": 0, "output": 0}
    )
    await job.post()
    assert "price cannot be 0" in job.session.fault.result().detail


async def test_an_improver_has_room_to_write_and_can_use_the_last_of_the_money():
    with Provider(price={"input": 3, "output": 15}) as provider:
        config = configured(models={"agent": provider.model()}, search={"budget_usd": 1})
        async with Gateway(config, ["improver"], {}) as gateway:
            for usd in (1, 0.03):
                async with gateway.open("improver", Purse(usd)) as session:
                    assert await session.ask("", "Improve it.") == "ok"
    roomy, last = (body["max_tokens"] for body in provider.requests)
    assert roomy == 16384 and 1024 <= last < 2000


async def test_a_reply_that_the_gateways_own_limit_cut_is_asked_for_again_with_room(start):
    job = await start(lambda body: Reply("long", output_tokens=20_000))
    replies = [json.loads((await job.post())[1]) for _ in range(2)]
    assert [reply["choices"][0]["finish_reason"] for reply in replies] == ["stop", "stop"]
    assert [body["max_tokens"] for body in job.provider.requests] == [16384, 65536, 65536]
    assert not job.session.warnings


async def test_a_stream_that_the_gateways_own_limit_cut_is_not_scored(start):
    job = await start(lambda body: Reply("long", output_tokens=20_000, delay_s=0.02))
    await asyncio.gather(job.post(stream=True), return_exceptions=True)
    assert job.session.fault.result().ending == Ending.PROVIDER_DOWN
    async with job.gateway.open("agent", job.purse) as again:
        assert (
            "length"
            not in (await job.post(headers={"authorization": f"Bearer {again.token}"}, stream=True))[1]
        )
