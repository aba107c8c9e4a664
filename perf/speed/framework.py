"""What siftloop adds to an agent on OpenAI's Agents SDK. Needs a package index.

The bare program is the same function, packages and scripted model, run by Python outside any sandbox. A
trial's CPU is that of a whole evaluation, with the harness and its start, divided by its trials.
"""

import subprocess
import sys
from statistics import median

import siftloop
from perf.agent_data import cpu_s
from perf.speed.inputs import SIZES, modules
from perf.speed.measure import Cost, Target, measure, middle, print_table
from siftloop.core.cache import cache_folder
from tests.support import sdk_agent
from tests.support.project import make_project
from tests.support.provider import Provider

ROUNDS, TRIALS = 3, 5
BARE = """\
import asyncio, json, sys
from support.agent import answer
print(asyncio.run(answer(json.load(sys.stdin))))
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
        config = make_project(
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
        _bare_s(folder, provider, 1)  # It writes its bytecode.
        rounds = [(_bare_s(folder, provider, TRIALS), _trial_s(config)) for _ in range(ROUNDS)]
    again, (bare, trial) = Cost(*middle(later)), middle(rounds)
    ratio = median(each / alone for alone, each in rounds)
    rows = {
        "The program run bare": f"{bare:.2f} s of CPU",
        "A whole trial": f"{trial:.2f} s of CPU",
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


def _bare_s(folder, provider, times):
    python = next(cache_folder().glob("agents/python/*/venv/lib/*/*/agents")).parents[3] / "bin/python"
    env = {"PYTHONPATH": str(folder / "src"), "OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}
    env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OPENAI_DEFAULT_MODEL": "scripted"}
    before = cpu_s()
    for _ in range(times):
        messages = b'[{"role": "user", "content": "Where is order 1?"}]'
        subprocess.run([python, "-c", BARE], input=messages, env=env, check=True, capture_output=True)
    return (cpu_s() - before) / times


def _trial_s(config):
    before = cpu_s()
    assert siftloop.evaluate(config).score == 1
    return (cpu_s() - before) / TRIALS
