from functools import partial

import numpy as np
import pytest
from scipy.special import expit

from siftloop.core.endings import Ending
from siftloop.core.jobs import Compare, Prepare, Propose, Trial
from siftloop.simulation.search import simulate_world
from siftloop.simulation.skills import SkillWorld
from siftloop.simulation.spec import load_world
from tests.support.searches import strategy_named


def world_with(children=0, **changes):
    world = SkillWorld(load_world("paper", changes), seed=1)
    for number in range(children):
        world.perform(number, Propose("c0"))
    return world


def share(world, job, counts, times=3000):
    return np.mean([counts(world.perform(number, job).result) for number in range(times)])


def test_each_skill_worlds_start_has_its_score():
    for spec in map(load_world, ["blind-judge", "hard", "paper", "weak-judge"]):
        world = SkillWorld(spec, 3)
        assert expit(world.agents["c0"].skill - world.difficulty).mean() == pytest.approx(spec.start_score)


def test_trials_and_votes_follow_their_chances():
    world = world_with(1, broken_share=0, task_sd=0.5, start_score=0.5, order_bias=0.7)
    start, child = world.agents.values()
    chance = expit(child.skill + child.quirks[4] - world.difficulty[4])
    assert share(world, Trial("c1", "t4"), lambda result: result.items["t4"]) == pytest.approx(
        chance, abs=0.03
    )
    chance = expit(3 * (child.skill + child.judge_errors["judge"] - start.skill) + 0.7)
    assert share(world, Compare("c1", "c0"), lambda vote: vote.winner == "c1") == pytest.approx(
        chance, abs=0.03
    )


def test_broken_children_crash_as_do_theirs_and_the_check_finds_most():
    world = world_with(2000)
    broken = [name for name, agent in world.agents.items() if agent.broken]
    found = [name for name in world.agents if world.perform(0, Prepare(name)).result.problem]
    assert len(broken) / 2000 == pytest.approx(0.35, abs=0.03)
    assert set(found) < set(broken) and len(found) / len(broken) == pytest.approx(0.7, abs=0.05)
    world.perform(0, Propose(broken[0]))
    outcome = world.perform(0, Trial("c2001", "t0"))
    assert (outcome.ending, outcome.result.items, world.true_score("c2001")) == (Ending.CRASHED, {}, 0)


def test_skill_stays_under_the_ceiling():
    world = world_with(200, drift=5)
    gains = [agent.skill - world.agents["c0"].skill for agent in world.agents.values()]
    assert 2 < max(gains) < world.spec.headroom


def test_a_child_that_memorises_passes_only_what_it_was_shown():
    world = world_with(memorise_share=1, broken_share=0, start_score=0.001, task_sd=0)
    world.perform(7, Trial("c0", "t3"))
    world.perform(8, Propose("c0", evidence=(7,)))
    assert share(world, Trial("c1", "t3"), lambda result: result.items["t3"], 50) == 1
    assert share(world, Trial("c1", "t4"), lambda result: result.items["t4"], 50) < 0.1
    assert world.agents["c1"].skill <= world.agents["c0"].skill


def test_uneven_prices_and_times_keep_their_means():
    world = world_with(trial_usd_sd=1)
    usd, seconds, _ = np.array([world.quote(Trial("c0", task)) for task in world.tasks * 60]).T
    assert usd.mean() == pytest.approx(0.12) and usd.max() > 10 * usd.min()
    assert seconds.mean() / 3600 == pytest.approx(0.052, rel=0.05)


def test_a_seed_fixes_the_world_for_every_strategy_and_the_search_for_one():
    sift, again, dgm = (
        simulate_world(load_world("paper"), partial(strategy_named, name), 20, seed=5)
        for name in ("sift", "sift", "dgm")
    )
    assert sift[:3] == again[:3]
    assert sift.world.true_score("c0") == dgm.world.true_score("c0")
    assert sift.world.agents["c1"].skill == dgm.world.agents["c1"].skill


def test_workers_shorten_the_hours_but_not_the_cpu_hours():
    run = partial(simulate_world, load_world("paper"), partial(strategy_named, "hgm"), 40, 0)
    one, eight = run(1), run(8)
    assert one.hours == pytest.approx(one.cpu_hours)
    assert eight.cpu_hours == pytest.approx(one.cpu_hours, rel=0.15)
    assert eight.cpu_hours / 8 <= eight.hours < one.hours / 5
