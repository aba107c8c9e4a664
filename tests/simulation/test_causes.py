from itertools import count

from siftloop.core.jobs import Conflict, Merge, Propose, Trial
from siftloop.simulation.causes import CauseWorld
from siftloop.simulation.spec import load_world

SURE = {"broken_share": 0, "memorise_share": 0, "break_chance": 0, "mend_chance": 1, "conflict_share": 0}


class Player:
    def __init__(self, **changes):
        self.world, self.numbers = CauseWorld(load_world("causes", SURE | changes), 0), count()
        self.failures = {}
        for task in self.world.tasks:
            outcome = self.do(Trial("c0", task))
            if not outcome.result.items[task] and (symptom := outcome.result.behaviour.symptom):
                self.failures.setdefault(symptom, {})[task] = outcome.number

    def do(self, job):
        return self.world.perform(next(self.numbers), job)

    def passed(self, candidate):
        return {task for task in self.world.tasks if self.do(Trial(candidate, task)).result.items[task]}


def test_a_patch_mends_only_the_causes_in_its_evidence_and_two_patches_merge():
    player = Player()
    one, other = sorted(player.failures.values(), key=len)[-2:]
    for tasks in ({}, one, other):
        player.do(Propose("c0", tuple(tasks.values())[:1]))
    player.do(Merge("c2", "c3"))
    start = player.passed("c0")
    assert [player.passed(f"c{n}") - start for n in (1, 2, 3, 4)] == [set(), {*one}, {*other}, {*one, *other}]
    assert player.world.true_score("c4") > player.world.true_score("c3") > player.world.true_score("c1")


def test_two_patches_for_one_cause_conflict():
    player = Player()
    for _ in range(2):
        player.do(Propose("c0", tuple(next(iter(player.failures.values())).values())))
    assert isinstance(player.do(Merge("c1", "c2")).result, Conflict)


def test_a_child_that_makes_its_parents_calls_pays_nothing_and_has_its_luck():
    def second_agent(reuse_share):
        world = CauseWorld(load_world("causes", SURE | {"luck": 0.5, "start_score": 0.9} | reuse_share), 0)
        world.perform(0, Propose("c0"))
        jobs = {name: [Trial(name, task) for task in world.tasks * 2] for name in ("c0", "c1")}
        bills = {name: sum(world.quote(job).usd for job in jobs[name]) for name in jobs}
        results = {name: [world.perform(0, job).result.items for job in jobs[name]] for name in jobs}
        assert results["c0"][:135] != results["c0"][135:]
        return bills["c1"] / bills["c0"], results["c1"] == results["c0"]

    assert second_agent({"reuse_share": 1}) == (0, True)
    assert second_agent({}) == (1, False)
