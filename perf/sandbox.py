"""The CPU of a whole trial with `cat` as the agent, beside bare bubblewrap running `cat`.

python perf/sandbox.py [--rounds 5] [--trials 500] [--files 5]
"""

import argparse
import asyncio
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from siftloop.core.config import SandboxConfig
from siftloop.core.sandbox import AGENT, BoxSpec, Mount
from siftloop.sandbox.choose import open_sandbox

# Without --as-pid-1 nobody waits for bubblewrap's init, and its CPU would go uncounted.
BARE = ["bwrap", "--unshare-all", "--as-pid-1", "--proc", "/proc", "--dev", "/dev"]
for folder in filter(Path.exists, map(Path, ("/usr", "/bin", "/lib", "/lib64"))):
    BARE += ["--symlink", folder.readlink(), folder] if folder.is_symlink() else ["--ro-bind", folder, folder]


def clocks():
    """Milliseconds of CPU in this process, and in the descendants that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() * 1000, (children.ru_utime + children.ru_stime) * 1000


async def trial(sandbox, agent):
    async with sandbox.open(BoxSpec((Mount(agent, AGENT, "scratch"),))) as box:
        result = await box.exec(["cat"], timeout_s=60, stdin=b"question", network="gateway")
    assert result.stdout == b"question"


async def one_round(agent, trials):
    """The two take turns. Opening and closing the sandbox is charged to the trials."""
    bare = starter = 0
    start = clocks()
    async with open_sandbox(SandboxConfig(kind="bubblewrap")) as sandbox:
        for _ in range(trials // 10):
            for _ in range(10):
                await trial(sandbox, agent)
            before = clocks()
            for _ in range(10):
                subprocess.run([*BARE, "/bin/cat"], input=b"question", capture_output=True, check=True)
            after = clocks()
            starter, bare = starter + after[0] - before[0], bare + after[1] - before[1]
    end = clocks()
    harness = end[0] - start[0] - starter
    return bare / trials, (harness + end[1] - start[1] - bare) / trials, harness / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--files", type=int, default=5, help="files in the agent's folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as agent:
        for number in range(options.files):
            Path(agent, f"{number}.py").write_text("pass\n" * 500)
        rounds = [asyncio.run(one_round(Path(agent), options.trials)) for _ in range(options.rounds)]
    bare, whole, harness = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(ours / theirs for theirs, ours, _ in rounds)
    print(f"bare bubblewrap  {bare:.2f} ms (whatever starts it is not counted)")
    print(f"whole trial      {whole:.2f} ms, of which {harness:.2f} ms in siftloop's process")
    print(f"ratio            {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


if __name__ == "__main__":
    main()
