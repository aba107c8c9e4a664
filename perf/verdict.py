"""How often the verdict says `better`: for equal agents, and for a true gain of 15 points.

Tasks differ in difficulty as real ones do (standard deviation 2.2 in logits), and each agent has its own
lasting luck with each task. Usage: python perf/verdict.py [VERDICTS]
"""

import sys

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from siftloop.stats.paired import sign_flip_interval

TASK_SD, LUCK_SD, START_SCORE = 2.2, 0.5, 0.35


def skill_for(score: float) -> float:
    nodes, weights = np.polynomial.hermite_e.hermegauss(61)
    spread = np.hypot(TASK_SD, LUCK_SD)
    return brentq(lambda skill: np.average(expit(skill + spread * nodes), weights=weights) - score, -9, 9)


def share_called_better(tasks: int, gain: float, repeats: int, verdicts: int) -> float:
    rng = np.random.default_rng([tasks, repeats, round(100 * gain)])
    skills = np.array([[skill_for(START_SCORE)], [skill_for(START_SCORE + gain)]])
    claims = 0
    for seed in range(verdicts):
        chance = expit(skills - rng.normal(0, TASK_SD, tasks) + rng.normal(0, LUCK_SD, (2, tasks)))
        before, after = rng.binomial(repeats, chance) / repeats
        claims += sign_flip_interval(after - before, seed=seed)[0] > 0
    return claims / verdicts


if __name__ == "__main__":
    verdicts = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
    print(
        "| Held-out tasks | Equal agents | Gain of 15 points | The same, `repeats = 3` |\n|---|---|---|---|"
    )
    for tasks in (10, 25, 50, 100, 200):
        cases = ((0.0, 1), (0.15, 1), (0.15, 3))
        shares = (share_called_better(tasks, gain, repeats, verdicts) for gain, repeats in cases)
        print(f"| {tasks} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
