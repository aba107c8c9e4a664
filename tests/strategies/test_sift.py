from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy.stats import chisquare

from siftloop.core.jobs import Compare, Propose, Scored, Trial, Voted
from tests.support.searches import BentWorld, History, jobs_of, search, strategy_named


def sift(**settings):
    return strategy_named("sift", **settings)


def evaluated(state):
    return {record.job.candidate for record in jobs_of(state, "trial") if record.job.label == "search"}


def admitted(state):
    return [each for each in state.search.candidates if each.state == "admitted"]


def family():
    """The judge ranks c2, c1, c3, c0. c3 scores best; c2 is not measured, and borrows from c1."""
    past = History(6)
    past.trials("c0", [1, 0, 0, 0, 0, 0])
    past.child("c0", [1, 1, 0, 0, 0, 0])
    past.child("c1")
    past.child("c0", [1, 1, 1, 0, 0, 0])
    past.child("c0", rejection="It does not start.")
    for winner, loser in combinations(["c2", "c1", "c3", "c0"], 2):
        past.vote(winner, loser)
    return past


@pytest.mark.parametrize(
    ("settings", "penalties"),
    [
        ({}, np.add([3, 1, 0, 2], [2, 1, 1, 0]) + np.log1p([3, 1, 0, 0])),
        ({"ties": "average"}, np.add([3, 1, 0, 2], [3, 1.5, 1.5, 0]) + np.log1p([3, 1, 0, 0])),
        ({"judge_weight": 0, "accuracy_weight": 0.5, "visit_penalty": 0}, np.array([1, 0.5, 0.5, 0])),
    ],
)
def test_parents_are_drawn_as_often_as_the_formula_says(settings, penalties):
    state, strategy, drawn = family().state, sift(evaluate_every=9, **settings), Counter()
    for state.seed in range(3000):
        drawn[strategy.next(state).parent] += 1
    expected = 3000 * np.exp(-penalties) / np.exp(-penalties).sum()
    assert chisquare([drawn[f"c{n}"] for n in range(4)], expected).pvalue > 0.01


def test_the_queue_takes_the_best_by_both_ranks():
    past = family()
    past.vote("c0", past.child("c0"))
    assert sift().next(past.state) == Trial("c2", "t0", label="search")


def test_both_picks_are_reported_and_only_measured_nodes_count():
    standings = sift().standings(family().state)
    assert standings.pick == "c3"
    assert standings.other_picks == {"score": "c3", "judge": "c1", "both": "c1"}
    assert standings.estimates.keys() == {"c0", "c1", "c3"}
    assert sift(pick="judge").standings(family().state).pick == "c1"


def test_a_task_dropped_late_leaves_the_measured_nodes_measured():
    past = History(6)
    past.trials("c0", [1, 0, 0, 0])
    past.child("c0", [1, 1, 0, 1])
    past.state.tasks.remove("t1")
    standings = sift(tasks=4).standings(past.state)
    assert standings.pick == "c1" and standings.estimates["c1"].mean == pytest.approx(2 / 3)


def test_the_gate_is_four_tasks_that_the_start_solves_and_one_pass_admits():
    solved = {"c0": {"t2", "t3", "t5", "t8", "t9"}, "c1": {"t0", "t9"}, "c2": {"t8"}}

    def bend(job, outcome):
        if isinstance(job, Trial):
            outcome.result = Scored({job.task: float(job.task in solved[job.candidate])})

    state = search(sift().next, BentWorld(bend, broken_share=0), max_proposals=2, workers=1).search
    _, failing, passing = state.candidates
    assert list(failing.runs) == ["t2", "t3", "t5", "t8"]
    assert failing.reason == "It passed 0 of the 4 gate tasks, and needed 1."
    assert [(vote.first, vote.second) for vote in state.votes] in ([("c0", "c2")], [("c2", "c0")])
    assert passing.state == "admitted" and len(passing.trials) == 12


def test_a_child_meets_up_to_ten_others_once_each_in_random_order():
    state = search(sift(evaluate_every=6).next, budget_usd=30, workers=1)
    pairs = [[state.search.by_id[name].number for name in vote[2:4]] for vote in state.search.votes]
    assert len({frozenset(pair) for pair in pairs}) == len(pairs)
    met = Counter(max(pair) for pair in pairs)
    assert [met[each.number] for each in admitted(state)] == [min(n, 10) for n in range(len(admitted(state)))]
    assert len(admitted(state)) > 12
    assert 0.4 < np.mean([first > second for first, second in pairs]) < 0.6


def test_without_a_judge_it_picks_on_accuracy():
    strategy = sift(pick="judge")
    state = search(strategy.next, judges=())
    standings = strategy.standings(state.search)
    assert not state.search.votes and not standings.other_picks
    assert state.search.by_id[standings.pick].score == max(each.score for each in admitted(state))


@pytest.mark.parametrize("every", [1, 3, 6])
def test_one_evaluation_is_bought_for_so_many_children_and_the_money_is_used(every):
    state = search(sift(evaluate_every=every).next, BentWorld(search_tasks=50), budget_usd=70, workers=8)
    assert abs(len(evaluated(state)) - 1 - (len(admitted(state)) - 1) / every) <= (4 if every == 1 else 1)
    assert all(len(state.search.by_id[name].trials) == 50 for name in evaluated(state))
    assert state.spent_usd > 0.92 * 70


def test_it_stops_after_so_many_expansions_and_drains_the_queue():
    state = search(sift(expansions=5).next, budget_usd=100)
    assert len(admitted(state)) == len(evaluated(state)) == 6
    state = search(sift(expansions=2).next, BentWorld(broken_share=1), budget_usd=100)
    assert state.search.proposals == 8


@pytest.mark.parametrize(("overlap", "most", "mixed"), [(True, 4, True), (False, 1, False)])
def test_stages_overlap_within_their_slots(overlap, most, mixed):
    strategy, seen = sift(overlap=overlap), []

    def decide(state):
        jobs = state.running.values()
        evaluating = {job.candidate for job in jobs if isinstance(job, Trial) and job.label == "search"}
        pending = sum(each.state == "pending" for each in state.candidates)
        seen.append((pending + sum(isinstance(job, Propose) for job in jobs), len(evaluating)))
        return strategy.next(state)

    search(decide, budget_usd=30, workers=32)
    assert max(expanding for expanding, _ in seen) == most
    assert max(evaluating for _, evaluating in seen) == min(most, 2)
    assert any(map(all, seen)) == mixed


def test_the_strong_judge_ranks_the_top_five_at_the_end():
    def prefer_the_older(job, outcome):
        if isinstance(job, Compare) and job.judge == "strong_judge":
            outcome.result = Voted(min(job.first, job.second, key=lambda name: int(name[1:])))

    strategy = sift(pick="judge")
    state = search(strategy.next, BentWorld(prefer_the_older, strong_judge_usd=0.2), budget_usd=25)
    calls = jobs_of(state, "strong_judge")
    finalists = {name for call in calls for name in (call.job.first, call.job.second)}
    assert calls == state.jobs[-10:] and len(finalists) == 5
    assert strategy.standings(state.search).pick == min(finalists, key=lambda name: int(name[1:]))
