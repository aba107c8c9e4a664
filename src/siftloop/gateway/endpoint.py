"""A model that can be called: its address, price and limits, and what calls have taught about it."""

import ssl
from dataclasses import dataclass
from typing import Any

from siftloop.gateway.prices import Tariff

MAX_OUTPUT_TOKENS = 128_000
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
TIER_FIELDS = ("service_tier", "speed", "inference_geo")


@dataclass(slots=True, kw_only=True)
class Endpoint:
    name: str
    setting: str
    """Where it stands in the configuration, for messages."""
    api: str
    base_url: str
    host: str
    api_version: str
    headers: dict[str, str]
    tls: ssl.SSLContext | bool
    proxy: str | None
    tariff: Tariff
    params: dict[str, Any]
    pinned_limit: int | None
    default_limit: int
    largest_limit: int
    call_usd: float
    """The most that one call should put at stake."""
    # What calls have taught about the endpoint:
    limit_field: str = ""
    has_answered: bool = False
    breaks_streams: bool = False
    extra_input: int = 0
    extra_output: int = 0
    """The most tokens by which a bill has passed the bound."""
