"""What tokens cost: the user's price, or the one that genai-prices bundles."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any, NamedTuple

from siftloop.core.config import Price
from siftloop.core.trace import Usage

_REGIONAL, _REGIONAL_SURCHARGE = re.compile(r"https://\w+\.api\.openai\.com"), 1.1


class Rates(NamedTuple):
    """USD per million tokens, for calls with more than `above` input tokens."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    long_cache_write: float
    reasoning: float


class Tariff(NamedTuple):
    tiers: tuple[Rates, ...]

    @property
    def free(self) -> bool:
        return not any(any(rates[1:]) for rates in self.tiers)

    def cost(self, usage: Usage, long_writes: int = 0) -> float:
        """`long_writes` is the part of `usage.cache_write` that is kept for an hour or more."""
        rates = self._reached(usage.input)[-1]
        return (
            (usage.input - usage.cache_read - usage.cache_write) * rates.input
            + usage.cache_read * rates.cache_read
            + (usage.cache_write - long_writes) * rates.cache_write
            + long_writes * rates.long_cache_write
            + (usage.output - usage.reasoning) * rates.output
            + usage.reasoning * rates.reasoning
        ) / 1e6

    def worst(self, input_tokens: int, output_tokens: int, *, long_cache: bool = False) -> float:
        """The most that any call within these counts can cost."""
        return max(
            input_tokens * max(r.input, r.cache_read, r.cache_write, long_cache * r.long_cache_write)
            + output_tokens * max(r.output, r.reasoning)
            for r in self._reached(input_tokens)
        ) / 1e6  # fmt: skip

    def _reached(self, input_tokens: int) -> list[Rates]:
        return [rates for rates in self.tiers if input_tokens > rates.above]


def given_tariff(price: Price) -> Tariff:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    reasoning = price.output if price.reasoning is None else price.reasoning
    return Tariff((Rates(-1, price.input, price.output, read, write, write, reasoning),))


@lru_cache(maxsize=256)
def known_tariff(name: str, url: str, tier: str = "") -> Tariff | None:
    """The price at the provider behind `url`, or at the model's maker if that is no known provider."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot, model = get_snapshot(), None
    try:
        sellers = [snapshot.find_provider(None, None, url)]
    except LookupError:
        sellers = [snapshot.find_provider(None, "openai", None)]
        with suppress(LookupError):
            sellers.insert(0, snapshot.find_provider(name.lower(), None, None))
    for seller in sellers:
        model = model or seller.find_model(name.lower(), all_providers=snapshot.providers)
    if model is None:
        return None
    # Some prices follow the clock, and a run takes hours: count on the dearest hour.
    now = datetime.now(UTC)
    context = ({"service_tier": tier},) if tier else ()
    day = [vars(model.get_prices(now + timedelta(hours=hour), *context)) for hour in range(24)]
    if any(prices.get("requests_kcount") or prices.get("input_mtok") is None for prices in day):
        return None
    surcharge = _REGIONAL_SURCHARGE if _REGIONAL.match(url) else 1.0
    starts = {each.start for prices in day for p in prices.values() for each in getattr(p, "tiers", ())}
    return Tariff(
        tuple(
            Rates(*map(max, zip(*(_rates(prices, above, surcharge) for prices in day), strict=True)))
            for above in sorted({-1, *starts})
        )
    )


def _rates(prices: dict[str, Any], above: int, surcharge: float) -> Rates:
    def rate(kind: str, otherwise: float) -> float:
        if (price := prices.get(f"{kind}_mtok")) is None:
            return otherwise
        if hasattr(price, "tiers"):
            price = [price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1]
        return float(price) * surcharge

    plain, output = rate("input", 0), rate("output", 0)
    write = rate("cache_write", plain)
    long_write = rate("cache_write_1h", 2 * plain if write > plain else write)
    return Rates(
        above, plain, output, rate("cache_read", plain), write, long_write, rate("output_reasoning", output)
    )
