"""How much CPU time a strategy takes to decide, in a very large search and in an ordinary one."""

import asyncio
import random
import time
from statistics import fmean, median

from siftloop.core.config import SearchConfig
from siftloop.core.events import Began, JobEnded, JobStarted, Limits, Plan, Ruled
from siftloop.core.jobs import Compare, Propose, Trial
from siftloop.core.state import RunState
from siftloop.engine.loop import Engine
from siftloop.simulation.executor import SimulatedExecutor
from siftloop.simulation.search import simulate_world
from siftloop.simulation.skills import SkillWorld
from siftloop.simulation.spec import load_world
from siftloop.strategies.catalog import make_strategy

CANDIDATES, TASKS, TRIALS_EACH, VOTES_EACH, DECISIONS = 1000, 500, 50, 5, 1000


def large_search():
    """Half the candidates were run on the first tasks, as the baselines would; half on random ones."""
    world, rng = (
        SkillWorld(load_world("paper", {"search_tasks": TASKS, "broken_share": 0}), 0),
        random.Random(0),
    )
    plan = Plan(strategy="timed", tasks=world.tasks, judges=world.judges)
    state = RunState(Began(0, plan, Limits(budget_usd=12_000, max_job_usd=1e9, workers=16), commit=""))

    def record(job):
        number, (usd, seconds, _) = len(state.jobs), world.quote(job)
        state.apply(JobStarted(state.seconds, number, job))
        result = world.perform(number, job).result
        state.apply(JobEnded(state.seconds + seconds, number, result=result, usd=usd))

    for task in world.tasks[:60]:
        record(Trial("c0", task))
    for number in range(1, CANDIDATES):
        name = f"c{number}"
        record(Propose(f"c{rng.randrange(number)}"))
        for task in world.tasks[:TRIALS_EACH] if number % 2 else rng.sample(world.tasks, TRIALS_EACH):
            record(Trial(name, task))
        for other in rng.sample(range(number), min(number, VOTES_EACH)):
            record(Compare(name, f"c{other}"))
        state.apply(Ruled(state.seconds, name))
    return state, world


def time_strategy(name):
    """Milliseconds for the first decision after a resume and for the later ones; seconds for a search."""
    config = SearchConfig(strategy=name)
    (state, world), strategy, times = large_search(), make_strategy(config), []

    def decide(search):
        if len(times) > DECISIONS:
            return None
        began = time.process_time()
        decision = strategy.next(search)
        times.append(1000 * (time.process_time() - began))
        return decision

    asyncio.run(Engine(state, None, SimulatedExecutor(world)).drive(decide))
    del state
    began = time.process_time()
    for seed in range(5):
        simulate_world(load_world("paper"), lambda: make_strategy(config), 150, seed)
    first, *later = times
    return first, median(later), fmean(later), max(later), (time.process_time() - began) / 5


def time_paired(**options):
    """Milliseconds for race's decisions task by task, over the last tenth of a search of its own."""
    spec = load_world("noisy-causes", {"search_tasks": TASKS, "causes": 400, "skew": 0.3, "mend_chance": 0.3})
    strategy, times = make_strategy(SearchConfig()), []

    class Timed:
        standings = strategy.standings

        def next(self, search):
            if len(search.candidates) >= CANDIDATES:
                return None
            began = time.process_time()
            decision = strategy.next(search)
            if len(search.candidates) >= 0.9 * CANDIDATES:
                times.append(1000 * (time.process_time() - began))
            return decision

    search = simulate_world(spec, Timed, 1000, 0, 16, **options).state.search
    began = time.process_time()
    make_strategy(SearchConfig()).next(search)
    return 1000 * (time.process_time() - began), median(times), fmean(times), max(times)
