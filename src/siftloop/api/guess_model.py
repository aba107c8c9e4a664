"""A project's first model: the one that its code names, or a current one that the user has a key for."""

import asyncio
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from typing import Any

import aiohttp

from siftloop.api.guess import Guess
from siftloop.core.clis import CLIS
from siftloop.core.config import Config
from siftloop.core.errors import InputError, Refusal
from siftloop.gateway.endpoint import Endpoint
from siftloop.gateway.exchange import read_limited
from siftloop.gateway.models import checked_url, models_of
from siftloop.gateway.payload import MAX_BODY_BYTES, Json, parse, tables
from siftloop.gateway.prices import known_tariff
from siftloop.gateway.protocols import APIS
from siftloop.gateway.secrets import Secrets
from siftloop.transport.http import is_loopback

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
_USES_GEMINI = re.compile(r"google[._/]genai|from google import genai")
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|image|imagine|audio|tts|whisper|transcri|realtime|live|moderation|search|video|guard|:batch"
)


def choose_model(agent: Guess | None, name: str | None, url: str | None, environ: Mapping[str, str]) -> Guess:
    """`name` and `url` are what the user asked for. The table's `also` lists the code's further models."""
    named, source = (agent.models, agent.source.lower()) if agent else ([], "")
    cli = CLIS.get(agent.table.get("cli", "")) if agent else None
    table: dict[str, Any]
    is_default = not name and not (named and "embedding" not in named[0])
    if is_default:
        key = cli.key_variable if cli else _likeliest_key(source, environ)
        table, why = dict(MODEL_BY_KEY[key]), f"since {key} is set" if environ.get(key) else "as a default"
    else:
        table, why = {"name": name or named[0]}, "as you asked" if name else "which the agent's code names"
    if "azureopenai" in source:
        table["api"] = "azure"
    if not url and (maker := _sdk_maker(table)) and (url := environ.get(f"{maker}_BASE_URL")):
        why += f", at {maker}_BASE_URL"
        if environ.get(f"{maker}_API_KEY"):  # It may be meant for that address alone.
            table["api_key_env"] = f"{maker}_API_KEY"
    if url:
        table["base_url"] = url
    if cli and cli.api != "openai":
        table["api"] = cli.api
    elif _USES_GEMINI.search(source) and table["name"].startswith("gemini"):
        table["api"] = "gemini"
    is_local = url and is_loopback(checked_url(url, "The model's base URL").host or "")
    if is_default and (served := served_instead(table, environ)):
        table["name"], why = served, f"which the provider lists, while it does not list {table['name']}"
    if url and is_local and not known_tariff(table["name"], url):
        table["price"], why = {"input": 0, "output": 0}, f"{why}. Guessed: it is free, being on this machine"
    if also := [other for other in named if other != table["name"] and not name]:
        table["also"], why = also, f"{why}. It may also call {', '.join(also)}"
    return Guess(table, f"{table['name']}, {why}.")


def _likeliest_key(source: str, environ: Mapping[str, str]) -> str:
    if "openai" not in source and "anthropic" in source:
        return "ANTHROPIC_API_KEY"
    if "openai" not in source and _USES_GEMINI.search(source):
        return "GEMINI_API_KEY"
    return next((key for key in MODEL_BY_KEY if environ.get(key)), "OPENAI_API_KEY")


def _sdk_maker(table: Mapping[str, Any]) -> str | None:
    """Whose official SDK would call this model, at the address in its MAKER_BASE_URL."""
    if table.keys() != {"name"} or table["name"].startswith(("gemini", "deepseek", "grok")):
        return None
    return "ANTHROPIC" if table["name"].startswith("claude") else "OPENAI"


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
