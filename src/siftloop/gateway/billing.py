"""What a call reserves, and what it is charged."""

import re
from collections.abc import Callable
from typing import NamedTuple

from siftloop.core.trace import Usage
from siftloop.gateway.endpoint import STANDARD_TIERS, Endpoint
from siftloop.gateway.exchange import ProviderReply
from siftloop.gateway.payload import table
from siftloop.gateway.prices import Tariff, known_tariff
from siftloop.gateway.protocols.base import Billed, Route

_LONG_CACHE = re.compile(rb'"ttl":"\d+h"')


class Reservation(NamedTuple):
    usd: float
    most: Usage


class Charge(NamedTuple):
    usd: float = 0.0
    unconfirmed_usd: float = 0.0
    """Held against the budget, but in no job's cost."""
    usage: Usage | None = None
    note: str = ""


def reservation_for(model: Endpoint, most: Usage, data: bytes) -> Reservation:
    tokens = (most.input + model.extra_input, most.output + model.extra_output)
    long_cache = bool(_LONG_CACHE.search(data))
    worst = max(tariff.worst(*tokens, long_cache=long_cache) for tariff in (model.tariff, *model.served_at))
    return Reservation(worst * model.markup, most)


def charge_for(
    model: Endpoint, route: Route, answer: ProviderReply, reserved: Reservation, warn: Callable[[str], None]
) -> Charge:
    billed = route.billed(table(answer.reply))
    if answer.is_good and billed:
        return Charge(_stated_cost(model, billed, reserved, warn), usage=billed.usage)
    if answer.is_good and reserved.usd:
        warn(f"{model.name} states no token usage, so each call is charged its worst case.")
        return Charge(reserved.usd, note="It was charged its worst case, since the provider stated no usage.")
    if not answer.may_be_billed:
        usd = (billed.usd or model.tariff.cost(billed.usage, billed.long_writes)) if billed else 0.0
    elif answer.written_bytes is None:
        usd = reserved.usd
    else:
        usd = model.markup * model.tariff.worst(reserved.most.input, answer.written_bytes)
    usd = min(usd, reserved.usd)
    return Charge(0.0, usd, note=f"It may have been billed, so ${usd:.4g} is held apart." if usd else "")


def _stated_cost(
    model: Endpoint, billed: Billed, reserved: Reservation, warn: Callable[[str], None]
) -> float:
    """The cost that a reply states or implies. Later calls reserve what was not expected."""
    usage, tariff = billed.usage, _tariff_served(model, billed)
    listed = tariff.cost(usage, billed.long_writes)
    if listed > 1.01 * model.tariff.cost(usage, billed.long_writes) and tariff not in model.served_at:
        model.served_at.append(tariff)
        served = f"{billed.model[:60]} {billed.tier[:20]}".strip()
        warn(f"{model.name} is served as {served}, which costs more. That price is charged.")
    if listed and billed.usd > listed * model.markup:
        model.markup = billed.usd / listed
        if model.markup > 1.1:
            warn(f"{model.name} states a higher cost than its price gives. The stated cost is charged.")
    usd = billed.usd or listed
    if reserved.usd and usd > reserved.usd + 1e-12:
        model.extra_input = max(model.extra_input, usage.input - reserved.most.input)
        model.extra_output = max(model.extra_output, usage.output - reserved.most.output)
        warn(
            f"{model.name} billed more than a request allowed. Later calls reserve that much more, "
            "and only calls that were already under way can pass the budget."
        )
    return usd


def _tariff_served(model: Endpoint, billed: Billed) -> Tariff:
    """A provider may answer a retired name with another model, or give an account a dearer tier."""
    name, tier = billed.model or model.name, "" if billed.tier in STANDARD_TIERS else billed.tier
    if model.price_is_given or (name == model.name and not tier):
        return model.tariff
    return known_tariff(name, model.base_url, tier) or model.tariff
