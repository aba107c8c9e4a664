"""What siftloop adds to an agent on OpenAI's Agents SDK: CPU for a trial, and time before the first one.

python -m perf.framework_agent

The bare program is the same function, packages and scripted model, run by Python outside any sandbox. A
trial's CPU is that of a whole evaluation, with the harness and its start, divided by its trials.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import siftloop
from perf.agent_data import cpu_s
from perf.speed.measure import Cost, measure, middle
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


def own_code() -> dict[str, str]:
    """About 12,000 lines that the package imports, which a bare Python compiles only once."""
    function = (
        "def rule_{0}(text):\n    found = [w for w in text.split() if w != '{0}']\n    return len(found)\n"
    )
    modules = {f"src/support/rules_{m}.py": "".join(map(function.format, range(100))) for m in range(40)}
    imports = "".join(f"import support.{Path(name).stem}\n" for name in modules)
    return modules | {"src/support/__init__.py": imports}


def bare_s(project: Path, provider: Provider) -> float:
    python = next(cache_folder().glob("agents/python/*/venv/lib/*/*/agents")).parents[3] / "bin/python"
    env = {"PYTHONPATH": str(project / "src"), "OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}
    env |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OPENAI_DEFAULT_MODEL": "scripted"}
    before = cpu_s()
    for _ in range(TRIALS):
        messages = b'[{"role": "user", "content": "Where is order 1?"}]'
        subprocess.run([python, "-c", BARE], input=messages, env=env, check=True, capture_output=True)
    return (cpu_s() - before) / TRIALS


def trial_s(config: Path) -> float:
    before = cpu_s()
    assert siftloop.evaluate(config).score == 1
    return (cpu_s() - before) / TRIALS


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, Provider(sdk_agent.model) as provider:
        os.environ.setdefault("SIFTLOOP_CACHE", f"{scratch}/cache")
        files = sdk_agent.package(TRIALS) | {"src/support/prompt.md": sdk_agent.RULE} | own_code()
        config = make_project(
            project := Path(scratch, "project"),
            provider,
            files=files,
            agent={"path": ".", "command": None, "entry": "support.agent:answer"},
            tasks={"path": "evals/support.jsonl", "columns": {"input": "messages", "group": False}},
            improver={"command": None},
            search={"workers": 1, "strategy": "race"},
        )

        def first_trial() -> Cost:
            return measure([sys.executable, "-c", FIRST_TRIAL], project, until="first trial")

        print(f"A first run, to its first trial: {first_trial().wall_s:.1f} s")
        again = Cost(*middle(first_trial() for _ in range(ROUNDS)))
        print(
            f"A later run, to its first trial: {again.wall_s:.2f} s ({again.cpu_s:.2f} s of siftloop's CPU)"
        )
        trial_s(config), bare_s(project, provider)  # Each fills its caches.
        rounds = [(bare_s(project, provider), trial_s(config)) for _ in range(ROUNDS)]
        bare, trial = middle(rounds)
        ratio = median(each / alone for alone, each in rounds)
        print(f"CPU: {bare:.2f} s bare and {trial:.2f} s for a trial, or {ratio:.2f} times")


if __name__ == "__main__":
    main()
