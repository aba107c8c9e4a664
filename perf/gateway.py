"""What the gateway adds to a call, beside direct calls: python -m perf.gateway

The client, the gateway (with the real ledger and record) and a scripted provider each have a process.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import aiohttp
import psutil

from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.gateway.draw import Draw, Scope
from siftloop.gateway.replies import ReplyStore
from siftloop.gateway.server import Gateway
from tests.support.gateway import configured
from tests.support.provider import Provider, Reply

KILOBYTES = (1, 20, 100)
STREAM_S = 2.0
LONG_REPLY = 9999
"""A request with this output limit gets 20 KB that hardly compress."""


def provide(pipe):
    def script(body):
        text = os.urandom(10_000).hex() if body["max_tokens"] == LONG_REPLY else "word " * 100
        return Reply(text, delay_s=STREAM_S if body["stream"] else 0)

    with Provider(script) as provider:
        pipe.send(provider.model())
        pipe.recv()


def meter(pipe, model, file):
    """Opens new sessions whenever it is asked, on a task of their own, so that nothing is replayed."""

    async def serve():
        ledger, replies = Ledger(0, lambda: 1e6, lambda total: None), ReplyStore(file)
        async with Gateway(configured(models={"agent": model}), ["agent"], {}) as gateway:
            pipe.send(await gateway.listen("127.0.0.1", 0))
            await asyncio.to_thread(pipe.recv)
            for task in itertools.count():
                usual, plain = (gateway.open("agent", JobAccount(ledger, 1e6)) for _ in range(2))
                usual.draw = Draw(replies, Scope(str(task), 0, False), keeps_time=False)
                async with usual, plain:
                    pipe.send((usual.token, plain.token))
                    await asyncio.to_thread(pipe.recv)

    asyncio.run(serve())


def new_sessions(pipe):
    """Their tokens: one with reuse, and one without."""
    pipe.send("next")
    return pipe.recv()


def spawn(target, *args):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=target, args=(theirs, *args), daemon=True)
    process.start()
    return psutil.Process(process.pid), ours


@contextmanager
def servers():
    """Gives the provider's address, then the gateway's process, pipe, address and record."""
    with tempfile.TemporaryDirectory() as folder:
        _, provider_pipe = spawn(provide)
        model, file = provider_pipe.recv(), Path(folder, "replies.sqlite")
        process, pipe = spawn(meter, model, file)
        yield model["base_url"], process, pipe, f"http://127.0.0.1:{pipe.recv()}/v1", file


def request(kilobytes, stream=False, max_tokens=None):
    messages = [{"role": "user", "content": f"{turn} " + "word " * 200} for turn in range(kilobytes)]
    body = {"model": "scripted", "messages": messages, "stream": stream, "max_tokens": max_tokens}
    return json.dumps(body).encode()


async def timed(http, url, token, data):
    began = time.perf_counter()
    async with http.post(f"{url}/chat/completions", data=data, headers={"x-api-key": token}) as reply:
        body = await reply.read()
    assert reply.status == 200, body
    assert body.endswith((b"}", b"[DONE]\n\n")), body
    return time.perf_counter() - began


def cpu_s(process):
    """Of its main thread, and far finer than `cpu_times`."""
    return int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9


async def measure(direct, gateway, pipe, metered, calls, streams):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        for kilobytes in KILOBYTES:
            data, token, cpu_before = request(kilobytes), new_sessions(pipe)[0], cpu_s(gateway)
            pairs = [[await timed(http, url, token, data) for url in (direct, metered)] for _ in range(calls)]
            alone, through = (1000 * median(times) for times in zip(*pairs, strict=True))
            cpu = 1000 * (cpu_s(gateway) - cpu_before) / calls
            print(
                f"{kilobytes:>3} KB request: direct {alone:.2f} ms, through the gateway {through:.2f} ms, "
                f"added {through - alone:.2f} ms, gateway CPU {cpu:.2f} ms"
            )
        data, token = request(1, stream=True), new_sessions(pipe)[0]
        for name, url in (("direct", direct), ("through the gateway", metered)):
            times = await asyncio.gather(*(timed(http, url, token, data) for _ in range(streams)))
            print(
                f"{streams} streams of {STREAM_S} s at once, {name}: the last ended after {max(times):.2f} s"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000)
    parser.add_argument("--streams", type=int, default=200)
    options = parser.parse_args()
    with servers() as (*given, _):
        asyncio.run(measure(*given, options.calls, options.streams))


if __name__ == "__main__":
    main()
