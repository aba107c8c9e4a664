"""Every built-in strategy gives the user's own candidate a fair trial, whenever it comes."""

import asyncio
from dataclasses import replace

import pytest

from siftloop.core.events import Added
from siftloop.engine.loop import Engine
from siftloop.simulation.executor import SimulatedExecutor
from siftloop.strategies.catalog import BUILT_IN
from tests.support.searches import BentWorld, History, new_state, strategy_named


def search_with_added(strategy, after_jobs, skill=8):
    world = BentWorld(search_tasks=24, start_score=0.2)
    state = new_state(world.tasks, judges=world.judges, budget_usd=20)
    engine = Engine(state, None, SimulatedExecutor(world))

    def add():
        if len(state.jobs) >= after_jobs and not state.search.added:
            engine.record(Added(engine.now(), "mine"))
            start = world.agents["c0"]
            world.agents[state.search.added[0].id] = replace(start, skill=start.skill + skill)

    add()
    asyncio.run(engine.drive(strategy.next, add))
    return state, state.search.added[0]


@pytest.mark.parametrize("after_jobs", [0, 45])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_much_better_version_or_its_heir_is_picked(name, after_jobs):
    strategy = strategy_named(name)
    state, mine = search_with_added(strategy, after_jobs)
    assert mine.state == "admitted" and len(mine.trials) >= 12
    assert state.search.by_id[strategy.standings(state.search).pick].descends_from(mine)


@pytest.mark.parametrize("name", ["sift", "dgm", "hgm", "chain", "best-of-n"])
def test_a_poor_version_still_gets_the_starts_tasks_and_is_not_picked(name):
    strategy = strategy_named(name)
    state, mine = search_with_added(strategy, 0, skill=-8)
    assert mine.runs.keys() == state.search.start.runs.keys()
    assert strategy.standings(state.search).pick != mine.id


def test_it_does_not_take_the_place_of_metas_first_generation():
    state, mine = search_with_added(strategy_named("chain", meta=True), 0)
    assert state.search.by_id[state.baseline].job is not None and mine.state == "admitted"


def test_what_descends_from_it_is_installed_as_a_change_to_it():
    history = History(1)
    history.run.apply(Added(0, "mine"))
    heir, cousin = history.child("c1"), history.child("c0")
    state = history.state
    assert [state.own_version(state.by_id[name]).id for name in ("c1", heir, cousin)] == ["c1", "c1", "c0"]
