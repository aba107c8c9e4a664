"""The search for a cheaper agent."""

import asyncio

import pytest

from siftloop.core.endings import Ending
from siftloop.core.jobs import Scored, Trial
from siftloop.core.objective import Condition, Objective
from siftloop.engine.conditions import allowed_pick
from siftloop.engine.loop import Engine
from siftloop.simulation.executor import SimulatedExecutor
from siftloop.strategies.race.strategy import Race
from tests.support.searches import BentWorld, jobs_of, new_state


class Shop(BentWorld):
    """The nth child has the nth of `offers`: its cost against the start's, and the tasks it gets wrong."""

    def __init__(self, offers, tasks, crashes=(), unsafe=()):
        super().__init__(search_tasks=tasks, broken_share=0)
        self.offers = {f"c{number}": offer for number, offer in enumerate([(1, ()), *offers])}
        self.crashes, self.unsafe = crashes, unsafe

    def quote(self, job):
        quote = super().quote(job)
        if isinstance(job, Trial):
            return quote._replace(usd=0.01 * (1 + int(job.task[1:]) % 7) * self.offers[job.candidate][0])
        return quote

    def perform(self, number, job):
        outcome = super().perform(number, job)
        if isinstance(job, Trial):
            task = int(job.task[1:])
            outcome.result = Scored(
                {job.task: float(task % 5 > 0 and task not in self.offers[job.candidate][1])},
                {job.task: {"safety": float(job.candidate not in self.unsafe)}},
            )
            if job.candidate != "c0" and task in self.crashes:
                outcome.ending, outcome.result = Ending.CRASHED, Scored()
        return outcome


def economise(offers, tasks=90, tolerance=0.02, **options):
    world, strategy = Shop(offers, tasks, **options), Race()
    state = new_state(world.tasks, budget_usd=100, max_proposals=len(offers))
    state.search.objective, state.search.tolerance = "cost", tolerance
    state.search.goal = Objective(
        "cost", conditions=(Condition.parse("safety", ">= 1"),) if world.unsafe else ()
    )

    def decide(search):
        decision = strategy.next(search)
        assert search.step % 41 or Race().next(search) == decision
        return decision

    asyncio.run(Engine(state, None, SimulatedExecutor(world)).drive(decide))
    return state, strategy.standings(state.search)


WORSE = range(1, 90, 4)


def test_the_cheapest_that_keeps_the_score_wins():
    state, standings = economise([(0.8, ()), (0.1, WORSE), (0.5, (41,)), (1.3, ()), (0.7, ())])
    assert standings.pick == "c3"
    assert standings.estimates["c3"].mean == pytest.approx(0.8 - 1 / 60)
    assert len(state.search.by_id["c2"].trials) < 30
    assert len(state.search.by_id["c4"].trials) < 10
    assert not jobs_of(state, "judge")


def test_the_start_stays_when_the_cheap_are_worse_and_the_equal_no_cheaper():
    assert economise([(0.2, WORSE), (1.0, ()), (0.3, (41, 52, 88))])[1].pick == "c0"


def test_a_cheap_child_that_breaks_a_condition_does_not_shut_out_one_that_meets_it():
    state, standings = economise([(0.1, ()), (1.2, ()), (1.2, ()), (0.5, ())], unsafe={"c1"})
    assert allowed_pick(state, standings) == standings.pick == "c4"
    assert not state.search.by_id["c1"].children


def test_a_wider_tolerance_lets_a_worse_one_in():
    assert economise([(0.2, WORSE)], tolerance=0.3)[1].pick == "c1"


def test_one_task_is_enough():
    assert economise([(1.2, ()), (0.5, ())], tasks=1)[1].pick == "c2"


def test_early_crashes_count_against_a_child_without_stalling_it():
    state, standings = economise([(0.5, ())], tolerance=0.5, crashes=(30,))
    assert standings.pick == "c1"
    assert state.search.by_id["c1"].trials
