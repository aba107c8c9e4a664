"""What the gateway adds to a call, beside direct calls: python -m perf.gateway

The client, the gateway (with the real ledger) and a scripted provider each have a process on loopback.
"""

import argparse
import asyncio
import json
import multiprocessing
import time
from statistics import median

import aiohttp
import psutil

from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.gateway.server import Gateway
from tests.support.gateway import configured
from tests.support.provider import Provider, Reply

STREAM_S = 2.0


def provide(pipe):
    with Provider(lambda body: Reply("word " * 100, delay_s=STREAM_S if body["stream"] else 0)) as provider:
        pipe.send(provider.model())
        pipe.recv()


def meter(pipe, model):
    """Opens a new session whenever it is asked, so that no job's record fills up and stops recording."""

    async def serve():
        ledger = Ledger(0, lambda: 1e6, lambda total: None)
        async with Gateway(configured(models={"agent": model}), ["agent"], {}) as gateway:
            pipe.send(await gateway.listen("127.0.0.1", 0))
            while True:
                async with gateway.open("agent", JobAccount(ledger, 1e6)) as session:
                    pipe.send(session.token)
                    await asyncio.to_thread(pipe.recv)

    asyncio.run(serve())


def spawn(target, *args):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=target, args=(theirs, *args), daemon=True)
    process.start()
    return psutil.Process(process.pid), ours


def request(kilobytes, stream=False):
    messages = [{"role": "user", "content": f"{turn} " + "word " * 200} for turn in range(kilobytes)]
    return json.dumps({"model": "scripted", "messages": messages, "stream": stream}).encode()


async def timed(http, url, token, data):
    began = time.perf_counter()
    async with http.post(f"{url}/chat/completions", data=data, headers={"x-api-key": token}) as reply:
        body = await reply.read()
    assert reply.status == 200, body
    assert body.endswith((b"}", b"[DONE]\n\n")), body
    return time.perf_counter() - began


def cpu_s(process):
    return sum(process.cpu_times()[:2])


async def measure(direct, gateway, pipe, calls, streams):
    metered = f"http://127.0.0.1:{pipe.recv()}/v1"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        for kilobytes in (1, 20, 100):
            data, token, cpu_before = request(kilobytes), pipe.recv(), cpu_s(gateway)
            pairs = [[await timed(http, url, token, data) for url in (direct, metered)] for _ in range(calls)]
            alone, through = (1000 * median(times) for times in zip(*pairs, strict=True))
            cpu = 1000 * (cpu_s(gateway) - cpu_before) / calls
            print(
                f"{kilobytes:>3} KB request: direct {alone:.2f} ms, through the gateway {through:.2f} ms, "
                f"added {through - alone:.2f} ms, gateway CPU {cpu:.2f} ms"
            )
            pipe.send("next")
        data, token = request(1, stream=True), pipe.recv()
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
    _, provider_pipe = spawn(provide)
    model = provider_pipe.recv()
    asyncio.run(measure(model["base_url"], *spawn(meter, model), options.calls, options.streams))


if __name__ == "__main__":
    main()
