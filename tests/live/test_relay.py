import asyncio
import json
import os
import subprocess
from contextlib import AsyncExitStack
from types import SimpleNamespace

import aiohttp
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perf.live import answer, relay
from perf.live.answer import Desk, UsageError, parse_reply
from perf.live.servers import listen

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": parameters}}
    for name, parameters in {
        "shell": {"properties": {"command": {"type": "string"}, "seconds": {"type": "integer"}}},
        "write": {"properties": {"path": {}, "content": {}}, "required": ["path", "content"]},
    }.items()
]
LS = "@@@ call shell\n@@@ arg command\nls\n"


def user(text):
    return {"role": "user", "content": text}


@pytest.fixture
async def live(tmp_path, monkeypatch):
    monkeypatch.setattr(answer, "POLL_S", 0.01)
    monkeypatch.setattr(relay, "POLL_S", 0.01)
    async with AsyncExitStack() as stack:
        url = await listen(stack, relay.relay_app(tmp_path), handler_cancellation=True)
        client = await stack.enter_async_context(aiohttp.ClientSession())
        run = await stack.enter_async_context(AsyncExitStack())
        desk = Desk(tmp_path)
        for queue in ("run.improver", "run.judge"):
            run.enter_context(relay.open_queue(tmp_path, queue))
        for name in ("ann", "bob"):
            desk.join(name, ["run.*"], None)

        async def post(body):
            async with client.post(f"{url}/chat/completions", json=body) as response:
                return await response.json()

        async def ask(*messages, queue="run.improver", **fields):
            """Gives the call, once it is waiting."""
            before = len(list(tmp_path.glob("queues/*/*.request")))
            call = asyncio.create_task(post({"model": queue, "messages": messages, "tools": TOOLS, **fields}))
            while len(list(tmp_path.glob("queues/*/*.request"))) == before and not call.done():
                await asyncio.sleep(0.005)
            return call

        yield SimpleNamespace(desk=desk, ask=ask, end_run=run.aclose, folder=tmp_path)


async def next_turn(live, call, *opening):
    message = (await call)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "main.py"}
    return await live.ask(*opening, message, result)


async def test_a_conversation_through_the_command_line(live):
    def command(*words, text=""):
        words = [live.folder / "answer", *words, "ann", "--wait", "0"]
        return subprocess.run(words, input=text, capture_output=True, text=True, check=True).stdout

    opening = {"role": "system", "content": "Be brief."}, user("Mend the café.")
    call = await live.ask(*opening)
    assert all(part in command("next") for part in ("Be brief.", "Mend the café.", '"name": "write"'))
    command("reply", text=f"Looking.\n{LS}")
    call = await next_turn(live, call, *opening)
    shown = command("next")
    assert "=== tool\nmain.py" in shown and "café" not in shown
    await live.end_run()
    assert "STOP" in command("reply", text="It is mended.\n")
    choice = (await call)["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("It is mended.", "stop")


async def test_conversations_that_open_alike_stay_with_their_answerers(live):
    first, _ = await live.ask(user("Same.")), await live.ask(user("Same."))
    live.desk.next("ann", 0)
    assert "NOTHING YET" in live.desk.reply("ann", LS, 0)
    await next_turn(live, first, user("Same."))
    assert "Same." in live.desk.next("bob", 0)
    assert "NOTHING YET" in live.desk.reply("bob", "Done.", 0)
    assert "GOES ON" in live.desk.next("ann", 0)


async def test_a_vanished_answerers_conversation_is_taken_over_whole(live):
    call = await live.ask(user("The brief."))
    live.desk.next("ann", 0)
    live.desk.reply("ann", LS, 0)
    await next_turn(live, call, user("The brief."))
    os.utime(live.folder / "answerers/ann.json", (0, 0))
    assert all(part in live.desk.next("bob", 0) for part in ("The brief.", LS, "main.py"))
    with pytest.raises(UsageError, match="No request waits"):
        live.desk.reply("ann", "Too late.", 0)


async def test_an_answerer_stops_after_its_share_of_conversations(live):
    live.desk.join("ann", ["run.judge"], 1)
    for queue in ("run.improver", "run.judge", "run.judge"):
        await live.ask(user(f"For {queue}."), queue=queue)
    assert "For run.judge." in live.desk.next("ann", 0)
    assert "STOP" in live.desk.reply("ann", "A", 0)


async def test_a_long_request_is_paged_without_loss(live):
    text = "".join(f"line {number}\n" for number in range(5000)) + "x" * 40_000
    await live.ask(user(text))
    pages = [live.desk.next("ann", 0)]
    with pytest.raises(UsageError, match="whole request"):
        live.desk.reply("ann", "Early.", 0)
    while "=== MORE" in pages[-1]:
        pages.append(live.desk.more("ann"))
    assert max(map(len, pages)) < 30_000
    assert "".join(page.rpartition("\n=== ")[0] for page in pages).endswith(text)


async def test_a_call_whose_caller_left_is_neither_offered_nor_billed(live):
    (await live.ask(user("Anyone?"))).cancel()
    while "nobody" in live.desk.status():
        await asyncio.sleep(0.01)
    assert "NOTHING YET" in live.desk.next("ann", 0)
    assert relay.billed_tokens(live.folder, "run.improver") == (0, 0)


async def test_a_slow_reply_is_billed_once_and_cut_at_the_limit(live, monkeypatch):
    monkeypatch.setattr(relay, "KEEP_ALIVE_S", 0)
    call = await live.ask(user("é" * 400), tools=[], max_tokens=10)
    await asyncio.sleep(0.05)
    live.desk.next("ann", 0)
    live.desk.reply("ann", "y" * 100, 0)
    choice = (await call)["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("y" * 40, "length")
    assert relay.billed_tokens(live.folder, "run.improver") == (100, 10)


async def test_an_unknown_queue_is_refused(live):
    assert "No run" in (await (await live.ask(user("Hello."), queue="other")))["error"]["message"]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text("a \t\n\r\\\"'$é{}"))
def test_values_need_no_escaping(code):
    reply = f"Two.\n@@@ call write\n@@@ arg path\nx\n@@@ arg content\n{code}\n{LS}@@@ arg seconds\n5\n"
    text, calls = parse_reply(reply, TOOLS)
    assert text == "Two."
    assert [(call["name"], json.loads(call["arguments"])) for call in calls] == [
        ("write", {"path": "x", "content": code}),
        ("shell", {"command": "ls", "seconds": 5}),
    ]


def test_a_backslash_keeps_a_marker_as_text():
    _, (call,) = parse_reply("@@@ call shell\n@@@ arg command\n\\@@@ call write\n", TOOLS)
    assert json.loads(call["arguments"]) == {"command": "@@@ call write"}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("\n", "empty"),
        ("@@@ call fly\n", "no tool fly"),
        ("@@@ call shell\nls\n", "above each value"),
        ("@@@ call shell ls\n", "no marker"),
        ("@@@ call write\n@@@ arg path\nx\n", "needs `@@@ arg content`"),
        (f"{LS}@@@ arg cmd\nls\n", "no argument cmd"),
        (f"{LS}@@@ arg command\nls\n", "twice"),
        (f"{LS}@@@ arg seconds\nfive\n", "as JSON"),
    ],
)
def test_a_malformed_reply_is_refused(reply, cause):
    with pytest.raises(UsageError, match=cause):
        parse_reply(reply, TOOLS)
