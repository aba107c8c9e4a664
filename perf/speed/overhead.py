"""What siftloop itself costs: per trial, to start, and on disk. Beside bare bubblewrap and other tools."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import siftloop
from perf.sandbox import BARE, clocks
from perf.speed.measure import OFFLINE, SIFTLOOP, Cost, Target, measure, middle, print_table
from perf.strategy_speed import time_paired, time_strategy
from tests.support.project import make_project

ROOT = Path(__file__).parents[2]
CANDIDATES, TASKS = 20, 50
"""The toy search, with the usual 50 trials to a candidate."""
MODULES = {"gepa": "gepa", "openevolve": "openevolve", "shinka": "shinka.core"}


def trial(bench):
    """A whole trial, beside bare bubblewrap."""
    rounds = []
    for _ in range(3):
        before = _bare_ms(100)
        own, below = _search_ms(bench, candidates=2, tasks=200)
        bare = (before + _bare_ms(100)) / 2
        rounds.append((bare, own + below, own, (own + below) / bare))
    bare, whole, own, ratio = middle(rounds)
    rows = {"Bare bubblewrap": bare, "A whole trial": whole, "Of that, siftloop's process": own}
    print_table("One trial of `cat`", ["", "CPU ms"], ((name, f"{ms:.2f}") for name, ms in rows.items()))
    wanted = "at most 2.5 times bare bubblewrap"
    return [Target("CPU for a whole trial", wanted, f"{ratio:.2f} times", ratio <= 2.5)]


def harness(bench):
    """Each tool's own CPU per trial, in one toy search."""
    costs = {"siftloop": (_search_ms(bench, CANDIDATES, TASKS)[0], CANDIDATES * TASKS)}
    for name, environment in bench.rivals.items():
        folder = tempfile.mkdtemp(dir=bench.folder)
        host = [sys.executable, "-m", "perf.speed.rival_host", folder, environment / "bin/python"]
        subprocess.run([*OFFLINE, *host, name, str(CANDIDATES), str(TASKS)], cwd=ROOT, check=True)
        costs[name] = json.loads(Path(folder, "cost.json").read_text())
    rows = ((name, f"{ms:.2f}", trials) for name, (ms, trials) in costs.items())
    print_table("The harness's own CPU", ["Tool", "CPU ms a trial", "Trials"], rows)
    if "shinka" not in costs:
        return []
    share = costs["siftloop"][0] / costs["shinka"][0]
    return [Target("Own CPU per trial", "half of shinka-evolve's", f"{share:.2f} of it", share <= 0.5)]


def start(bench):
    """Importing, and `--help`."""
    ours = {
        "`import siftloop`": [sys.executable, "-c", "import siftloop"],
        "`siftloop --help`": [SIFTLOOP, "--help"],
    }
    theirs = {
        f"`import {MODULES[name]}`": [environment / "bin/python", "-c", f"import {MODULES[name]}"]
        for name, environment in bench.rivals.items()
    }
    cases = {"Baseline: Python starts": [sys.executable, "-c", "pass"], **ours, **theirs}
    for command in cases.values():
        measure(command, bench.folder, offline=True)
    costs = {
        label: Cost(*middle(measure(command, bench.folder, offline=True) for _ in range(rounds)))
        for label, command in cases.items()
        for rounds in [3 if "shinka" in label else 7]
    }
    rows = (
        (label, f"{c.cpu_s * 1e3:.0f}", f"{c.wall_s * 1e3:.0f}", f"{c.peak_mb:.0f}")
        for label, c in costs.items()
    )
    print_table("Starting", ["Whole process", "CPU ms", "Wall ms", "MB"], rows)
    return [
        Target(label, f"{words} of {name}'s import", f"{share:.2f} of it", share <= most)
        for label in ours
        for name, words, most in (("gepa", "half", 0.5), ("openevolve", "a fifth", 0.2))
        if name in bench.rivals
        for share in [costs[label].cpu_s / costs[f"`import {name}`"].cpu_s]
    ]


def size(bench):
    """An installation without extras, beside the last release's. Needs a package index."""
    ours = {"siftloop": ROOT} | ({"the release": bench.release} if bench.release else {})
    installed = {name: _install(source, bench.folder / f"installed {name}") for name, source in ours.items()}
    sizes = {
        name: [_megabytes(folder, bytecode=each) for each in (False, True)]
        for name, folder in (installed | bench.rivals).items()
    }
    rows = ((name, *(f"{mb:.1f}" for mb in both)) for name, both in sizes.items())
    print_table("Installed size", ["Tool", "MB, without bytecode", "With it"], rows)
    if not bench.release:
        return []
    now, then = sizes["siftloop"][1], sizes["the release"][1]
    return [Target("Installed size", f"at most the release's {then:.1f} MB", f"{now:.1f} MB", now <= then)]


def decision(bench):
    """A decision of `race`, with 1,000 candidates and 500 tasks."""
    means = {"by its belief": time_strategy("race")[2], "task by task": time_paired()[2]}
    return [
        Target(f"A decision {way}, on average", "under 5 ms", f"{ms:.2f} ms of CPU", ms < 5)
        for way, ms in means.items()
    ]


def _install(source, environment):
    uv = shutil.which("uv") or ROOT / ".tools/bin/uv"
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, environment], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--compile-bytecode", "-p", environment, source], check=True)
    return environment


def _bare_ms(times):
    """Whatever starts it is not counted."""
    before = clocks()[1]
    for _ in range(times):
        subprocess.run([*BARE, "/bin/cat"], input=b"question", capture_output=True, check=True)
    return (clocks()[1] - before) / times


def _search_ms(bench, candidates, tasks):
    """CPU per trial, here and in the processes below, from a real search's first job to its end."""
    folder = Path(tempfile.mkdtemp(dir=bench.folder))
    search = {"strategy": "best-of-n", "best-of-n": {"tasks": tasks}, "max_proposals": candidates - 1}
    config = make_project(
        folder,
        bench.provider,
        rows=tasks,
        search=search | {"workers": None},
        agent={"command": ["cat"]},
        tasks={"holdout": 0},
    )
    began = []
    run = siftloop.run(config, folder / "run", watch=lambda _: began or began.extend(clocks()))
    trials = sum(candidate.trials for candidate in run.candidates)
    assert trials == candidates * tasks, run
    return [(now - then) / trials for now, then in zip(clocks(), began, strict=True)]


def _megabytes(folder, *, bytecode):
    files = (path for path in (folder / "lib").rglob("*") if bytecode or path.suffix != ".pyc")
    return sum(path.lstat().st_blocks for path in files) * 512 / 1e6
