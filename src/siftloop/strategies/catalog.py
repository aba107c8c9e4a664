"""Strategies by name. Each is imported only when it is needed."""

from pathlib import Path

from siftloop.core.config import SearchConfig
from siftloop.core.config_file import settings_of
from siftloop.core.errors import InputError
from siftloop.core.plugins import find_class
from siftloop.core.strategy import Strategy

BUILT_IN = {
    "race": "siftloop.strategies.race.strategy:Race",
    "sift": "siftloop.strategies.sift.strategy:Sift",
    "dgm": "siftloop.strategies.dgm:Dgm",
    "hgm": "siftloop.strategies.hgm:Hgm",
    "chain": "siftloop.strategies.chain:Chain",
    "best-of-n": "siftloop.strategies.best_of_n:BestOfN",
}
CUSTOM = "custom"
"""The table that a user's own `module:Class` reads."""


def make_strategy(config: SearchConfig, folder: Path | None = None) -> Strategy:
    """The strategy that `config` names. The tables of the other built-in ones are checked too."""
    tables = config.model_extra or {}
    chosen = find_class("search.strategy", config.strategy, BUILT_IN, folder)
    own_table = config.strategy if config.strategy in BUILT_IN else CUSTOM
    for name, table in tables.items():
        if name in BUILT_IN and name != own_table:
            settings_of(find_class("search.strategy", name, BUILT_IN), table, f"search.{name}")
    if config.objective == "cost" and config.strategy in BUILT_IN and config.strategy != "race":
        raise InputError(
            f'{config.strategy} looks only for a higher score. For search.objective = "cost", use race.'
        )
    if not all(callable(getattr(chosen, method, None)) for method in ("next", "standings")):
        raise InputError(
            f"search.strategy: '{config.strategy}' is no strategy. Name a class with `next` and `standings`."
        )
    strategy: Strategy = chosen(*settings_of(chosen, tables.get(own_table, {}), f"search.{own_table}"))
    return strategy
