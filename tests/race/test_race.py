"""Whole searches through the real engine. What all strategies share is in tests/strategies."""

import random
from collections import Counter
from statistics import fmean

import numpy as np
import pytest

from siftloop.core.endings import Ending
from siftloop.core.jobs import Compare, Propose, Scored, Trial, Voted
from siftloop.simulation.matrix import Matrix
from siftloop.simulation.search import simulate_matrix
from siftloop.strategies.race.belief import Belief
from siftloop.strategies.race.history import History as RaceHistory
from siftloop.strategies.race.results import Results
from siftloop.strategies.race.scale import Scale
from siftloop.strategies.race.strategy import Race
from tests.support.searches import BentWorld, History, jobs_of, search


def race(world, **options):
    strategy = Race()
    state = search(strategy.next, world, **options)
    return state, strategy.standings(state.search)


def graded(score, **changes):
    """A world in which `score(agent, task's index)` stands for each trial's result."""

    def bend(job, outcome):
        if isinstance(job, Trial):
            outcome.result = Scored({job.task: score(world.agents[job.candidate], int(job.task[1:]))})

    world = BentWorld(bend, broken_share=0, **changes)
    return world


def late_share(state, kind):
    late = state.jobs[len(state.jobs) // 2 :]
    return sum(record.usd for record in late if record.job.kind == kind) / sum(record.usd for record in late)


@pytest.mark.heavy
def test_it_pays_a_good_judge_and_stops_paying_a_blind_or_wrong_one():
    def share(sharpness):
        worlds = (
            BentWorld(
                seed=seed, search_tasks=50, judge_sharpness=sharpness, judge_bias_sd=0.2, trial_usd=0.06
            )
            for seed in range(6)
        )
        return fmean(late_share(race(world, budget_usd=45, workers=1)[0], "judge") for world in worlds)

    assert share(3) > 0.2
    assert share(0) < 0.1
    assert share(-3) < 0.1


def test_spending_follows_prices():
    def trials_per_vote(**prices):
        state, _ = race(BentWorld(search_tasks=50, **prices), budget_usd=8)
        return len(jobs_of(state, "trial")) / (1 + len(jobs_of(state, "judge")))

    assert trials_per_vote(trial_usd=0.01, judge_usd=0.2) > 20 * trials_per_vote(
        trial_usd=0.2, judge_usd=0.02
    )


def test_where_calls_are_free_spending_follows_time():
    def trials_per_vote(**hours):
        world = BentWorld(free=True, search_tasks=50, **hours)
        state, _ = race(world, budget_usd=0, max_minutes=600, workers=1)
        return len(jobs_of(state, "trial")) / (1 + len(jobs_of(state, "judge")))

    assert trials_per_vote(trial_hours=0.01, judge_hours=0.2) > 20 * trials_per_vote(
        trial_hours=0.2, judge_hours=0.01
    )


def test_a_win_counts_for_less_from_the_place_that_the_judge_favours():
    past = History(10)
    past.trials("c0", [0.0, 1.0] * 5)
    for child in [past.child("c0") for _ in range(12)]:
        past.vote(child, "c0")
        past.vote("c0", child)
    favoured, other = past.child("c0"), past.child("c0")
    past.job(Compare("c0", other), Voted(other))
    past.vote(favoured, "c0")
    belief = Belief(past.state, past.state.tasks, Scale())
    for vote in past.state.votes:
        belief.see(past.state, vote)
    estimates = belief.estimates(Counter())
    gains = [estimates[name].mean - estimates["c1"].mean for name in (favoured, other)]
    assert 0 < 2 * gains[0] < gains[1]


def test_children_that_replay_a_lucky_parent_do_not_make_it_surer():
    def believed(replayed):
        past = History(24, max_proposals=0)
        past.trials("c0", [0.0, 1.0] * 12)
        lucky = past.child("c0")
        past.replay(lucky, [1] * 4, replayed=0)
        for child in [past.child(lucky) for _ in range(5)]:
            past.replay(child, [1] * 4, replayed=1) if replayed else past.trials(child, [1] * 4)
        history = RaceHistory(past.state, Results())
        history.read(past.state)
        belief = Belief(past.state, past.state.tasks, Scale())
        for observation in history.observations:
            belief.see(past.state, observation)
        estimates = belief.estimates(history.counts)
        return estimates["c6"].mean - estimates["c0"].mean

    assert 0 < believed(replayed=True) < 0.6 * believed(replayed=False)


def test_a_judge_that_always_takes_the_first_cannot_lift_a_worse_child():
    def bend(job, outcome):
        if isinstance(job, Compare):
            outcome.result = Voted(job.first)

    world = BentWorld(bend, search_tasks=40, drift=-1.2, broken_share=0)
    state, standings = race(world, budget_usd=20)
    asked = Counter(record.job for record in jobs_of(state, "judge"))
    assert standings.pick == "c0"
    assert max(asked.values()) == 1
    assert late_share(state, "judge") < 0.15


def test_the_strong_judge_is_kept_for_close_calls():
    state, _ = race(BentWorld(search_tasks=40, strong_judge_usd=0.3), budget_usd=20)
    assert 0 < len(jobs_of(state, "strong_judge")) < len(jobs_of(state, "judge"))


def test_enough_tasks_stay_unshown_that_memorising_gains_nothing():
    def score(agent, task):
        return float(f"t{task}" in agent.memorised or agent.skill > task % 8 - 4)

    world = graded(score, search_tasks=30, memorise_share=0.5, drift=0.3)
    state, standings = race(world, budget_usd=15, judges=())
    assert 0 < len(state.search.shown) <= 20
    assert any(agent.memorised for agent in world.agents.values())
    assert world.agents[standings.pick].skill > world.agents["c0"].skill


def test_every_parent_has_run_and_shows_failures():
    state, _ = race(BentWorld(search_tasks=40, start_score=0.2, check_finds=0), budget_usd=15)
    scores = {trial.job: trial for trial in state.search.measurements}
    for record in jobs_of(state, "propose"):
        assert record.job.evidence and scores[record.job.evidence[0]].score == 0
        assert all(scores[n].ending is Ending.OK for n in record.job.evidence)


@pytest.mark.parametrize("check_finds", [0, 1])
def test_broken_children_cost_few_trials_or_none(check_finds):
    world = BentWorld(search_tasks=40, broken_share=0.5, check_finds=check_finds)
    state, standings = race(world, workers=1)
    broken = [child for child in state.search.candidates if world.agents[child.id].broken]
    assert broken and not world.agents[standings.pick].broken
    assert all(not child.draws and len(child.trials) <= (0 if check_finds else 3) for child in broken)


def test_an_agent_that_crashes_on_some_tasks_is_not_taken_for_broken():
    def bend(job, outcome):
        if isinstance(job, Trial) and int(job.task[1:]) % 3 == 1:
            outcome.ending, outcome.result = Ending.CRASHED, Scored()

    world = BentWorld(bend, search_tasks=40, broken_share=0, drift=0.3)
    state, standings = race(world)
    assert sum(child.state == "rejected" for child in state.search.candidates) <= 1
    assert world.true_score(standings.pick) > world.true_score("c0")


@pytest.mark.parametrize(("offset", "factor"), [(0.6, 0.02), (0.5, 0.001), (-3000, 40), (1e6, 1)])
@pytest.mark.parametrize("tasks", [1, 20])
def test_exact_scores_on_any_scale_lead_to_the_best(tasks, offset, factor):
    """Over several seeds, since rounding, which differs between processors, can turn a single search."""
    regrets, errors = [], []
    for seed in range(5):
        world = graded(
            lambda agent, task: offset + factor * (agent.skill + task % 5), search_tasks=tasks, seed=seed
        )
        state, standings = race(world, budget_usd=8, judges=())
        tried = [child.id for child in state.search.candidates if child.trials]
        best, pick = max(world.agents[name].skill for name in tried), world.agents[standings.pick].skill
        assert len(tried) > 8
        truth = offset + factor * (pick + (2 if tasks > 1 else 0))
        regrets.append(best - pick)
        errors.append(abs(standings.estimates[standings.pick].mean - truth) / factor)
    assert sorted(regrets)[2] < 0.1
    assert sorted(errors)[2] < 0.6


def test_one_noisy_task_is_run_again_for_close_calls():
    rng = random.Random(0)
    world = graded(lambda agent, task: 0.6 + 0.03 * (agent.skill + rng.gauss(0, 0.4)), search_tasks=1)
    state, standings = race(world, budget_usd=10, judges=())
    assert max(len(child.trials) for child in state.search.candidates) > 2
    assert world.agents[standings.pick].skill > world.agents["c0"].skill + 0.5


def test_a_deterministic_agent_is_not_made_to_repeat_itself():
    world = graded(lambda agent, task: float(agent.skill > task / 3 - 3), search_tasks=18)
    state, _ = race(world, budget_usd=1000, max_proposals=6, workers=1)
    assert sum(runs - 1 for child in state.search.candidates for runs in child.runs.values()) <= 12
    assert state.spent_usd < 20


def test_it_stops_when_the_start_solves_everything():
    state, standings = race(graded(lambda agent, task: 1.0, search_tasks=40), budget_usd=1000)
    assert standings.pick == "c0"
    assert state.spent_usd < 12


def test_a_free_run_ends_by_itself_once_the_leader_is_settled():
    world = BentWorld(free=True, search_tasks=30, step_sd=0.8)
    state, standings = race(world, budget_usd=0, max_proposals=8)
    assert state.search.proposals == 8
    assert len(state.jobs) < 1500
    assert world.true_score(standings.pick) > max(map(world.true_score, world.agents)) - 0.05


def test_short_of_time_it_fills_the_slots():
    state, _ = race(BentWorld(free=True, search_tasks=40), budget_usd=0, max_minutes=120, workers=8)
    busy = sum(tally.seconds for tally in state.search.tallies.values())
    assert busy > 0.6 * 8 * 120 * 60


def test_it_finds_the_best_of_recorded_agents_without_buying_a_run_twice():
    rates = np.linspace(0.2, 0.5, 16)
    rates[3] = 0.8
    passes = (np.random.default_rng(0).random((16, 200)) < rates[:, None]).astype(np.int64)
    found = simulate_matrix(Matrix(passes, np.ones_like(passes)), Race, 1600, seed=0)
    assert found.regret == 0
    assert found.state.spent_usd < 600


def test_estimates_are_on_the_score_scale_and_sharpen_with_trials():
    past = History(300)
    past.trials("c0", [float(task % 10 < 3) for task in range(300)])
    for trials in (300, 10):
        past.child("c0", [float(task % 10 < 6) for task in range(trials)])
    standings = Race().standings(past.state)
    start, sure, unsure = (standings.estimates[name] for name in ("c0", "c1", "c2"))
    assert (start.mean, sure.mean) == pytest.approx((0.3, 0.6), abs=0.05)
    assert 0.01 < sure.se < 0.05 < unsure.se


@pytest.mark.heavy
def test_the_standard_error_covers_a_leader_that_rests_on_votes():
    def miss(seed):
        world = BentWorld(seed=seed, search_tasks=50, start_score=0.142)
        _, standings = race(world, budget_usd=50, workers=1)
        estimate = standings.estimates[standings.pick]
        return (estimate.mean - world.true_score(standings.pick)) / estimate.se

    assert fmean(miss(seed) ** 2 for seed in range(12)) < 1.2**2


def test_an_early_crash_does_not_pass_for_the_best_of_negative_scores():
    past, strategy = History(1), Race()
    past.job(Trial("c0", "t0"), Scored())
    strategy.next(past.state)
    for score in (-50.0, -20.0):
        past.child("c0", [score])
    strategy.next(past.state)
    assert strategy.standings(past.state).pick == "c2"


def test_a_resume_far_along_remembers_an_early_leader():
    past, rng = History(100, budget_usd=1e6), random.Random(0)
    for rate in [0.4, 0.8, *[0.4] * 60]:
        past.child("c0", [float(rng.random() < rate) for _ in range(60)])
    strategy = Race()
    assert strategy.standings(past.state).pick == "c2"
    assert isinstance(strategy.next(past.state), Trial | Compare | Propose)
