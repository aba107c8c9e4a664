"""From `[models.*]` to endpoints that can be called: address, key, price and limits."""

import math
import re
import ssl
from collections.abc import Mapping
from typing import Any

from yarl import URL

from siftloop.core.config import Config, ModelConfig, ModelSettings, Role
from siftloop.core.errors import InputError
from siftloop.gateway.endpoint import LIMIT_FIELDS, MAX_OUTPUT_TOKENS, STANDARD_TIERS, TIER_FIELDS, Endpoint
from siftloop.gateway.prices import Tariff, given_tariff, known_tariff
from siftloop.gateway.protocols import APIS
from siftloop.gateway.protocols.base import Api
from siftloop.gateway.secrets import Secrets
from siftloop.transport.http import is_loopback, proxy_for

_PROVIDERS = [provider for api in APIS.values() for provider in api.providers]


def models_of(config: Config, role: Role, secrets: Secrets) -> dict[str, Endpoint]:
    """The models that a role may call by name, its own first."""
    main = config.models.of(role)
    if main is None:
        return {}
    setting = "models." + next(name for name, model in config.models if model is main)
    models = {main.name: _resolve(main.name, main, setting, role, config, secrets)}
    for name, own in main.also.items():
        stated = {key: value for key, value in own if value not in (None, {})}
        # One provider's key and settings mean nothing to another, and a price belongs to one name.
        if _same_provider(name, own, main, models[main.name]):
            own = main.model_copy(update={"price": None, **stated})
        models.setdefault(name, _resolve(name, own, f'{setting}.also."{name}"', role, config, secrets))
    return models


def key_variables(config: Config) -> set[str]:
    """The variables that hold a provider's key, whether or not this command calls that provider."""
    named = (each.api_key_env for _, main in config.models if main for each in (main, *main.also.values()))
    usual = [provider.key_variable for provider in _PROVIDERS] + [api.key_variable for api in APIS.values()]
    return {*usual, *filter(None, named)}


def checked_url(text: str, setting: str) -> URL:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host or url.user or url.password or url.query_string:
        raise InputError(
            f"{setting} must be an address such as https://example.com/v1, with no password and no query."
        )
    return url


def _same_provider(name: str, own: ModelSettings, main: ModelConfig, resolved: Endpoint) -> bool:
    if own.api not in (None, resolved.api):
        return False
    if own.base_url:
        return checked_url(own.base_url, f"The base_url of '{name}'").host == URL(resolved.base_url).host
    return bool(main.base_url) or not APIS[resolved.api].providers or _home(name) in (None, _home(main.name))


def _home(name: str) -> str | None:
    return next((url for names, url, _ in _PROVIDERS if re.match(names, name)), None)


def _resolve(
    name: str, given: ModelSettings, setting: str, role: Role, config: Config, secrets: Secrets
) -> Endpoint:
    if given.api and given.api not in APIS:
        raise InputError(f"{setting}.api is '{given.api}'. Choose one of {', '.join(sorted(APIS))}.")
    url = _address(name, given, setting, secrets.environ)
    host = url.host or ""
    served = (api.name for api in APIS.values() if api.serves(host, url.path, name))
    api = APIS[given.api or next(served, "openai")]
    tariff = _tariff(name, given, setting, url)
    headers = {"content-type": "application/json"}
    if key := _key(given, setting, api, host, secrets):
        headers |= api.sign(key)
    for header, value in given.headers.items():
        headers[header.lower()] = secrets.header(header, value, f"{setting}.headers")
    params, pinned_limit = _pinned(given.params, setting)
    call_usd = config.search.max_job_usd or (config.search.budget_usd or math.inf) / 5
    usual, largest = (
        _affordable(tariff, call_usd / 2, 16384),
        _affordable(tariff, call_usd, MAX_OUTPUT_TOKENS),
    )
    if role == "improver":  # It thinks at length, and then writes whole files.
        usual = max(_affordable(tariff, call_usd / 2, 32768), _affordable(tariff, 1.25 * call_usd, 16384))
    return Endpoint(
        name=name,
        setting=setting,
        api=api.name,
        host=host,
        base_url=str(url).rstrip("/").removesuffix("/chat/completions").removesuffix("/messages"),
        api_version=given.api_version or secrets.environ.get("OPENAI_API_VERSION") or "2024-10-21",
        headers=headers,
        tls=_tls(given, setting),
        proxy=proxy_for(url, secrets.environ),
        tariff=tariff,
        price_is_given=given.price is not None,
        context_window=given.context_window,
        params=params,
        pinned_limit=pinned_limit,
        default_limit=given.max_output_tokens or usual,
        largest_limit=given.max_output_tokens or max(usual, largest),
        limit_may_shrink=role == "improver",
        call_usd=call_usd,
        requests_per_minute=given.requests_per_minute,
    )


def _address(name: str, given: ModelSettings, setting: str, environ: Mapping[str, str]) -> URL:
    usual = APIS[given.api].usual_address(_home(name), environ) if given.api else _home(name)
    if not (address := given.base_url or usual):
        raise InputError(
            f"It is not known where '{name}' is served. Set {setting}.base_url, "
            "such as http://127.0.0.1:11434/v1 for Ollama or https://openrouter.ai/api/v1."
        )
    return checked_url(address, f"{setting}.base_url")


def _key(given: ModelSettings, setting: str, api: Api, host: str, secrets: Secrets) -> str | None:
    variable = given.api_key_env
    if variable is None:
        # A provider's key goes to that provider or to this machine, never to a host that nobody tied it to.
        variable = next(
            (known for _, url, known in _PROVIDERS if f".{host}".endswith(f".{URL(url).host}")), None
        )
        if is_loopback(host):
            variable = api.key_variable if secrets.environ.get(api.key_variable) else None
        elif api.needs_key(given.headers):
            variable = api.key_variable
    return secrets.read(variable, f"{setting}.api_key_env") if variable else None


def _tariff(name: str, given: ModelSettings, setting: str, url: URL) -> Tariff:
    if given.price:
        if given.price.input and "output" not in given.price.model_fields_set and "embed" not in name.lower():
            raise InputError(f"{setting}.price has no output price. Add it, as 0 for an embedding model.")
        return given_tariff(given.price)
    premium = next((key for key in TIER_FIELDS if given.params.get(key) not in STANDARD_TIERS), None)
    if not premium and (tariff := known_tariff(name, str(url))):
        return tariff
    tier = f" with this {premium}" if premium else ""
    raise InputError(
        f"No price is known for '{name}'{tier}. Under [{setting}], write "
        "price = { input = 0.25, output = 2.0 } with its USD per million tokens, "
        "or price = { input = 0, output = 0 } if it is free."
    )


def _pinned(params: dict[str, Any], setting: str) -> tuple[dict[str, Any], int | None]:
    for key in ("model", "messages", "input", "contents", "stream", "stream_options"):
        if key in params:
            raise InputError(f"{setting}.params.{key} cannot be pinned, since each call sets it. Remove it.")
    for key in ("tools", "web_search_options", "plugins", "mcp_servers", "models", "fallbacks", "best_of"):
        if key in params:
            raise InputError(f"{setting}.params.{key} would leave a call's cost without a bound. Remove it.")
    for key in (*LIMIT_FIELDS, "n"):
        if key in params and (type(params[key]) is not int or params[key] < 1):
            raise InputError(f"{setting}.params.{key} must be a whole number above zero.")
    limit = min((params[key] for key in LIMIT_FIELDS if key in params), default=None)
    return {key: value for key, value in params.items() if key not in LIMIT_FIELDS}, limit


def _affordable(tariff: Tariff, usd: float, wanted: int) -> int:
    """The `wanted` output limit, or a lower one where reserving it would tie up much of a small budget."""
    limits = (limit for limit in (wanted, 65536, 32768, 16384, 8192, 4096, 2048) if limit <= wanted)
    return next((limit for limit in limits if tariff.worst(0, limit) <= usd), 1024)


def _tls(given: ModelSettings, setting: str) -> ssl.SSLContext | bool:
    if not given.ca_file:
        return True
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(given.ca_file)
    except OSError as error:
        raise InputError(
            f"{setting}.ca_file: cannot use {given.ca_file} ({error.strerror}). "
            "Name a file of PEM certificates."
        ) from error
    return context
