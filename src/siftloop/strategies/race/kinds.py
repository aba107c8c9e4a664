"""Tasks that fail alike probably fail for one cause, so one of them can speak for the rest."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

Item = TypeVar("Item")

SECOND_EXAMPLE = 4
"""A kind's next example comes before another kind's first only if it is so many times more common."""


def by_kind(items: Iterable[Item], kind_of: Callable[[Item], str]) -> dict[str, list[Item]]:
    kinds: dict[str, list[Item]] = {}
    for item in items:
        kinds.setdefault(kind_of(item), []).append(item)
    return kinds


def in_turn(
    items: Iterable[Item], kind_of: Callable[[Item], str], sizes: Mapping[str, int] | None = None
) -> list[Item]:
    """Ordered so that the first few stand for as many as they can. Those of no kind are of many kinds.

    `sizes` says how common a kind is, where the items do not show it.
    """
    ranked = [
        (((SECOND_EXAMPLE if kind else 1.25) * place + 1) / (sizes or {}).get(kind, len(group)), item)
        for kind, group in by_kind(items, kind_of).items()
        for place, item in enumerate(group)
    ]
    return [item for _, item in sorted(ranked, key=lambda row: row[0])]
