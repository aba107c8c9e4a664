import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from siftloop.strategies.hgm import beta_quantile, clade_counts, own_counts, replayed_counts
from tests.support.searches import BentWorld, History, jobs_of, search, strategy_named


def test_dgm_weighs_parents_by_score_and_by_children_in_the_archive():
    past = History(10)
    past.trials("c0", [1] * 2 + [0] * 8)
    past.child("c0", [1] * 6 + [0] * 4)
    past.child("c0", [1] * 3 + [0] * 7)
    past.child("c1", [0] * 10, rejection="It did not finish.")
    weights = expit(10 * (np.array([0.2, 0.6, 0.3]) - 0.5)) / [3, 1, 1]
    chances = strategy_named("dgm").parent_chances(past.state)
    np.testing.assert_allclose(list(chances.values()), weights / weights.sum())


def test_dgm_gives_the_second_stage_to_those_who_solve_four_of_ten():
    state = search(strategy_named("dgm").next, BentWorld(search_tasks=70), budget_usd=80)
    children = [each for each in state.search.candidates[1:] if each.state == "admitted"]
    depths = {
        (sum(t.score for t in c.trials if t.label == "first stage") >= 4, len(c.trials)) for c in children
    }
    assert depths == {(True, 60), (False, 10)}


def test_dgm_waits_for_a_whole_generation():
    strategy = strategy_named("dgm", children_per_generation=3, generations=4)
    state = search(strategy.next, budget_usd=100, workers=16)
    proposals = jobs_of(state, "propose")
    assert len(proposals) == 12
    for first in proposals[::3]:
        assert all(record.end.at <= first.started for record in state.jobs[: first.number])
        assert [record.job.kind for record in state.jobs[first.number :][:3]] == ["propose"] * 3


def test_dgm_picks_the_best_at_the_deepest_stage():
    past = History(20)
    past.trials("c0", [1] * 2 + [0] * 18)
    past.child("c0", [1] * 3 + [0] * 7)
    past.child("c0", [1] * 4 + [0] * 16)
    assert strategy_named("dgm").standings(past.state).pick == "c2"


def test_hgm_keeps_clade_counts_apart_from_a_nodes_own():
    past = History(4)
    past.trials("c0", [1, 0, 0, 0])
    past.child("c0", [1, 0.5])
    past.child("c1", [1, 1, 0])
    past.child("c0", [0])
    own = own_counts(past.state, past.state.candidates)
    assert clade_counts(past.state.candidates, own).tolist() == [[4.5, 5.5], [3.5, 1.5], [2, 1], [0, 1]]
    assert own.tolist() == [[1, 3], [1.5, 0.5], [2, 1], [0, 1]]


def test_hgm_counts_a_replayed_result_once_in_a_clade():
    past = History(4)
    past.replay("c0", [1, 1, 0, 0], replayed=0)
    past.replay(past.child("c0"), [1, 1, 1, 0], replayed=1)
    nodes = past.state.candidates
    counts = clade_counts(nodes, own_counts(past.state, nodes), replayed_counts(past.state, nodes))
    assert counts.tolist() == [[3, 2], [3, 1]]


def test_hgm_expands_a_good_clade_but_never_a_node_without_a_success():
    past = History(40, workers=1)
    past.trials("c0", [1] + [0] * 39)
    past.child("c0", [1, 0, 0, 0, 0, 0, 0, 0])
    past.child("c1", [0])
    past.child("c2", [1] * 30 + [0] * 10)
    strategy, parents = strategy_named("hgm"), set()
    for past.state.seed in range(300):
        parents.add(strategy.next(past.state).parent)
    assert {"c1", "c3"} <= parents and "c2" not in parents


def test_hgm_grows_the_tree_as_a_power_of_its_evaluations():
    strategy = strategy_named("hgm", evaluations=200)
    state = search(strategy.next, BentWorld(search_tasks=50, broken_share=0), budget_usd=100)
    assert len(jobs_of(state, "trial")) == 50 + 200
    assert state.search.proposals == int(199**0.6) + 1
    assert max(runs for each in state.search.candidates for runs in each.runs.values()) == 1
    assert strategy.sharpness(state.search) == 10_000


def test_hgm_prefers_a_long_good_record_to_a_short_perfect_one():
    past = History(40)
    past.trials("c0", [1, 0] * 20)
    past.child("c0", [1, 1, 1])
    past.child("c0", [1, 1, 1, 0] * 10)
    assert strategy_named("hgm").standings(past.state).pick == "c2"


@pytest.mark.parametrize(("a", "b"), [(1, 1), (1, 51), (51, 1), (2.5, 7.5), (21, 31), (400, 3000)])
def test_the_beta_quantile_agrees_with_scipy(a, b):
    assert beta_quantile(0.01, a, b) == pytest.approx(stats.beta.ppf(0.01, a, b), abs=1e-5)


def test_best_of_n_measures_children_of_the_start_alike():
    strategy = strategy_named("best-of-n")
    state = search(strategy.next, budget_usd=30).search
    field = [each for each in state.candidates if each.state == "admitted"]
    assert len(field) > 10 and {each.parent for each in field} == {None, state.start}
    assert all(each.runs == state.start.runs for each in field)
    assert state.by_id[strategy.standings(state).pick].score == max(each.score for each in field)
