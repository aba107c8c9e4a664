"""A first model for a provider's key: a current one, and one that the provider says it serves."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from typing import Any

import aiohttp

from siftloop.core.config import Config
from siftloop.core.errors import InputError, Refusal
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.exchange import read_limited
from siftloop.gateway.models import models_of
from siftloop.gateway.payload import MAX_BODY_BYTES, Json, parse, tables
from siftloop.gateway.prices import known_tariff
from siftloop.gateway.protocols import APIS
from siftloop.gateway.secrets import Secrets

MODEL_BY_KEY: dict[str, dict[str, str]] = {
    "OPENAI_API_KEY": {"name": "gpt-6-luna"},
    "ANTHROPIC_API_KEY": {"name": "claude-haiku-5-5"},
    "GEMINI_API_KEY": {"name": "gemini-3.8-flash"},
    "DEEPSEEK_API_KEY": {"name": "deepseek-flash"},
    "XAI_API_KEY": {"name": "grok-4.3"},
    "AZURE_OPENAI_API_KEY": {"name": "gpt-6-luna", "api": "azure"},
    "OPENROUTER_API_KEY": {"name": "openai/gpt-6-luna", "base_url": "https://openrouter.ai/api/v1"},
}
PATIENCE_S = 5
MODEST_OUTPUT_PRICE = 10.0
"""USD per million tokens."""
_ENDS_SOON = timedelta(days=30)
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|image|imagine|audio|tts|whisper|transcri|realtime|live|moderation|search|video|guard|:batch"
)


def served_instead(table: dict[str, Any], environ: Mapping[str, str]) -> str | None:
    """The model to take if the provider lists others but not the one in `table`. No list changes nothing."""
    if environ.get("SIFTLOOP_OFFLINE"):
        return None
    try:
        config = Config.model_validate(
            {"tasks": {"path": "."}, "models": {"agent": table | {"price": {"input": 0}}}}
        )
        model = models_of(config, "agent", Secrets(environ))[table["name"]]
        with ThreadPoolExecutor(1) as thread:  # The caller may have a loop of its own.
            listed = thread.submit(lambda: asyncio.run(_listed(model))).result()
    except (InputError, Refusal, aiohttp.ClientError, TimeoutError, ValueError):
        return None
    last_day = str(date.today() + _ENDS_SOON)
    lasting = [each for each in listed if str(each.get("shutdown_date") or "9") > last_day]
    # Anthropic and Gemini state no `created`, and the former lists its newest first.
    lasting.sort(key=lambda each: -each["created"] if type(each.get("created")) is int else 0)
    names = [str(each.get("id") or each.get("name")).removeprefix("models/") for each in lasting]
    if any(re.fullmatch(rf"{re.escape(model.name)}(-[\d-]{{8,10}})?", name) for name in names):
        return None
    names = [name for name in names if not _NOT_FOR_CHAT.search(name.lower())]
    prices = {
        name: tariff.tiers[0].output for name in names if (tariff := known_tariff(name, model.base_url))
    }
    modest = (name for name, price in prices.items() if 0 < price <= MODEST_OUTPUT_PRICE)
    return next(modest, None) or min(prices, key=prices.__getitem__, default=None) or next(iter(names), None)


async def _listed(model: Endpoint) -> list[Json]:
    if not (listing := APIS[model.api].model_list(model)):
        return []
    url, headers = listing
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=PATIENCE_S)) as client,
        client.get(url, headers=headers | model.headers, proxy=model.proxy, allow_redirects=False) as reply,
    ):
        page = parse(await read_limited(reply.content, MAX_BODY_BYTES))
    return tables(page.get("data") or page.get("models"))
