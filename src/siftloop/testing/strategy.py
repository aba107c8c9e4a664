"""What every strategy must do, whatever the world throws at it."""

import math
from collections.abc import Callable
from typing import Any

import pytest

from siftloop.core.config import SearchConfig
from siftloop.core.endings import Ending
from siftloop.core.events import Standings
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Child, Compare, Job, Prepare, Propose, Scored, Trial, Voted
from siftloop.core.search import SearchState
from siftloop.core.strategy import Decision, Ruling, Strategy
from siftloop.strategies.catalog import make_strategy
from siftloop.testing.searches import Bend, BentWorld, jobs_of, search


def rescore(score: Callable[[float, int], float]) -> Bend:
    def bend(job: Job, outcome: JobOutcome) -> None:
        if isinstance(job, Trial) and isinstance(outcome.result, Scored) and outcome.result.items:
            outcome.result = Scored({job.task: score(outcome.result.items[job.task], outcome.number)})

    return bend


def drop_tasks(dropped: set[str], after: int = 0) -> Bend:
    def bend(job: Job, outcome: JobOutcome) -> None:
        if isinstance(job, Trial) and job.task in dropped and outcome.number >= after:
            outcome.ending, outcome.result = Ending.GRADER_FAILED, None

    return bend


def abstain(job: Job, outcome: JobOutcome) -> None:
    if isinstance(job, Compare):
        outcome.result = Voted(None)


def reject_children(every: int) -> Bend:
    def bend(job: Job, outcome: JobOutcome) -> None:
        if isinstance(job, Propose) and outcome.number % every == 0:
            outcome.result = Child(rejection="It changed nothing.")

    return bend


def crash(job: Job, outcome: JobOutcome) -> None:
    if isinstance(job, Trial):
        outcome.ending, outcome.result = Ending.CRASHED, Scored()


# Each is the world's changes, then the run's.
SITUATIONS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "plain": ({}, {}),
    "one worker": ({}, {"workers": 1}),
    "many workers": ({}, {"workers": 64}),
    "no judge": ({}, {"judges": ()}),
    "strong judge": ({"strong_judge_usd": 0.1}, {}),
    "no votes": ({"bend": abstain}, {}),
    "a task dropped at once": ({"bend": drop_tasks({"t1"})}, {}),
    "tasks dropped late": ({"bend": drop_tasks({"t0", "t2", "t3", "t7"}, after=40)}, {}),
    "every task dropped": ({"bend": drop_tasks({"t0", "t1"}), "search_tasks": 2}, {}),
    "every task dropped late": ({"bend": drop_tasks({"t0", "t1"}, after=12), "search_tasks": 2}, {}),
    "some children rejected": ({"bend": reject_children(2)}, {}),
    "all children rejected": ({"bend": reject_children(1)}, {}),
    "all children broken": ({"broken_share": 1}, {}),
    "nothing is solved": ({"bend": rescore(lambda score, n: 0.0)}, {}),
    "everything is solved": ({"bend": rescore(lambda score, n: 1.0)}, {}),
    "everything crashes": ({"bend": crash}, {}),
    "three tasks": ({"search_tasks": 3}, {"budget_usd": 8}),
    "one task": ({"search_tasks": 1}, {"budget_usd": 5}),
    "fractional scores": ({"bend": rescore(lambda score, n: 0.5 * score + n % 5 / 10)}, {}),
    "open scale": ({"bend": rescore(lambda score, n: 4000 * score - 900 - n % 7)}, {}),
    "uneven prices": ({"trial_usd_sd": 1.0}, {}),
    "no proposals": ({}, {"max_proposals": 0}),
    "three proposals": ({}, {"max_proposals": 3}),
    "short of time": ({}, {"max_minutes": 40}),
    "short of money": ({}, {"budget_usd": 0.5}),
    "free calls": ({"free": True}, {"budget_usd": 0, "max_proposals": 5}),
}


def check_decision(state: SearchState, decision: Decision | None) -> None:
    if isinstance(decision, Ruling):
        assert state.by_id[decision.candidate].state == "pending" or decision.rejection
    elif isinstance(decision, Propose):
        assert state.can_propose
        assert state.by_id[decision.parent].state != "rejected"
        assert set(decision.evidence) <= {trial.job for trial in state.measurements}
    elif isinstance(decision, Trial):
        assert decision.task in state.tasks and not decision.held_out
        assert state.by_id[decision.candidate].state != "rejected"
    elif isinstance(decision, Compare):
        assert decision.judge in state.judges and decision.first != decision.second
    elif isinstance(decision, Prepare):
        assert decision not in state.running.values()


def check_standings(state: SearchState, standings: Standings) -> None:
    for pick in (standings.pick, *standings.other_picks.values()):
        assert state.by_id[pick].state != "rejected"
        assert pick == state.start.id or state.by_id[pick].trials
    for candidate, estimate in standings.estimates.items():
        assert candidate in state.by_id and math.isfinite(estimate.mean)


class StrategyContract:
    """Needs `settings`, a `[search]` table."""

    @pytest.fixture
    def new_strategy(self, settings: dict[str, Any]) -> Callable[[], Strategy]:
        return lambda: make_strategy(SearchConfig(**settings))

    @pytest.mark.parametrize("situation", SITUATIONS)
    def test_it_ends_within_budget_by_legal_steps_that_a_resume_would_repeat(
        self, new_strategy: Callable[[], Strategy], situation: str
    ) -> None:
        world, options = SITUATIONS[situation]
        strategy = new_strategy()

        def decide(state: SearchState) -> Decision | None:
            assert state.step < 5000, "The search does not end."
            decision = strategy.next(state)
            check_decision(state, decision)
            if state.step % 37 == 0:
                resumed = new_strategy()
                assert resumed.next(state) == decision
                check_standings(state, resumed.standings(state))
            return decision

        state = search(decide, BentWorld(**world), **options)

        assert state.jobs or not state.search.can_propose
        assert state.spent_usd <= state.limits.budget_usd
        standings = strategy.standings(state.search)
        check_standings(state.search, standings)
        assert new_strategy().standings(state.search).pick == standings.pick

    def test_asking_for_standings_or_asking_twice_changes_nothing(
        self, new_strategy: Callable[[], Strategy]
    ) -> None:
        quiet, pestered = new_strategy(), new_strategy()

        def decide(state: SearchState) -> Decision | None:
            pestered.standings(state)
            pestered.next(state)
            return pestered.next(state)

        one, other = (search(each, budget_usd=8) for each in (quiet.next, decide))
        assert [record.job for record in one.jobs] == [record.job for record in other.jobs]

    def test_it_goes_on_from_a_start_that_solves_nothing(self, new_strategy: Callable[[], Strategy]) -> None:
        def bend(job: Job, outcome: JobOutcome) -> None:
            if isinstance(job, Trial):
                outcome.result = Scored({job.task: float(job.candidate != "c0")})

        strategy = new_strategy()
        state = search(strategy.next, BentWorld(bend, broken_share=0))
        assert strategy.standings(state.search).pick != "c0"

    def test_it_improves_on_the_start_where_patches_help(self, new_strategy: Callable[[], Strategy]) -> None:
        world, strategy = BentWorld(drift=0.8, broken_share=0, search_tasks=30), new_strategy()
        state = search(strategy.next, world, budget_usd=25)
        assert world.true_score(strategy.standings(state.search).pick) > world.true_score("c0") + 0.05
        assert any(isinstance(each.job, Propose) and each.job.evidence for each in jobs_of(state, "propose"))
