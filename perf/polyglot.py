"""Polyglot grading beside the stock test commands run cold: CPU time, and whether the two agree.

    python perf/polyglot.py CHECKOUT [--sample N] [--only PATTERN] [--maven-repository DIR]

Each sampled exercise is graded three times each way: with its reference, its stubs and a wrong solution.
The stock commands need cmake, go, gradle, npm, cargo and pytest. They run on the host, each in a new folder
with empty caches. CPU time is that of this process and all below it. Linux only.
"""

import argparse
import asyncio
import ctypes
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from statistics import mean

from siftloop.core.config import SandboxConfig
from siftloop.core.sandbox import Exit
from siftloop.core.tasks import Attempt
from siftloop.sandbox.choose import open_sandbox
from siftloop.tasks.polyglot.benchmark import Polyglot
from siftloop.tasks.polyglot.exercise import Exercise, as_files, text_of
from siftloop.tasks.polyglot.toolchains import LANGUAGES

STOCK = {
    "cpp": "mkdir build && cd build && cmake -DEXERCISM_RUN_ALL_TESTS=1 .. && make",
    "go": 'GOCACHE="$COLD" GOPROXY=off go test ./...',
    "java": "sed -i '/@Disabled/d' src/test/java/*.java && gradle -g \"$COLD\" --no-daemon $OFFLINE test",
    "javascript": 'sed -i -E "s/\\bx(test|it)\\(/\\1(/" *.spec.js && npm install --cache "$COLD" && npm test',
    "python": f"{sys.executable} -m pytest -q",
    "rust": 'CARGO_HOME="$COLD" cargo test --offline -- --include-ignored',
}
PR_SET_CHILD_SUBREAPER = 36
STOCK_TIMEOUT_S, TIMED_OUT = 600, 124


def cpu_s():
    return sum(os.times()[:4])


def wrong(reference):
    """The reference with its comparisons and sums turned round."""
    swaps = {" == ": " != ", " === ": " !== ", " + 1": " + 2", " - 1": " - 2"}
    texts = {name: text_of(file) for name, file in reference.items()}
    return as_files(
        {n: re.sub("|".join(map(re.escape, swaps)), lambda m: swaps[m[0]], t) for n, t in texts.items()}
    )


def stock(task, files, repository):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, task.id)
        if repository and "build.gradle" in files:
            build = text_of(files["build.gradle"]).replace(
                "mavenCentral()", f'maven {{ url "{repository}" }}'
            )
            build = re.sub(r".*junit-bom.*", "", build).replace(':junit-jupiter"', ':junit-jupiter:debian"')
            build = re.sub(r"assertj-core:[\d.]+", "assertj-core:debian", build)
            build += 'dependencies { testRuntimeOnly "org.junit.platform:junit-platform-launcher:debian" }'
            files = files | as_files({"build.gradle": build})
        for name, file in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(file.data)
        env = os.environ | {"COLD": f"{scratch}/cold", "OFFLINE": "--offline" if repository else ""}
        command = ["timeout", str(STOCK_TIMEOUT_S), "sh", "-c", STOCK[task.data["language"]]]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True)
        return Exit(done.returncode, done.stdout, done.stderr)


def reap_orphans():
    """Gradle's build process outlives its client, and its time counts only once it is waited for."""
    with suppress(ChildProcessError):
        for _ in range(30):
            if os.waitpid(-1, os.WNOHANG) == (0, 0):
                time.sleep(0.1)


async def ours(benchmark, task, solution):
    # A sandbox for each, so that all its processes have been waited for when the clock is read.
    async with (
        open_sandbox(SandboxConfig()) as sandbox,
        sandbox.open((await benchmark.pose(task)).box) as box,
    ):
        await box.put(box.workdir, solution)
        return (await benchmark.grade(task, Attempt(box, Exit(0), sandbox, None))).items[task.id] == 1


async def main(options):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    benchmark = Polyglot()
    tasks = [task for task in benchmark.load(options.checkout) if fnmatch(task.id, options.only)]
    counts = Counter(task.data["language"] for task in tasks)
    random.Random(0).shuffle(tasks)
    sample = [
        t for name in counts for t in [t for t in tasks if t.data["language"] == name][: options.sample]
    ]
    async with open_sandbox(SandboxConfig()) as sandbox:
        left_out = (await benchmark.prepare(sample, sandbox)).left_out
    times, disagreements = defaultdict(list), 0
    for task in sample:
        if task.id in left_out:
            print(f"{task.id}: {left_out[task.id]}")
            continue
        language = LANGUAGES[task.data["language"]]
        exercise = Exercise.read(task, language.test_patterns)
        reference = language.reference(exercise)
        for kind, solution in {
            "reference": reference,
            "stubs": exercise.stubs,
            "wrong": wrong(reference),
        }.items():
            start = cpu_s()
            passed = await ours(benchmark, task, solution)
            reap_orphans()
            middle = cpu_s()
            theirs = stock(task, exercise.support | exercise.tests | solution, options.maven_repository)
            reap_orphans()
            pair = middle - start, cpu_s() - middle
            if theirs.code != TIMED_OUT:  # An endless loop measures only the two time limits.
                times[task.data["language"]].append(pair)
            print(
                f"{task.id} {kind}: ours {passed} {pair[0]:.2f} s, stock {theirs.ok} {pair[1]:.2f} s",
                flush=True,
            )
            if passed != theirs.ok:
                disagreements += 1
                print((theirs.stdout + theirs.stderr)[-800:].decode(errors="replace"))
    totals = [
        sum(counts[name] * mean(p[side] for p in pairs) for name, pairs in times.items()) for side in (0, 1)
    ]
    print(f"Weighted by exercises: ours {totals[0]:.0f} CPU-s, stock {totals[1]:.0f} CPU-s")
    print(f"Stock takes {totals[1] / totals[0]:.1f} times as much; {disagreements} disagreements")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--sample", type=int, default=2, help="exercises of each language")
    parser.add_argument("--only", default="*", help="a pattern over task ids")
    parser.add_argument("--maven-repository", help="Debian's /usr/share/maven-repo, to run Gradle offline")
    asyncio.run(main(parser.parse_args()))
