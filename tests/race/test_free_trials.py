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
