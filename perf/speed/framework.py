"""What siftloop adds to an agent on OpenAI's Agents SDK. Needs a package index.

The bare program is the same function, packages and scripted model, run by Python outside any sandbox. It runs
at the same time as `siftloop eval`, so that both meet the same load. A trial's CPU is what each further task
adds to the whole command, with the harness, the sandbox and the grader.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import siftloop
from perf.speed.inputs import SIZES, modules
from perf.speed.measure import SIFTLOOP, Cost, Target, measure, middle, print_table
from siftloop.core.cache import cache_folder
from tests.support import sdk_agent
from tests.support.project import make_project
from tests.support.provider import Provider

ROUNDS, TRIALS = 3, 7
BARE = """\
import asyncio
from support.agent import answer
print(asyncio.run(answer([{"role": "user", "content": "Where is order 1?"}])))
"""
FIRST_TRIAL = """\
import siftloop
siftloop.run(watch=lambda engine: engine.state.jobs and print("The first trial has started", flush=True))
"""


def framework(bench):
    """A trial of an agent on a framework, beside the bare program, and the wait for a run's first trial."""
    folder, own = bench.folder / "framework", modules("src/support", SIZES["usual"].modules)
    own["src/support/__init__.py"] = "".join(f"from . import rules_{n}\n" for n in range(len(own)))
    with Provider(sdk_agent.model) as provider:
        make_project(
            folder,
            provider,
            files=sdk_agent.package(TRIALS) | {"src/support/prompt.md": sdk_agent.RULE} | own,
            agent={"path": ".", "command": None, "entry": "support.agent:answer"},
            tasks={"path": "evals/support.jsonl", "columns": {"input": "messages", "group": False}},
            improver={"command": None},
            search={"workers": 1, "strategy": "race"},
        )
        first, *later = (
            measure([sys.executable, "-c", FIRST_TRIAL], folder, until="first trial")
            for _ in range(1 + ROUNDS)
        )
        assert siftloop.evaluate(folder, limit=1).score == 1
        measure(_bare(folder, provider, 1), folder)  # It writes its bytecode.
        rounds = [_round(folder, provider) for _ in range(ROUNDS)]
    again, (bare, trial, start) = Cost(*middle(later)), middle(rounds)
    ratio = median(each / alone for alone, each, _ in rounds)
    rows = {
        "The program run bare": f"{bare:.2f} s of CPU",
        "A whole trial": f"{trial:.2f} s of CPU",
        "The rest of `siftloop eval`, paid once": f"{start:.2f} s of CPU",
        "A first run, to its first trial": f"{first.wall_s:.1f} s",
        "A second run, to its first trial": again.words,
    }
    print_table("An agent on a framework", ["", "Time"], rows.items())
    return [
        Target(
            "A framework agent's trial", "at most 1.1 times the bare CPU", f"{ratio:.2f} times", ratio <= 1.1
        ),
        Target("A second run on it, to its first trial", "under 2 s", again.words, again.wall_s < 2),
    ]


def _round(folder, provider):
    """CPU seconds for the bare program, for a trial, and for the rest of the command."""
    commands = [
        each
        for times in (1, TRIALS)
        for each in ([SIFTLOOP, "eval", f"--limit={times}"], _bare(folder, provider, times))
    ]
    with ThreadPoolExecutor(2) as pool:
        one, _, many, bare = (cost.cpu_s for cost in pool.map(lambda each: measure(each, folder), commands))
    trial = (many - one) / (TRIALS - 1)
    return bare / TRIALS, trial, one - trial


def _bare(folder, provider, times):
    python = next(cache_folder().glob("agents/python/*/venv/lib/*/*/agents")).parents[3] / "bin/python"
    env = ["PYTHONPATH=src", f"OPENAI_BASE_URL={provider.url}", "OPENAI_API_KEY=none"]
    env += ["OPENAI_AGENTS_DISABLE_TRACING=1", "OPENAI_DEFAULT_MODEL=scripted"]
    return ["env", "-i", *env, "/bin/sh", "-ec", '"$0" -c "$1"\n' * times, python, BARE]
