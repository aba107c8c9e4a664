"""What reuse saves and what it costs, beside `search.reuse = false`: python -m perf.reuse [PART ...]

Every model is scripted, on loopback. The part `clis` needs `.ci/parts/clients`.
"""

import argparse
import asyncio
import json
import os
import random
import re
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import aiohttp
import numpy as np

import siftloop
from perf import chain_agent, gateway, verdict
from siftloop.core.clis import CLIS
from siftloop.demo.configure import example_config
from siftloop.store.folder import RunFolder
from tests.support import clients
from tests.support.coding import shell
from tests.support.project import adder, make_project, write
from tests.support.provider import Provider, Reply
from tests.support.verdicts import World

SETTINGS = {"reuse": True, "no reuse": False}
CHILDREN = {"first": 2, "second": 2, "last": 2, "parser": 2, "fifth": 1}
CLI_MODELS = {"claude-code": "claude-haiku-4-5", "codex": "scripted", "gemini-cli": "gemini-3-flash-preview"}
CLI_STEPS = ("ls", "echo draft > answer.txt", "cat notes.md", "cat answer.txt")


class Everyone:
    """Each candidate has each task once, the start first."""

    def next(self, state):
        trials = (siftloop.next_trial(each, state.tasks) for each in state.candidates)
        return next(filter(None, trials), None)

    def standings(self, state):
        return siftloop.Standings("c0")


@contextmanager
def workplace(script):
    with Provider(script) as provider, tempfile.TemporaryDirectory() as folder:
        yield provider, Path(folder)


def run_chain(seed, tasks, holdout, children=(), **search):
    """The run's state, and the true score of its pick."""
    with workplace(chain_agent.model(seed)) as (provider, folder):
        write(
            folder, {"tasks.csv": "id,input,expected\n" + "".join(f"{n},{n},right\n" for n in range(tasks))}
        )
        for name, change in {"agent": {}, **{part: {part: CHILDREN[part]} for part in children}}.items():
            write(folder / name, chain_agent.as_files(chain_agent.START | change))
        config = {
            "search": {"executor": "perf.chain_agent:worker", "judge": False, "seed": seed, **search},
            "agent": {"path": folder / "agent", "command": ["true"]},
            "tasks": {"path": folder / "tasks.csv", "holdout": holdout, "split_seed": seed},
            "models": {"agent": provider.model()},
        }
        run = RunFolder(siftloop.run(config, folder / "run", add=[folder / name for name in children]).path)
        state = run.state()
        assert abs(state.spent_usd - provider.bill_usd) < 1e-9
        picked = chain_agent.skills_in(run.archive.files(state.search.by_id[state.pick].commit))
        return state, chain_agent.true_score(picked)


def chain(_):
    """A chain of three equal stages: the bill for a child's trials, as a share of the bill without reuse."""
    bills, differing = {}, {}
    for name, reuse in SETTINGS.items():
        state, _ = run_chain(0, 200, 0, CHILDREN, strategy="perf.reuse:Everyone", budget_usd=9, reuse=reuse)
        start, *children = state.search.candidates
        bills[name] = np.array([sum(trial.billed_usd for trial in child.trials) for child in children])
        before = {trial.task: trial.score for trial in start.trials}
        untouched = [trial for trial in children[-1].trials if int(trial.task) % 5]
        differing[name] = fmean(trial.score != before[trial.task] for trial in untouched)
    shares = bills["reuse"] / bills["no reuse"]
    for part, share in zip(CHILDREN, shares, strict=True):
        print(f"  a change to `{part}`: {share:.0%}")
    print(f"  the three stages together: {shares[:3].mean():.0%}")
    for name, share in differing.items():
        print(f"  {name}: `fifth` scores otherwise than its parent on {share:.0%} of the untouched tasks")


def search(options):
    """Searches for a better chain with `race`, at one budget: the pick's true score."""
    print(f"  the start: {chain_agent.true_score(chain_agent.START):.1%}")
    scores = {}
    for name, reuse in SETTINGS.items():
        runs = [
            run_chain(seed, 200, 0, budget_usd=1.5, workers=4, reuse=reuse) for seed in range(options.seeds)
        ]
        scores[name] = [score for _, score in runs]
        trials = fmean(len(state.search.measurements) for state, _ in runs)
        spent, saved = (fmean(getattr(state, key) for state, _ in runs) for key in ("spent_usd", "saved_usd"))
        print(
            f"  {name}: {fmean(scores[name]):.1%} ± {stdev(scores[name]) / len(runs) ** 0.5:.1%}, "
            f"{trials:,.0f} trials, ${spent:.2f} spent, ${saved:.2f} saved",
            flush=True,
        )


def power(options):
    """A gain of 10 points, all on a fifth of the tasks: the tasks that confirm it four times in five."""
    needed = {}
    for name, reuse in SETTINGS.items():
        world, sizes, found = World(40, 0.1, repeats=1, touched=0.2, reuse=reuse), [], []
        while not found or found[-1] < 0.8:
            outcomes = (next(world.verdicts(seed))[0].outcome for seed in range(options.verdicts // 4))
            sizes.append(world.tasks)
            found.append(fmean(outcome == "better" for outcome in outcomes))
            world = replace(world, tasks=round(1.4 * world.tasks))
        needed[name] = np.interp(0.8, found[-2:], sizes[-2:])
        print(f"  {name}: {needed[name]:.0f}", flush=True)
    print(f"  ratio: {needed['reuse'] / needed['no reuse']:.2f}")


def errors(options):
    """On 50 held-out tasks: | world | `better` | the interval holds | trials |"""
    worlds = {
        "equal, a fifth touched": World(50, touched=0.2),
        "3 points, a fifth touched": World(50, 0.03, touched=0.2),
        "3 points, a twentieth touched, one repeat": World(50, 0.03, repeats=1, touched=0.05),
    }
    for name, world in worlds.items():
        for setting, reuse in SETTINGS.items():
            print(
                " ",
                verdict.row(f"{name}, {setting}", replace(world, reuse=reuse), options.verdicts),
                flush=True,
            )
    print(" ", verdict.row("3 points and otherwise ties", World(50, 0.03, ties=True), options.verdicts))


def compare(_):
    """`compare` on a change that alters no request, with 40 tasks, in the sandbox."""
    for name, reuse in SETTINGS.items():
        with workplace(lambda body: str(int(adder(body)) + random.randrange(2))) as (provider, folder):
            search = {"reuse": reuse, "workers": 8}
            config = make_project(folder, provider, rows=40, files={"agent/skill.txt": "99"}, search=search)
            found = siftloop.compare(config, after_overrides=['agent.env.MOOD="calm"']).verdict
        print(f"  {name}: {provider.billed_calls} calls billed, gain {found.gain:+.3f}. {found.reason or ''}")


def overhead(options):
    """Where nothing can be reused: what it adds to a call, and the gateway's memory as the record grows."""

    async def wall_and_cpu(http, token, data):
        before, wall = gateway.cpu_s(process), await gateway.timed(http, url, token, data)
        return np.array([wall, gateway.cpu_s(process) - before])

    async def measure():
        async with aiohttp.ClientSession() as http:
            for kilobytes in gateway.KILOBYTES:
                data, added = gateway.request(kilobytes), []
                for _ in range(options.calls // 50):
                    usual, plain = gateway.new_sessions(pipe)
                    for order in ((usual, plain), (plain, usual)) * 25:
                        took = {token: await wall_and_cpu(http, token, data) for token in order}
                        added.append(took[usual] - took[plain])
                wall, cpu = 1000 * np.median(added, axis=0)
                print(f"  {kilobytes:>3} KB: {wall:+.2f} ms, and {cpu:+.2f} ms of CPU", flush=True)
            for step in range(1, 101):
                token, _ = gateway.new_sessions(pipe)
                for _ in range(options.calls // 10):
                    await gateway.timed(http, url, token, gateway.request(1, max_tokens=gateway.LONG_REPLY))
                if step in (10, 100):
                    memory, record = process.memory_info().rss / 1e6, file.stat().st_size / 1e6
                    print(f"  a record of {record:.0f} MB: {memory:.1f} MB of memory")

    with gateway.servers() as (_, process, pipe, url, file):
        asyncio.run(measure())


def demo(_):
    """The demo."""
    for name, reuse in SETTINGS.items():
        with (
            tempfile.TemporaryDirectory() as folder,
            example_config([f"search.reuse={json.dumps(reuse)}"]) as config,
        ):
            run = siftloop.run(config, Path(folder, "run"))
        trials = run.spent_by["trial"] + run.spent_by["verdict"]
        print(
            f"  {name}: ${run.spent_usd:.4f} spent, ${trials:.4f} on trials, ${run.saved_usd:.4f} saved; "
            f"{run.verdict.outcome}, {run.verdict.after_score:.0%}"
        )


def clis(_):
    """Real coding agents that make five calls: the bill for the changed side of a `compare`, as a share."""

    def script(body):
        done = len(re.findall(r'"(tool_result|function_call_output|functionResponse)"', json.dumps(body)))
        protocol = {key: [] for key in ("contents", "input") if key in body}
        return shell(protocol, CLI_STEPS[done]) if done < len(CLI_STEPS) else Reply(f"{random.random()}")

    assert clients.shown()
    os.environ["PATH"] = f"{clients.HOME}/bin:{os.environ['PATH']}"
    for name, cli in CLIS.items():
        files = dict.fromkeys((cli.overlay[0], "notes.md", "unread.md"), "Be brief.\n")
        for changed in files:
            with workplace(script) as (provider, folder):
                config = make_project(
                    folder,
                    rows=1,
                    files={f"agent/{path}": text for path, text in files.items()},
                    agent={"command": None, "cli": name, "overlay": list(files)},
                    models={"agent": provider.model(CLI_MODELS[name], cli.api)},
                )
                write(folder / "new", files | {changed: "Be exact.\n"})
                result = siftloop.compare(config, after=folder / "new")
            share = 1 - result.saved_usd / result.verdict.after_usd_per_task
            print(
                f"  {name}, {changed} changed: {share:.0%}, {provider.billed_calls} of 10 calls billed",
                flush=True,
            )


PARTS = {part.__name__: part for part in (chain, search, power, errors, compare, overhead, demo, clis)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--verdicts", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=1000)
    arguments = parser.parse_args()
    for part in arguments.parts or PARTS:
        print(PARTS[part].__doc__, flush=True)
        PARTS[part](arguments)
