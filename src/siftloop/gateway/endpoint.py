"""A model that can be called: its address, price and limits, and what calls have taught about it."""

import ssl
from dataclasses import dataclass, field
from typing import Any

from siftloop.gateway.pacing import Pacer
from siftloop.gateway.prices import Tariff

MAX_OUTPUT_TOKENS = 128_000
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
TIER_FIELDS = ("service_tier", "speed", "inference_geo", "serviceTier")
STANDARD_TIERS = (None, "auto", "default", "flex", "standard", "standard_only", "global", "unspecified")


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
    price_is_given: bool
    params: dict[str, Any]
    pinned_limit: int | None
    default_limit: int
    largest_limit: int
    limit_may_shrink: bool
    """To fit the last of the money. An agent's may not, or its score would depend on the budget."""
    requests_per_minute: float | None
    context_window: int | None
    call_usd: float
    """The most that one call should put at stake."""
    # What calls have taught about the endpoint:
    limit_field: str = ""
    wants_other_route: bool = False
    rejects_schemas: bool = False
    answers: int = 0
    longest_call_s: float | None = None
    pacer: Pacer = field(default_factory=Pacer)
    full_windows: dict[int, int] = field(default_factory=dict)
    served_at: list[Tariff] = field(default_factory=list)
    """The prices of dearer models and tiers that have answered in its place."""
    markup: float = 1.0
    """The most by which a stated cost has passed the price."""
    breaks_streams: bool = False
    extra_input: int = 0
    extra_output: int = 0
    """The most tokens by which a bill has passed the bound."""
