"""Timing a command, and printing Markdown."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import NamedTuple

SIFTLOOP = Path(sys.executable).with_name("siftloop")
OFFLINE = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
"""Runs the rest in a network that has only loopback."""
_STOPWATCH = [sys.executable, "-IS", Path(__file__).with_name("stopwatch.py")]


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float

    def __str__(self):
        return f"{self.cpu_s:.2f} / {self.wall_s:.2f} / {self.peak_mb:.0f}"

    @property
    def words(self):
        return f"{self.wall_s:.2f} s ({self.cpu_s:.2f} s of CPU)"


class Target(NamedTuple):
    measure: str
    wanted: str
    measured: str
    met: bool


def measure(command, cwd, *, until="", offline=False):
    argv = [*(OFFLINE if offline else []), *_STOPWATCH, until, *command]
    return Cost(*json.loads(subprocess.check_output(argv, cwd=cwd)))


def middle(rounds):
    return [median(column) for column in zip(*rounds, strict=True)]


def print_table(title, header, rows):
    """Each row appears as soon as it is measured."""
    print(f"### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
