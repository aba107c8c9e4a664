"""The long form of the seeded reliability tests. Any broken promise ends it with a traceback.

Usage, from the project's folder: python -m perf.reliability [--kills 200] [--runs 1000]
"""

import argparse
import asyncio
import tempfile
from itertools import count
from pathlib import Path

from tests.support import chaos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--runs", type=int, default=1000)
    args = parser.parse_args()

    shares = []
    for seed in range(args.runs):
        with tempfile.TemporaryDirectory() as folder:
            shares.append(asyncio.run(chaos.spend_it_all(Path(folder), seed)))
    print(f"{args.runs} runs: the largest bill was {max(shares, default=0):.1%} of its cap.", flush=True)

    kills, seeds = 0, count()
    while kills < args.kills:
        with tempfile.TemporaryDirectory() as folder:
            kills += chaos.kill_and_resume(Path(folder), next(seeds), min(args.kills - kills, 12))
    print(f"{kills} kills in {next(seeds)} runs: nothing lost, repeated, uncounted or left running.")


if __name__ == "__main__":
    main()
