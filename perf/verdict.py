"""How often the verdict says `better`, how often its interval holds, and what it costs, with money to spare.

python -m perf.verdict [--verdicts N] [--only WORDS]
"""

import argparse
from statistics import fmean

from tests.support.verdicts import World

WORLDS = {
    "Equal agents, 50 tasks": World(50),
    "Equal agents, 200 tasks, `repeats = 1`": World(200, repeats=1),
    "Equal agents, 200 tasks in groups of up to 15": World(200, largest_group=15, luck_sd=2.0),
    "15 points, 25 tasks": World(25, 0.15),
    "15 points, 50 tasks": World(50, 0.15),
    "15 points, 50 tasks, `repeats = 1`": World(50, 0.15, repeats=1),
    "15 points, 200 tasks": World(200, 0.15),
    "40 points, 1,000 tasks": World(1000, 0.4),
    "3 points and otherwise ties, 50 tasks": World(50, 0.03, ties=True),
    "8 points and otherwise ties, 50 tasks": World(50, 0.08, ties=True),
}
LOOKS = "Equal agents, 50 tasks, `repeats = 1`, any of four looks"


def row(name, world, count, picks=1):
    runs = [list(world.verdicts(seed, picks)) for seed in range(count)]
    better = fmean(any(verdict.outcome == "better" for verdict, _ in run) for run in runs)
    intervals = [[verdict.interval for verdict, _ in run if verdict.interval] for run in runs]
    covered = fmean(all(low <= world.gain <= high for low, high in run) for run in intervals)
    return f"| {name} | {better:.1%} | {covered:.1%} | {fmean(run[-1][1] for run in runs):,.0f} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=int, help="default: 2,000 where the gain is small, else 300")
    parser.add_argument("--only", default="")
    args = parser.parse_args()
    print("| True gain, held-out tasks | `better` | Interval holds | Trials |\n| --- | --- | --- | --- |")
    for name, world in (WORLDS | {LOOKS: World(50, repeats=1)}).items():
        if args.only in name:
            count = args.verdicts or (2000 if world.gain < 0.05 else 300)
            print(row(name, world, count, 4 if name == LOOKS else 1), flush=True)
