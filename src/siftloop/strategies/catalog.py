"""Strategies by name. Each is imported only when it is needed."""

from pathlib import Path
from typing import Any

from siftloop.core.config import SearchConfig
from siftloop.core.config_file import parse_section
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
            _arguments(find_class("search.strategy", name, BUILT_IN), name, table)
    if config.objective == "cost" and config.strategy in BUILT_IN and config.strategy != "race":
        raise InputError(
            f'{config.strategy} looks only for a higher score. For search.objective = "cost", use race.'
        )
    if not all(callable(getattr(chosen, method, None)) for method in ("next", "standings")):
        raise InputError(
            f"search.strategy: '{config.strategy}' is no strategy. Name a class with `next` and `standings`."
        )
    strategy: Strategy = chosen(*_arguments(chosen, own_table, tables.get(own_table, {})))
    return strategy


def _arguments(strategy_class: Any, name: str, table: dict[str, Any]) -> tuple[Any, ...]:
    if model := getattr(strategy_class, "Settings", None):
        return (parse_section(model, table, f"search.{name}"),)
    if table:
        raise InputError(f"search.{name}: this strategy has no settings. Remove the table.")
    return ()
