"""How often `compare` claims a difference, and how many tasks it takes, on simulated scores.

python -m perf.compare
"""

import argparse

import numpy as np

from tests.support.matches import play


def pass_or_fail(rng, tasks, lift):
    logits = rng.normal(-1.1, 2.2, tasks)
    return [rng.random(tasks) < 1 / (1 + np.exp(-logits - shift)) for shift in (0, lift)]


def open_scale(rng, tasks, lift):
    sizes = rng.lognormal(2, 1.5, tasks)
    return [sizes * rng.lognormal(shift, 0.5, tasks) for shift in (0, lift)]


CASES = {
    "Equal, pass or fail": (pass_or_fail, 0),
    "Equal, heavy-tailed scores": (open_scale, 0),
    "Gain of 15 points": (pass_or_fail, 1.1),
    "Gain of 40 points": (pass_or_fail, 3.0),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--tasks", type=int, default=100)
    args = parser.parse_args()
    for name, (draw, lift) in CASES.items():
        rng = np.random.default_rng(0)
        verdicts = [play(*draw(rng, args.tasks, lift)) for _ in range(args.runs)]
        better, worse = (np.mean([v.outcome == outcome for v in verdicts]) for outcome in ("better", "worse"))
        used = np.mean([v.tasks for v in verdicts])
        print(f"{name}: better {better:.1%}, worse {worse:.1%}, tasks used {used:.0f}", flush=True)
