"""`siftloop simulate`: strategies side by side, without spending."""

from __future__ import annotations

import argparse
import json
import math
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from siftloop.cli.output import note, say
from siftloop.core.errors import InputError

if TYPE_CHECKING:
    from siftloop.core.config import SearchConfig
    from siftloop.simulation.contest import Figures
    from siftloop.simulation.matrix import Matrix
    from siftloop.simulation.spec import WorldSpec

MOST_JOBS = 200_000
MOST_SEEDS = 100_000
PROGRESS_EVERY_S = 10
SEARCH_KEYS = ("workers", "seed", "judge", "max_proposals", "max_minutes")
"""The keys of [search] that `--set` may change, besides strategies' tables. A matrix reads the first two."""
COLUMNS = {
    "score": ("Held-out score (%)", 100),
    "regret": ("Regret (points)", 100),
    "spent_usd": ("Spent ($)", 1),
    "hours": ("Hours", 1),
    "cpu_hours": ("CPU-hours", 1),
}

ResultRow = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--world",
        metavar="NAME_OR_FILE",
        help="paper (default), hard, weak-judge, blind-judge, causes, noisy-causes, dear-causes "
        "or a TOML file",
    )
    source.add_argument("--matrix", type=Path, metavar="FILE.csv", help="replay recorded outcomes instead")
    add("--strategy", metavar="A[,B...]", help="default: race,sift in a world and race,uniform in a matrix")
    add("--budget", metavar="USD[,USD...]", help="for a world (default: 150)")
    add("--trials", metavar="N[,N...]", help="for a matrix (default: 400)")
    add("--top", type=int, metavar="N", help="draw each pool from the matrix's N best agents (default: all)")
    add("--seeds", type=int, default=20, metavar="N", help="searches for each row (default: 20)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a search.* or world.* key")
    add("--plot", type=Path, metavar="FILE", help="also draw the rows, as .png, .svg or .pdf")
    add("--processes", type=int, metavar="N", help="default: one for each core")
    add("--json", action="store_true", help="print the rows as JSON")


def execute(args: argparse.Namespace) -> int:
    from siftloop.core.config_file import with_overrides

    _check_options(args)
    keys = with_overrides({}, args.set)
    if unused := sorted(keys.keys() - ({"search"} if args.matrix else {"search", "world"})):
        raise InputError(
            f"--set {unused[0]!r} has no effect here. Set search.* keys, or a world's world.* keys."
        )
    arena, budgets = _matrix(args) if args.matrix else _world(args, keys.get("world", {}))
    rows = _compare(arena, _searches(args, keys.get("search", {})), budgets, args)
    title = f"Replayed from {args.matrix.name}" if args.matrix else f"Simulated world {args.world or 'paper'}"
    if args.json:
        say(json.dumps(rows, indent=2))
    else:
        _print_table(rows, f"{title}: mean ± standard error over {args.seeds} seeds. No model was called.")
    if args.plot:
        from siftloop.simulation.plot import draw

        try:
            draw({title: rows}, args.plot)
        except OSError as error:
            raise InputError(
                f"Cannot write {args.plot}: {error.strerror}. Give --plot another path."
            ) from None
    return 0


def _check_options(args: argparse.Namespace) -> None:
    from siftloop.simulation.plot import FORMATS

    if args.matrix and args.budget is not None:
        raise InputError("--budget is for a world. Give a matrix --trials.")
    if not args.matrix and (args.trials is not None or args.top is not None):
        raise InputError("--trials and --top are for --matrix. Give a world --budget.")
    if not 1 <= args.seeds <= MOST_SEEDS:
        raise InputError(f"--seeds must be from 1 to {MOST_SEEDS:,}.")
    if args.top is not None and args.top < 2:
        raise InputError("--top must be at least 2, so that there is a choice to make.")
    if args.processes is not None and args.processes < 1:
        raise InputError("--processes must be at least 1.")
    if args.plot and not (args.plot.suffix.lower() in FORMATS and args.plot.parent.is_dir()):
        raise InputError(f"--plot needs a file in a folder that exists, ending in {', '.join(FORMATS)}.")


def _world(args: argparse.Namespace, changes: Any) -> tuple[WorldSpec, list[float]]:
    from siftloop.simulation.spec import load_world

    if not isinstance(changes, dict):
        raise InputError("--set takes one of the world's keys, as in --set world.trial_usd=0.02.")
    spec = load_world(args.world or "paper", changes)
    most = MOST_JOBS * min(spec.patch_usd, spec.trial_usd)
    return spec, _amounts("--budget", "150" if args.budget is None else args.budget, most)


def _matrix(args: argparse.Namespace) -> tuple[Matrix, list[float]]:
    from siftloop.simulation.matrix import load_matrix

    trials = _amounts("--trials", "400" if args.trials is None else args.trials, MOST_JOBS)
    if not all(count.is_integer() for count in trials):
        raise InputError("--trials takes whole numbers, as in --trials 400,800.")
    return load_matrix(args.matrix).top(args.top), [int(count) for count in trials]


def _amounts(option: str, text: str, most: float) -> list[float]:
    try:
        amounts = [float(part.strip().removeprefix("$")) for part in text.split(",")]
    except ValueError:
        amounts = [math.nan]
    if not all(0 < amount <= most for amount in amounts):
        raise InputError(
            f"{option} takes numbers above 0 and up to {most:g} (which buys {MOST_JOBS:,} jobs), with commas "
            f"only between them, as in {option} 150,1000."
        )
    return list(dict.fromkeys(amounts))


def _searches(args: argparse.Namespace, keys: Any) -> list[SearchConfig]:
    from siftloop.core.config import SearchConfig
    from siftloop.core.config_file import parse_section
    from siftloop.simulation.contest import contestant

    search = parse_section(SearchConfig, keys, "search")
    allowed = SEARCH_KEYS[:2] if args.matrix else SEARCH_KEYS
    if unused := sorted((search.model_fields_set & SearchConfig.model_fields.keys()) - set(allowed)):
        raise InputError(
            f"search.{unused[0]} has no effect here. Set {', '.join(allowed)} or a strategy's own settings."
        )
    text = args.strategy or ("race,uniform" if args.matrix else "race,sift")
    names = dict.fromkeys(name.strip() for name in text.split(","))
    if "uniform" in names and not args.matrix:
        raise InputError("uniform proposes nothing, so it needs --matrix. In a world, try best-of-n.")
    searches = [search.model_copy(update={"strategy": name}) for name in names]
    for each in searches:
        contestant(each)
    return searches


def _compare(
    arena: WorldSpec | Matrix, searches: list[SearchConfig], budgets: list[float], args: argparse.Namespace
) -> list[ResultRow]:
    from siftloop.simulation.contest import Entry, play, summarise
    from siftloop.simulation.search import in_processes

    pairs, seeds = list(product(searches, budgets)), args.seeds
    entries = [Entry(arena, each, budget, each.seed + n) for each, budget in pairs for n in range(seeds)]
    played = list(_with_progress(in_processes(play, entries, args.processes), len(entries)))
    return [
        {"strategy": search.strategy, "trials" if args.matrix else "budget_usd": budget}
        | summarise(played[place * seeds : (place + 1) * seeds])
        for place, (search, budget) in enumerate(pairs)
    ]


def _with_progress(playing: Iterator[Figures], total: int) -> Iterator[Figures]:
    """A bar on a terminal, and a line now and then anywhere else."""
    from rich.console import Console
    from rich.progress import track

    if (console := Console(stderr=True)).is_terminal:
        yield from track(playing, "Searching", total, console=console, transient=True)
        return
    said = time.monotonic()
    for done, figures in enumerate(playing, 1):
        if time.monotonic() - said >= PROGRESS_EVERY_S:
            note(f"Simulated {done:,} of {total:,} searches.")
            said = time.monotonic()
        yield figures


def _print_table(rows: list[ResultRow], caption: str) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    size, heading = ("trials", "Trials") if "trials" in rows[0] else ("budget_usd", "Budget ($)")
    shown = {name: column for name, column in COLUMNS.items() if name in rows[0]}
    headings = [heading, *(title for title, _ in shown.values())]
    table = Table("Strategy", *(Column(title, justify="right") for title in headings), box=None)
    for row in rows:
        cells = (
            f"{scale * row[name]:.1f}" + ("" if (se := row[f"{name}_se"]) is None else f" ± {scale * se:.1f}")
            for name, (_, scale) in shown.items()
        )
        table.add_row(row["strategy"], f"{row[size]:g}", *cells)
    Console(markup=False, emoji=False, highlight=False).print(table, caption)
