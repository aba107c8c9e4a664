"""Providers' rate limits, met by eight jobs through a real gateway, on a clock that skips every wait."""

import asyncio
import random
import selectors
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from siftloop.gateway.server import Gateway
from tests.support.gateway import Purse, configured

ANSWER = {"choices": [{"message": {"content": "ok"}}], "usage": {"prompt_tokens": 5, "completion_tokens": 1}}


class _Skipping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        if not (events := super().select(0)) and timeout:
            self.now += timeout
        return events


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(selector := _Skipping())
        self.time = lambda: selector.now


@dataclass
class Limited:
    kind: str
    """`sliding`, `fixed` or `bucket` for so many a minute, `at_once`, or `random` for a share in per cent."""
    limit: int
    states: str = "header"
    """Where the wait is stated: `header`, `body` or `nowhere`."""
    call_s: float = 1.0
    served: list = field(default_factory=list)
    refused: int = 0
    seconds: float = 0.0

    def run(self, calls, **settings):
        self._random, self._bucket_at, self._under_way = random.Random(0), -60.0, 0
        with asyncio.Runner(loop_factory=_Loop) as runner:
            runner.run(self._run(calls, settings))
        return self

    @property
    def share_of_quota(self):
        per_second = self.limit / (self.call_s if self.kind == "at_once" else 60)
        return len(self.served) / self.seconds / per_second

    @property
    def share_refused(self):
        return self.refused / (self.refused + len(self.served))

    async def _run(self, calls, settings):
        left = iter(range(calls))

        async def work():
            for _ in left:
                async with gateway.open("agent", Purse()) as session:
                    assert await session.ask("", "Hello") == "ok"

        async with RawTestServer(self._answer) as server:
            model = {"name": "m", "base_url": str(server.make_url("/v1")), "price": {"input": 1, "output": 1}}
            async with Gateway(configured(models={"agent": model | settings}), ["agent"], {}) as gateway:
                await asyncio.gather(*(work() for _ in range(8)))
        self.seconds = asyncio.get_running_loop().time()

    def _wait(self, now):
        if self.kind == "at_once":
            return self._under_way >= self.limit and 1
        if self.kind == "random":
            return self._random.random() < self.limit / 100 and 1
        if self.kind == "bucket":
            ready = max(self._bucket_at, now - 60) + 60 / self.limit
            self._bucket_at = ready if ready <= now else self._bucket_at
            return max(ready - now, 0)
        since = now - 60 if self.kind == "sliding" else (now + 20) // 60 * 60 - 20
        recent = [at for at in self.served if at > since]
        return len(recent) >= self.limit and (recent[0] if self.kind == "sliding" else since) + 60 - now

    async def _answer(self, request):
        await request.read()
        if wait_s := self._wait(now := asyncio.get_running_loop().time()):
            self.refused += 1
            details = [{"retryDelay": f"{int(wait_s)}s"}] * (self.states == "body")
            headers = {"retry-after": str(int(wait_s) + 1)} if self.states == "header" else {}
            error = [{"error": {"message": "Too many requests.", "details": details}}]
            return web.json_response(error, status=429, headers=headers)
        self.served.append(now)
        self._under_way += 1
        await asyncio.sleep(self.call_s * self._random.uniform(0.8, 1.2))
        self._under_way -= 1
        return web.json_response(ANSWER)
