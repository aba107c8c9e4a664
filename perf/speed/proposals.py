"""What an improver waits for: its start on a long record, and `siftloop-try`."""

import json
import shutil
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path

from perf.speed.inputs import SIZES, modules, project
from perf.speed.measure import SIFTLOOP, Cost, Target, measure, print_table
from perf.speed.stopwatch import cpu_so_far
from tests.support.project import AGENT, make_project, toml, write
from tests.support.provider import Provider

STRATEGY = "fixed:Fixed"
PLUG_IN = {"fixed.py": Path(__file__).with_name("strategy.py").read_text()}
BETWEEN_PROPOSALS = 50
IMPROVERS = {
    "the built-in improver": {},
    "`improver.command`": {"command": ["python3", "-S", "ask.py", "{model}"]},
}
TRIES = 20
TRYING = 'for n in $(seq {0}); do echo "TRIED = $n" > tried.py; siftloop-try --all || exit; done'
WITH_PACKAGES = {"agent/pyproject.toml": '[project]\nname = "sums"\nscripts = { sums = "tried:main" }\n'}


def proposal(bench):
    """From a strategy's naming of a proposal to its improver's first call, on each size of record."""
    rows = {}
    for improver, settings in IMPROVERS.items():
        if bench.only in improver:
            starts = zip(*(_starts(bench, name, settings) for name in bench.sizes), strict=True)
            for which, costs in zip(("First after a resume", "Next"), starts, strict=True):
                rows[f"{which}, {improver}"] = costs
    header = ["CPU s / wall s / MB", *(f"{SIZES[name].trials:,} trials" for name in bench.sizes)]
    print_table("Starting a proposal", header, ((label, *costs) for label, costs in rows.items()))
    return [
        Target(f"Starting a proposal: {label.lower()}", "under 1 s", costs[-1].words, costs[-1].wall_s < 1)
        for label, costs in rows.items()
    ]


def tries(bench):
    """What `siftloop-try` takes beyond its trial, for a copy that has changed."""
    rows = {
        label: [_try_ms(bench, modules("agent", SIZES[name].modules) | files) for name in bench.sizes]
        for label, files in {"An agent with no packages": {}, "One with packages": WITH_PACKAGES}.items()
    }
    header = ["CPU ms / wall ms", *(f"{300 * SIZES[name].modules:,} lines" for name in bench.sizes)]
    cells = ((label, *(f"{cpu:.0f} / {wall:.0f}" for cpu, wall in row)) for label, row in rows.items())
    print_table("`siftloop-try`, beyond its trial", header, cells)
    cpu, wall = max(row[bench.sizes.index("usual")] for row in rows.values())
    measured = f"{wall:.0f} ms ({cpu:.0f} ms of CPU)"
    return [Target("`siftloop-try`, beyond the trials themselves", "under 100 ms", measured, wall < 100)]


def _starts(bench, name, improver):
    """The CPU is the coordinator's with the commands that it has waited for, and the memory is its peak."""
    folder, starts = project(bench, name), []
    named = folder / "proposing.json"

    def model(_):
        if named.exists():
            pid, wall, cpu = json.loads(named.read_text())
            starts.append((cpu_so_far(pid) - cpu, time.monotonic() - wall))
            named.unlink()
        return "0"

    run = shutil.copytree(folder / "run", Path(tempfile.mkdtemp(dir=folder), "run"))
    with closing(sqlite3.connect(run / "journal.sqlite")) as journal, journal:
        # No resume may change the strategy, and a second made-up run would take long to write.
        journal.execute(
            f"""UPDATE events SET body = replace(body, '"race"', '"{STRATEGY}"') WHERE number = 1"""
        )
    write(folder, PLUG_IN | {"ask.py": AGENT})
    with Provider(model) as provider:
        settings = {"models.improver": provider.model(), "improver": improver, "search.budget_usd": 10**6}
        sets = [f"--set={key}={toml(value)}" for key, value in settings.items()]
        whole = measure(["env", f"TRIALS=[0, {BETWEEN_PROPOSALS}]", SIFTLOOP, "resume", run, *sets], folder)
    shutil.rmtree(run)
    return [Cost(*start, whole.peak_mb) for start in starts]


def _try_ms(bench, files):
    """A search whose improver tries again and again, less one that runs as many ordinary trials."""
    folder = Path(tempfile.mkdtemp(dir=bench.folder))

    def search(trials, tried):
        make_project(
            folder,
            rows=1,
            files=PLUG_IN | files | {"improve.sh": TRYING.format(tried)},
            search={"strategy": STRATEGY, "workers": 1},
            tasks={"holdout": 0},
        )
        return measure(["env", f"TRIALS=[{trials}]", SIFTLOOP, "run"], folder)

    search(1, 1)  # It fills the cache.
    plain, trying = search(TRIES + 1, 1), search(1, TRIES + 1)
    return 1000 * (trying.cpu_s - plain.cpu_s) / TRIES, 1000 * (trying.wall_s - plain.wall_s) / TRIES
