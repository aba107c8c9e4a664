"""Every command and API call, on each size of input."""

import shlex
import shutil
import sys
from functools import cache

from perf.speed.inputs import SIZES, project
from perf.speed.measure import SIFTLOOP, Target, measure, print_table
from siftloop.store.folder import RunFolder

FIRST_JOB, SERVED = r"; running \d", r"http://127\.0\.0\.1:\d+/\S+/"
# Each writes only under out/, which starts with a copy of the run and of the table.
COMMANDS = {
    "`init`": "init out/new --model {model} --base-url {url}",
    "`check --spend 0`": "check --spend 0",
    "`run`, to its first job": ("run --out out/next", FIRST_JOB),
    "`resume`, to its first job": ("resume out/run --budget {more_usd}", FIRST_JOB),
    "`replay`": "replay run --out out/again",
    "`status`": "status run",
    "`show`": "show run best",
    "`show --task`": "show run c0 --task {task}",
    "`export`": "export run out/agent",
    "`export --trials`": "export run --trials out/trials.csv",
    "`view`, to its figures": ("view run --port 0", SERVED),
    "`eval`": "eval",
    "`compare`, a clear gain": "compare --before agent --after better",
    "`tasks prepare`": "tasks prepare tasks.csv",
    "`tasks from-git`": "tasks from-git history --test 'sh {{tests}}' --out out/mined.jsonl",
    "`simulate`": "simulate --world paper --strategy race --budget {simulated_usd} --seeds 1 --processes 1",
}
_TELL = "watch=lambda engine: print('; running', len(engine.running), flush=True)"
CALLS = {
    "`check`": "check(spend_usd=0)",
    "`run`, to its first job": (f"run(out='out/next', {_TELL})", FIRST_JOB),
    "`resume`, to its first job": (f"resume('out/run', {{more_usd}}, {_TELL})", FIRST_JOB),
    "`replay`": "replay('run', 'out/again')",
    "`open_run`": "open_run('run')",
    "`Run.export`": "open_run('run').export('out/agent')",
    "`export_trials`": "export_trials('run', 'out/trials.csv')",
    "`evaluate`": "evaluate()",
    "`compare`, a clear gain": "compare(before='agent', after='better')",
}
FEATURES = {
    "`add`": ("add out/run better", "add('out/run', 'better')"),
    "`note`": ("note out/run Simplify.", "note('out/run', 'Simplify.')"),
    "`run --add`, to its first job": (
        ("run --out out/next --add better", FIRST_JOB),
        (f"run(out='out/next', add=['better'], {_TELL})", FIRST_JOB),
    ),
    "`eval --out`": ("eval --out out/kept", "evaluate(out='out/kept')"),
    "`compare --markdown`": ("compare --before agent --after better --markdown", None),
    "`report`": ("report run --out out/report.html", None),
    "`eval` of an `agent.entry`": ("eval entry", "evaluate('entry')"),
    "`eval` with a Python grader's metrics": ("eval metrics", "evaluate('metrics')"),
    "`eval` of conversations": ("eval conversation", "evaluate('conversation')"),
    "`run` with a child whose calls are reused": ("run reused --out out/next", "run('reused', 'out/next')"),
    "The same with `search.reuse = false`": ("run paid --out out/next", "run('paid', 'out/next')"),
}
"""Each as a command and, where there is one, as a call."""
BASELINES = {
    "Baseline: Python starts": "pass",
    "Baseline: `json.loads` of each event": (
        "import json, sqlite3; journal = sqlite3.connect('run/journal.sqlite'); "
        "[json.loads(row[0]) for row in journal.execute('SELECT body FROM events')]"
    ),
}


def commands(bench):
    """The commands that take tasks or a run."""
    return _scaling(bench, "Commands", COMMANDS, _command)


def api(bench):
    """The same for the API, each call in a new process."""
    calls = {label: call for label, (_, call) in FEATURES.items() if call}
    return _scaling(bench, "API calls", CALLS | calls, _call)


def features(bench):
    """The commands that steer, keep and present a run, and the further kinds of agent, grader and task."""
    return _scaling(bench, "Features", {label: line for label, (line, _) in FEATURES.items()}, _command)


def examples(bench):
    """The commands that run a bundled example."""
    lines = ("demo", "sia validate mini_classify", "sia run")
    rows = ((f"`{line}`", measure([SIFTLOOP, *line.split()], bench.folder)) for line in lines)
    print_table("Bundled examples", ["Command", "CPU s / wall s / MB"], rows)
    return []


def whole_search(bench):
    """Slow, so not in the default set: real searches of 5,000 and 50,000 trials."""
    costs = {}
    for name in ("usual", "large"):
        settings = ["--strategy", "best-of-n", "--set", f"search.max_proposals={SIZES[name].candidates - 1}"]
        costs[name] = measure([SIFTLOOP, "run", "--out", "searched", *settings], project(bench, name))
    print_table("A whole search", ["Size", "CPU s / wall s / MB"], costs.items())
    return _growth_targets("A whole search", {"`run`": costs})


def _scaling(bench, title, cases, to_command):
    costs = {}

    def rows():
        for group, make in ((BASELINES, _python), (cases, to_command)):
            for label, case in group.items():
                if group is BASELINES or bench.only in label:
                    row = {name: _measure(bench, name, case, make) for name in bench.sizes}
                    if group is cases:
                        costs[label] = row
                    yield label, *row.values(), f"{row['large'].cpu_s / row['usual'].cpu_s:.1f}"

    header = ["CPU s / wall s / MB", *(SIZES[name].title for name in bench.sizes), "Growth of CPU"]
    print_table(title, header, rows())
    waits = {label: row["large"] for label, row in costs.items() if "status" in label or "resume" in label}
    return [
        *(
            Target(f"{title}: {label}, on 50,000 trials", "under 1 s", cost.words, cost.wall_s < 1)
            for label, cost in waits.items()
        ),
        *_growth_targets(title, costs),
    ]


def _growth_targets(title, costs):
    if not costs:
        return []
    growth, slowest = max((row["large"].cpu_s / row["usual"].cpu_s, label) for label, row in costs.items())
    swelling = max(row["large"].peak_mb / row["usual"].peak_mb for row in costs.values())
    peak, largest = max((row["large"].peak_mb, label) for label, row in costs.items())
    return [
        Target(
            f"{title}: time at ten times the size",
            "at most 12 times",
            f"{growth:.1f} times ({slowest})",
            growth <= 12,
        ),
        Target(
            f"{title}: memory at ten times the size",
            "at most 12 times, and under 500 MB",
            f"{swelling:.1f} times, and {peak:.0f} MB ({largest})",
            swelling <= 12 and peak < 500,
        ),
    ]


def _measure(bench, name, case, to_command):
    template, until = (case, "") if isinstance(case, str) else case
    folder = project(bench, name)
    shutil.rmtree(folder / "out", ignore_errors=True)
    (folder / "out/new").mkdir(parents=True)
    shutil.copy(folder / "tasks.csv", folder / "out/new")
    if "out/run" in template:
        shutil.copytree(folder / "run", folder / "out/run")
    return measure(to_command(template.format(**_words(bench, name))), folder, until=until)


@cache
def _words(bench, name):
    return {
        "task": RunFolder(bench.folder / name / "run").state().search.start.trials[0].task,
        "more_usd": 2 * SIZES[name].budget_usd,
        "simulated_usd": max(SIZES[name].candidates * 3 // 4, 5),
        "model": bench.provider.model()["name"],
        "url": bench.provider.url,
    }


def _command(line):
    return [SIFTLOOP, *shlex.split(line)]


def _call(call):
    return _python(f"import siftloop; siftloop.{call}")


def _python(code):
    return [sys.executable, "-c", code]
