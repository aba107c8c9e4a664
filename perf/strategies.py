"""`race` against the published methods and gepa. Every figure is simulated or replayed; no model is called.

    uv pip install --group bench
    python perf/strategies.py --matrices FOLDER [SECTION ...]

Output is Markdown. A difference between two strategies is paired by seed, since a seed fixes the world.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from strategy_cases import Runner, case
from strategy_speed import time_paired, time_strategy

from siftloop.simulation.contest import standard_error
from siftloop.simulation.plot import draw
from siftloop.simulation.spec import load_world

WORLDS = {name: load_world(name) for name in ("paper", "hard", "weak-judge", "blind-judge")}
RIVAL_WORLDS = {name: WORLDS[name] for name in ("paper", "hard")}
"""The other two differ from `paper` only in the judge, which the rivals do not use."""
CAUSE_WORLDS = {
    name: (load_world(name), budget)
    for name, budget in (("causes", 2), ("noisy-causes", 20), ("dear-causes", 50))
}
"""With the rivals' budget."""
EVERY = (1, 3, 6, 12)
READINGS = {
    "faint prior": {"virtual_wins": 0.02},
    "average ranks": {"ties": "average", "pick": "both"},
}
"""Other ways than our defaults to settle what the accounts of SIFT leave open."""
TUNING_SEEDS = range(10_000, 10_030)
INDEPENDENT_MODEL = {
    "paper": (35.3, 27.6, 31.3, 38.0, 40.2, 41.6),
    "hard": (38.6, 34.9, 38.3, 41.2, 42.2, 43.1),
    "weak-judge": (35.3, 27.6, 29.3, 33.8, 35.2, 35.9),
    "blind-judge": (35.3, 27.6, 24.0, 27.0, 26.4, 24.6),
}
"""What a separate model of these worlds, sharing no code with ours, gave over 200 seeds: DGM at $450, then
SIFT at $150 without a judge and at each of EVERY. It has a faint prior, averages tied ranks and picks
by both ranks."""


def agreement(run, args):
    """Our SIFT and DGM beside the independent model (in brackets); the aim is within 2 points"""
    rows, apart = [], []
    for name, world in WORLDS.items():
        no_judge = RIVAL_WORLDS.get(name, WORLDS["paper"])
        cases = [case(no_judge, "dgm", 450), case(no_judge, "sift", 150, judge=False), *sifts(world)]
        rows.append([name])
        for (each, ours), theirs in zip(run(cases).items(), INDEPENDENT_MODEL[name], strict=True):
            rows[-1].append(f"{cell(ours['score'])} ({theirs})")
            if abs(100 * ours["score"].mean() - theirs) > 2:
                others = run(other_readings(each)).values() if each.strategy == "sift" else ()
                apart.append([name, label(each), rows[-1][-1], *(cell(other["score"]) for other in others)])
    table(["World", "DGM $450", "SIFT, no judge", *(f"every {n}" for n in EVERY)], rows)
    if apart:
        table(["World", "Over 2 points apart", "Defaults", *READINGS], apart)


def baselines(run, args):
    """The baselines alone"""
    rows = []
    for name, world in WORLDS.items():
        entries = [tuned_sift(run, world), *(rivals_in(run, world) if name in RIVAL_WORLDS else ())]
        for each, figures in entries:
            rows.append([name, label(each), cell(figures["score"]), cell(figures["spent_usd"], 1)])
    table(["World", "Strategy", "Score", "Spent ($)"], rows)


def floor(run, args):
    """race against SIFT at $150, tuned in hindsight; the floor is level at $75, and the target at $50"""
    rows, panels = [], {}
    for name, world in WORLDS.items():
        best, sift = tuned_sift(run, world)
        race = {each.budget: figures["score"] for each, figures in run(races(world, args.budgets)).items()}
        gaps = {budget: scores - sift["score"] for budget, scores in race.items()}
        verdicts = [f"{cell(gaps[budget])} {met(gaps[budget].mean() >= 0)}" for budget in (75, 50)]
        rows.append(
            [name, label(best), cell(sift["score"]), *map(cell, race.values()), *verdicts, level_at(gaps)]
        )
        if args.plot:
            found = [*run(races(world, args.budgets)).items(), (best, sift)]
            found += rivals_in(run, world)[:-1] if name in RIVAL_WORLDS else []
            panels[f"{name} (simulated)"] = [point(each, figures["score"]) for each, figures in found]
    headings = [f"race ${budget:g}" for budget in args.budgets]
    table(["World", "Tuned SIFT", "Its score", *headings, "Lead at $75", "Lead at $50", "Level at"], rows)
    if args.plot:
        draw(panels, args.plot)


def rivals(run, args):
    """race at $75 against the others at $300"""
    rows = []
    for name, world in RIVAL_WORLDS.items():
        [race] = run(races(world, [75])).values()
        for each, figures in rivals_in(run, world):
            gap = race["score"] - figures["score"]
            rows.append(
                [
                    name,
                    label(each),
                    cell(figures["score"]),
                    cell(race["score"]),
                    cell(gap),
                    met(gap.mean() > 0),
                ]
            )
    table(["World", "Rival", "Its score", "race $75", "Lead", ""], rows)


def causes(run, args):
    """Worlds of hidden causes: race with half the money, against each rival tuned in hindsight"""
    rows = []
    for name, (world, budget) in CAUSE_WORLDS.items():
        half, whole = run(races(world, [budget / 2, budget])).values()
        grids = (
            [
                case(world, "sift", budget, evaluate_every=every, **READINGS["average ranks"])
                for every in EVERY
            ],
            [
                case(world, "gepa", budget, minibatch=size, selection=way)
                for size, way in product((3, 8, 20, 50, world.search_tasks), ("pareto", "current_best"))
            ],
            [case(world, "hill-climber", budget, tasks=n) for n in (8, 15, 30, 60, world.search_tasks)],
        )
        for grid in grids:
            leaders = [each for each, _ in best_of(run(grid, run.seeds[:12]))[:2]]
            each, rival = best_of(run(leaders))[0]
            gap = half["score"] - rival["score"]
            scores = [cell(figures["score"]) for figures in (rival, half, whole)]
            rows.append([name, label(each), *scores, cell(gap), met(gap.mean() >= 0)])
    table(["World", "Rival", "Its score", "race, half", "race, the same", "Lead at half", ""], rows)


def hurry(run, args):
    """Worlds of hidden causes: 16 workers, with a quarter and an eighth of the time that one takes"""
    rows = []
    for name, (world, budget) in CAUSE_WORLDS.items():
        [alone] = run(races(world, [budget / 2])).values()
        quarter, eighth = (round(60 * alone["hours"].mean() / parts, 1) for parts in (4, 8))
        wide = case(world, "race", budget / 2, 16)
        limits = ((None, budget / 2), (quarter, budget / 2), (eighth, budget / 2), (eighth, budget))
        cases = [replace(wide, max_minutes=minutes, budget=usd) for minutes, usd in limits]
        rows.append([name, f"1 worker, ${budget / 2:g}", *timed(alone), cell(alone["spent_usd"], 1), ""])
        for each, figures in run(cases).items():
            limit = f", max_minutes = {each.max_minutes}" if each.max_minutes else ""
            facts = [*timed(figures), cell(figures["spent_usd"], 1), cell(figures["score"] - alone["score"])]
            rows.append([name, f"16 workers, ${each.budget:g}{limit}", *facts])
    table(["World", "race", "Score", "Hours", "Spent ($)", "Lead"], rows)


def drawn(run, args):
    """Drawn worlds, worst first; race gets $75, or $150 where patches take a quarter of SIFT's money"""
    seeds, rows = run.seeds[: max(len(run.seeds) // 4, 2)], []
    for number in range(args.drawn_worlds):
        world = draw_world(np.random.default_rng((args.draw_seed, number)))
        _, sift = best_of(run(sifts(world), seeds))[0]
        share = sift["patch_usd"].sum() / sift["spent_usd"].sum()
        budget = 75 if share < 0.25 else 150
        [race] = run(races(world, [budget]), seeds).values()
        gap = race["score"] - sift["score"]
        keys = ("patch_usd", "judge_usd", "trial_usd", "start_score", "headroom", "step_sd", "judge_bias_sd")
        facts = " / ".join(f"{getattr(world, key):.2g}" for key in (*keys, "judge_sharpness"))
        holds = met(gap.mean() >= -2 * standard_error(gap))
        rows.append(
            (gap.mean(), [number, facts, f"{share:.0%}", cell(sift["score"]), budget, cell(gap), holds])
        )
    facts = "Patch / judge / trial $, start, headroom, step, judge's error and sharpness"
    table(
        ["World", facts, "Patches", "Tuned SIFT", "race's $", "Lead", "Within 2 SE"],
        [r for _, r in sorted(rows)],
    )
    print(f"{len(seeds)} seeds in each of {args.drawn_worlds} worlds.\n")


def matrices(run, args):
    """Regret on recorded outcomes; the floor is uniform's at 400 trials, and the target at 270"""
    if not args.matrices:
        print("Not run: give --matrices the folder of recorded outcomes.\n")
        return
    rows = []
    for file in sorted(each for each in args.matrices.glob("*.csv") if not each.stem.endswith("trials")):
        cases = [case(file, "uniform", 800), *races(file, [400, 270])]
        uniform, *race = (figures["regret"] for figures in run(cases).values())
        cells = [
            f"{cell(each)} (lead {cell(uniform - each)}) {met(each.mean() <= uniform.mean())}"
            for each in race
        ]
        rows.append([file.stem, cell(uniform), *cells])
    table(["Matrix", "uniform, 800", "race, 400", "race, 270"], rows)


def workers(run, args):
    """race with 16 workers: at most 1 point lost, and DGM's final score in a quarter of its hours"""
    rows = []
    for name, world in RIVAL_WORLDS.items():
        # Four children a generation is the faster of DGM's two published settings.
        alone, dgm = run(
            [*races(world, [75]), case(world, "dgm", 450, 16, children_per_generation=4)]
        ).values()
        wide = case(world, "race", 75, 16)
        hurried = replace(wide, max_minutes=round(60 * dgm["hours"].mean() / 5))
        wide, hurried = run([wide, hurried]).values()
        loss = alone["score"] - wide["score"]
        in_time = hurried["hours"].mean() <= dgm["hours"].mean() / 4
        rows += [
            [name, "race $75, 1 worker", *timed(alone), ""],
            [name, "race $75, 16 workers", *timed(wide), f"loses {cell(loss)}: {met(loss.mean() <= 0.01)}"],
            [name, "dgm $450, 16 workers", *timed(dgm), ""],
            [
                name,
                "race $75, 16 workers, max_minutes a fifth of DGM's",
                *timed(hurried),
                met(in_time and hurried["score"].mean() >= dgm["score"].mean()),
            ],
        ]
    table(["World", "Strategy", "Score", "Hours", ""], rows)


def overlap(run, args):
    """What SIFT gains from overlapping its stages: $150 in `paper`, 16 workers"""
    grid = product((1, 12), (False, True))
    cases = [case(WORLDS["paper"], "sift", 150, 16, evaluate_every=every, overlap=on) for every, on in grid]
    rows = [
        [label(each), cell(figures["score"]), cell(figures["hours"], 1), cell(figures["cpu_hours"], 1)]
        for each, figures in run(cases).items()
    ]
    table(["Strategy", "Score", "Hours", "CPU-hours"], rows)


def speed(run, args):
    """CPU time, with 1,000 candidates, 500 tasks and 50,000 trials; race's limits are 5 ms and 2 s"""
    names = ("race", "sift", "dgm", "hgm", "best-of-n")
    times = {name: time_strategy(name) for name in names}
    times |= {"race, task by task": time_paired(), "the same, short of time": time_paired(max_minutes=600)}
    rows = [[name, *(f"{value:.2f}" for value in each), ""][:6] for name, each in times.items()]
    table(
        ["Strategy", "First decision (ms)", "Median", "Mean", "Longest", "A $150 search in paper (s)"], rows
    )


def races(arena, budgets, workers=1):
    return [case(arena, "race", budget, workers) for budget in budgets]


def best_of(results):
    return sorted(results.items(), key=lambda item: -item[1]["score"].mean())


def sifts(world):
    return [case(world, "sift", 150, evaluate_every=every) for every in EVERY]


def other_readings(each):
    return [replace(each, settings=each.settings + tuple(keys.items())) for keys in READINGS.values()]


def tuned_sift(run, world):
    """The best on these very seeds: first over `evaluate_every`, then over READINGS."""
    best, _ = best_of(run(sifts(world)))[0]
    return best_of(run([best, *other_readings(best)]))[0]


def rivals_in(run, world):
    """The last is gepa as it comes. Tuned, it is the best in hindsight of three that led on other seeds."""
    selections = ("pareto", "top_k_pareto", "current_best")
    grid = product((2, 3, 5, 8), selections, ("strict_improvement", "improvement_or_equal"))
    setups = [
        case(world, "gepa", 300, minibatch=size, selection=way, acceptance=rule) for size, way, rule in grid
    ]
    leaders = [each for each, _ in best_of(run(setups, TUNING_SEEDS[: len(run.seeds)]))[:3]]
    ours = run(case(world, name, 300) for name in ("dgm", "hgm", "best-of-n"))
    return [*ours.items(), best_of(run(leaders))[0], *run([case(world, "gepa", 300, reuse=False)]).items()]


def draw_world(rng):
    """Only the ratios of prices matter, so they are scaled until $150 buys 50 to 150 of SIFT's rounds."""
    patch, judge, trial = np.exp(rng.uniform(np.log([0.04, 0.01, 0.01]), np.log([1.5, 0.1, 0.6])))
    scale = rng.uniform(1, 3) / (patch + 10 * judge + 12 * trial)
    ranges = {
        "start_score": (0.08, 0.55),
        "headroom": (1.0, 3.0),
        "task_sd": (1.5, 2.8),
        "step_sd": (0.2, 0.55),
        "drift": (-0.25, -0.05),
        "broken_share": (0.1, 0.5),
        "judge_bias_sd": (0.1, 0.9),
        "judge_sharpness": (0.0, 4.0),
    }
    keys = {key: round(rng.uniform(*ends), 3) for key, ends in ranges.items()}
    prices = {"patch_usd": patch, "judge_usd": judge, "trial_usd": trial}
    return load_world("paper", keys | {key: round(float(scale * usd), 4) for key, usd in prices.items()})


def level_at(gaps):
    """The budget at which the lead crosses zero, interpolated in the logarithm of the budget."""
    below = None
    for budget, gap in gaps.items():
        if gap.mean() >= 0 and not below:
            return f"${budget:g} or less"
        if gap.mean() >= 0:
            return f"${np.exp(np.interp(0, [gaps[below].mean(), gap.mean()], np.log([below, budget]))):.0f}"
        below = budget
    return f"over ${below:g}"


def point(each, scores):
    return {
        "strategy": each.strategy,
        "budget_usd": each.budget,
        "score": scores.mean(),
        "score_se": standard_error(scores),
    }


def label(each):
    return ", ".join(
        [f"{each.strategy} ${each.budget:g}", *(f"{key}={value}" for key, value in each.settings)]
    )


def cell(values, scale=100):
    return f"{scale * values.mean():.1f} ± {scale * standard_error(values):.1f}"


def timed(figures):
    return cell(figures["score"]), f"{figures['hours'].mean():.3g}"


def met(condition):
    return "met" if condition else "MISSED"


def table(headings, rows):
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)


SECTIONS = {
    each.__name__: each
    for each in (agreement, baselines, floor, rivals, causes, hurry, drawn, matrices, workers, overlap, speed)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)} (default: all)")
    add("--seeds", type=int, default=200)
    add("--first-seed", type=int, default=0)
    add("--budgets", type=float, nargs="+", default=[35, 150], help="race's, besides 50 and 75")
    add("--drawn-worlds", type=int, default=12)
    add("--draw-seed", type=int, default=0, help="another number draws other worlds")
    add("--matrices", type=Path, metavar="FOLDER", help="holds the CSV files of recorded outcomes")
    add("--plot", type=Path, metavar="FILE", help="drawn by the section floor")
    add("--processes", type=int)
    add("--fresh", action="store_true", help="run again what the cache holds")
    args = parser.parse_args()
    if unknown := set(args.sections) - SECTIONS.keys():
        parser.error(f"unknown section: {', '.join(unknown)}")
    if args.seeds < 2:
        parser.error("--seeds must be at least 2")
    args.budgets = sorted({50, 75, *args.budgets})
    run = Runner(range(args.first_seed, args.first_seed + args.seeds), args.processes, args.fresh)
    print(
        f"Simulated or replayed, not live. Points of held-out score, ± standard error, {args.seeds} seeds.\n"
    )
    for name in args.sections or SECTIONS:
        print(f"## {SECTIONS[name].__doc__}\n", flush=True)
        SECTIONS[name](run, args)


if __name__ == "__main__":
    main()
