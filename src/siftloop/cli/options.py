"""Arguments that several commands take."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_config(parser: ArgumentParser) -> None:
    parser.add_argument(
        "config",
        nargs="?",
        type=Path,
        default=Path("siftloop.toml"),
        metavar="CONFIG",
        help="default: %(default)s",
    )
    add_set(parser)


def add_set(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override a dotted key; repeatable"
    )


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run's folder")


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


def overrides(args: Namespace) -> list[str]:
    """`--set`, and the flags that are short for one."""
    flags = {
        "search.budget_usd": getattr(args, "budget", None),
        "search.strategy": getattr(args, "strategy", None),
    }
    return [*args.set, *(f"{key}={json.dumps(value)}" for key, value in flags.items() if value is not None)]
