import random

import pytest

from siftloop.core.endings import Ending
from siftloop.core.jobs import Scored, Trial
from tests.support.searches import BentWorld, search, strategy_named


@pytest.mark.parametrize("paid", [("judge",), ("judge", "propose")])
def test_free_trials_of_equal_candidates_come_to_an_end(paid):
    """As with a local model for the agent, and a paid one for the rest."""
    rng, race = random.Random(1), strategy_named("race")

    class PartlyFree(BentWorld):
        def quote(self, job):
            quote = super().quote(job)
            return quote if job.kind in paid else quote._replace(usd=0.0)

    def three_in_ten(job, outcome):
        if isinstance(job, Trial):
            outcome.ending, outcome.result = Ending.OK, Scored({job.task: float(rng.random() < 0.3)})

    def decide(state):
        assert len(state.measurements) < 2000
        return race.next(state)

    state = search(decide, PartlyFree(three_in_ten, seed=1), max_proposals=20, budget_usd=50)
    assert state.search.proposals == 20


def test_free_repeats_of_a_lone_task_come_to_an_end_when_early_noise_gives_way_to_ties():
    rng, race = random.Random(0), strategy_named("race")

    def settling(job, outcome):
        if isinstance(job, Trial):
            outcome.result = Scored({job.task: 0.5 + (rng.random() / 5 if outcome.number < 14 else 0.1)})

    def decide(state):
        assert max(len(each.trials) for each in state.candidates) <= 100
        return race.next(state)

    world = BentWorld(settling, free=True, search_tasks=1, broken_share=0)
    assert search(decide, world, max_proposals=4, budget_usd=0, judges=()).search.proposals == 4
