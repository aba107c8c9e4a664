"""A provider, a gateway and one job's session, wired together."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from siftloop.core.config import Config
from siftloop.core.errors import OutOfMoneyError
from siftloop.gateway.server import Gateway
from siftloop.gateway.session import Session
from tests.support.provider import KEY, Provider

ENVIRON = {"REAL_KEY": KEY, "SIFTLOOP_BACKOFF_S": "0.0001"}
HELLO = [{"role": "user", "content": "Hello"}]


class Purse:
    """The plainest `Account`."""

    def __init__(self, usd=100.0):
        self.usd, self.spent_usd, self.unconfirmed_usd, self.waits = usd, 0.0, 0.0, set()
        self.queued = 0
        self.held, self.reservations = [], []

    async def reserve(self, usd):
        while self.spent_usd + self.unconfirmed_usd + sum(self.held) + usd > self.usd:
            if not self.held:
                raise OutOfMoneyError("The money has run out.")
            await asyncio.sleep(0.001)
        self.held.append(usd)
        self.reservations.append(usd)

    def settle(self, reserved_usd, actual_usd, unconfirmed_usd=0.0):
        self.held.remove(reserved_usd)
        self.spent_usd += actual_usd
        self.unconfirmed_usd += unconfirmed_usd


def configured(**tables):
    return Config.model_validate({"tasks": {"path": "tasks.csv"}, **tables})


@dataclass
class Job:
    provider: Provider
    gateway: Gateway
    session: Session
    purse: Purse
    address: str
    http: aiohttp.ClientSession

    @property
    def env(self):
        return {name: value.replace("{gateway}", self.address) for name, value in self.session.env.items()}

    async def post(self, route="chat/completions", headers=None, **fields):
        """The status and text of one raw model call."""
        body = {
            "model": self.session.model,
            "input" if route in ("responses", "embeddings") else "messages": HELLO,
        }
        headers = {"authorization": f"Bearer {self.session.token}", **(headers or {})}
        async with self.http.post(
            f"http://{self.address}/v1/{route}", json=body | fields, headers=headers
        ) as reply:
            return reply.status, await reply.text()


@asynccontextmanager
async def open_job(
    script=lambda body: "ok", *, tables=None, environ=None, purse=None, dry=False, own=False, **model
):
    provider = script if isinstance(script, Provider) else Provider(script, key=KEY)
    purse = purse or Purse()
    with provider:
        models = {"agent": provider.model(**{"api_key_env": "REAL_KEY", **model})}
        config = configured(**{"models": models, **(tables or {})})
        async with Gateway(config, ["agent"], ENVIRON | (environ or {})) as gateway:
            address = f"127.0.0.1:{await gateway.listen('127.0.0.1', 0)}"
            async with (
                gateway.open("agent", purse, dry=dry, own=own) as session,
                aiohttp.ClientSession() as http,
            ):
                yield Job(provider, gateway, session, purse, address, http)
