"""Arguments that several commands take."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument(
        "config",
        nargs="?",
        type=Path,
        default=Path("siftloop.toml"),
        metavar="CONFIG",
        help="the configuration, or its folder (default: %(default)s)",
    )
    add_set(parser)


def add_set(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a key of the configuration, written as TABLE.NAME; repeatable",
    )


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")


def add_runs(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run's folder; several are laid side by side"
    )


def add_out(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="RUN", help="a new folder for the run (default: runs/run-N)"
    )


def add_budget(parser: ArgumentParser, meaning: str = "a hard cap on all spending") -> None:
    parser.add_argument("--budget", type=dollars, metavar="USD", help=meaning)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document")


def dollars(text: str) -> float:
    return float(text.removeprefix("$"))


def overrides(args: Namespace, own: Mapping[str, object] = {}) -> list[str]:
    """`--set`, and the flags that are short for one. `own` are a command's further such flags, by key."""
    flags = {
        "search.budget_usd": getattr(args, "budget", None),
        "search.strategy": getattr(args, "strategy", None),
        **own,
    }
    return [*args.set, *(f"{key}={json.dumps(value)}" for key, value in flags.items() if value is not None)]
