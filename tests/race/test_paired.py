"""Searches in which trials are cheap beside a proposal, through the real engine."""

from collections import Counter
from statistics import fmean

import pytest

from siftloop.core.endings import Ending
from siftloop.core.events import Added, JobEnded, JobStarted, Ruled
from siftloop.core.jobs import Behaviour, Child, Merge, Propose, Scored, Trial
from siftloop.core.objective import Condition, Objective
from siftloop.simulation.causes import CauseWorld
from siftloop.simulation.search import simulate_world
from siftloop.simulation.spec import load_world
from siftloop.strategies.race.breeding import OTHER_APPROACH, REWRITE, SIMPLIFY
from siftloop.strategies.race.results import PROBE, Results
from siftloop.strategies.race.strategy import Race
from tests.support.searches import BentWorld, History, jobs_of, search

QUIET = {"broken_share": 0, "memorise_share": 0, "break_chance": 0, "search_tasks": 60}


class Scripted(CauseWorld):
    """`result(candidate's number, task's index)` is a score or a whole `Scored`."""

    def __init__(self, result, sizes=None, **changes):
        super().__init__(load_world("causes", QUIET | changes), 0)
        self.result, self.sizes = result, sizes or {}

    def perform(self, number, job):
        outcome = super().perform(number, job)
        if isinstance(job, Trial):
            own = self.result(int(job.candidate[1:]), int(job.task[1:]))
            outcome.result = own if isinstance(own, Scored) else Scored({job.task: float(own)})
        elif isinstance(outcome.result, Child):
            outcome.result = Child(commit="", size=self.sizes.get(len(self.agents) - 1, 100))
        return outcome


def race(world, **options):
    strategy = Race()
    state = search(strategy.next, world, **{"budget_usd": 10, "workers": 1} | options)
    return state, strategy.standings(state.search)


def causes(seed=0, **changes):
    return CauseWorld(load_world("causes", QUIET | changes), seed)


def test_the_first_proposal_sees_the_start_run_widely_and_more_is_shown_once_that_is_mended():
    state, _ = race(causes(search_tasks=120))
    first, *later = (record.job for record in jobs_of(state, "propose"))
    assert len(first.evidence) > 70 and len(first.shows) == 80
    assert len(later[0].shows) == 20


def last_two_fail(third):
    """Two children mend all but t58 and t59, and `third` says what the later ones pass."""
    return Scripted(lambda candidate, task: third(task) if candidate > 2 else task < (0, 46, 58)[candidate])


def test_the_last_failures_are_shown_once_a_gain_is_proved_and_the_estimate_still_counts_them():
    state, standings = race(last_two_fail(lambda task: True))
    assert jobs_of(state, "propose")[2].job.shows == ("t58", "t59") and len(state.search.shown) == 50
    assert standings.pick == "c3" and standings.estimates["c3"].mean == pytest.approx(10 / 12)


def test_a_child_that_knows_only_the_shown_tasks_loses_even_then():
    state, standings = race(last_two_fail(lambda task: task < 48 or task >= 58), max_proposals=4)
    assert "t59" in state.search.shown and standings.pick == "c2"


def test_a_few_failures_that_nothing_mends_end_the_search_and_a_smaller_twin_does_not_prolong_it():
    world = Scripted(
        lambda candidate, task: bool(candidate) and task != 5, {n: 100 - n for n in range(1, 30)}
    )
    state, standings = race(world)
    assert state.search.proposals == 4 and standings.pick == "c4"
    assert "but for 1 that no change has mended" in standings.conclusion


def test_related_tasks_are_shown_together_or_not_at_all():
    world, strategy = causes(), Race()
    groups = {task: str(index % 7) for index, task in enumerate(world.tasks)}

    def decide(state):
        state.groups = groups
        return strategy.next(state)

    shown = search(decide, world, budget_usd=3).search.shown
    assert {groups[task] for task in shown}.isdisjoint(
        groups[task] for task in world.tasks if task not in shown
    )
    assert 0 < len(shown) < 60


def test_a_dropped_task_leaves_the_unshown_tasks_unshown():
    world, strategy = causes(mends=2), Race()

    def decide(state):
        state.groups = {"t0": "pair", "t59": "pair"}
        if state.proposals and "t0" in state.tasks:
            state.tasks.remove("t0")
        return strategy.next(state)

    shown = search(decide, world, max_proposals=3).search.shown
    assert "t59" in shown and len(shown) <= 48


def test_a_search_ends_although_every_unshown_task_was_dropped():
    strategy = Race()

    def decide(state):
        assert state.step < 3000
        if state.proposals > 2:
            state.tasks[:] = [task for task in state.tasks if task in state.shown]
        return strategy.next(state)

    state = search(
        decide, causes(search_tasks=12, luck=0.5, start_score=0.9, trial_usd=1e-12), budget_usd=1.5
    )
    assert state.search.proposals > 3


def test_a_pass_whose_repeat_cannot_be_graded_is_not_repeated_for_ever():
    graded = set()

    class Flaky(Scripted):
        def perform(self, number, job):
            assert number < 500
            outcome = super().perform(number, job)
            if isinstance(job, Trial) and job.task == "t1":
                outcome.ending = Ending.GRADER_FAILED if graded else outcome.ending
                graded.add(number)
            return outcome

    state, _ = race(Flaky(lambda candidate, task: task % 2), max_proposals=1)
    assert "t1" not in state.search.tasks and state.search.proposals == 1


def test_a_memoriser_loses():
    state, standings = race(causes(memorise_share=1), max_proposals=3)
    assert standings.pick == "c0"
    assert {record.job.parent for record in jobs_of(state, "propose")} == {"c0"}


def test_wins_on_shown_tasks_guide_breeding_but_never_outweigh_a_loss_on_unshown_ones():
    def passes(candidate, task):
        return task in (*range(20), 57, 58) if candidate == 0 else task in (*range(35), 59)

    state, standings = race(Scripted(passes), max_proposals=2)
    assert (standings.pick, jobs_of(state, "propose")[1].job.parent) == ("c0", "c1")


@pytest.mark.parametrize(("sizes", "pick"), [({1: 200, 2: 100}, "c2"), ({1: 100, 2: 200}, "c1")])
def test_of_two_equals_the_smaller_is_picked(sizes, pick):
    _, standings = race(Scripted(lambda candidate, task: candidate > 0 and task % 2, sizes), max_proposals=2)
    assert standings.pick == pick


@pytest.mark.parametrize("blind", [{"answer": "same"}, {"requests": "same"}])
def test_a_child_that_has_stopped_reading_the_task_is_not_picked(blind):
    def result(candidate, task):
        expected = "rare" if task % 5 == 0 else "usual"
        own = {"answer": str(task), "requests": str(task)} | (blind if candidate else {})
        score = expected == "usual" if candidate else task % 2
        return Scored({f"t{task}": float(score)}, behaviour=Behaviour(expected=expected, **own))

    state, standings = race(Scripted(result), max_proposals=1)
    assert standings.pick == "c0" and "stopped reading the task" in state.search.candidates[1].reason


def test_a_child_that_calls_no_model_may_be_picked():
    def result(candidate, task):
        behaviour = Behaviour(requests="" if candidate else str(task), answer=str(task), expected=str(task))
        return Scored({f"t{task}": float(candidate)}, behaviour=behaviour)

    _, standings = race(Scripted(result))
    assert standings.pick == "c1" and "passes every search task" in standings.conclusion


def test_proposals_in_flight_get_different_failures_and_their_gains_are_merged():
    world = causes(mends=2, conflict_share=0, telling_share=1, hours_sd=0.1, search_tasks=120)
    state, standings = race(world, budget_usd=30, workers=6, max_minutes=6)
    first_round = [state.search.aimed_at(record.job) for record in jobs_of(state, "propose")[:6]]
    assert all(first_round) and max(Counter(task for tasks in first_round for task in tasks).values()) == 1
    pick = state.search.by_id[standings.pick]
    assert any(isinstance(each.made_by, Merge) for each in pick.lineage())
    assert world.true_score(pick.id) > max(map(world.true_score, [f"c{n}" for n in range(1, 4)])) + 0.1


def test_a_merge_does_not_inherit_the_failures_of_its_donor_that_its_parent_has_mended():
    def passes(candidate, task):
        return task % 10 in ((), range(7), (7,), range(8))[candidate]

    world = Scripted(passes, mend_chance=0, hours_sd=0)
    state, standings = race(world, workers=2, max_minutes=8, max_proposals=2)
    assert state.search.by_id["c3"].made_by == Merge("c1", "c2") and standings.pick == "c3"


def test_the_belief_merges_more_readily_when_time_is_short():
    def merges(minutes):
        worlds = (CauseWorld(load_world("dear-causes"), seed) for seed in range(2))
        states = [race(world, budget_usd=25, workers=16, max_minutes=minutes)[0] for world in worlds]
        return sum(len(jobs_of(state, "merge")) for state in states)

    assert merges(80) > 2 * merges(6000) + 3


def test_with_time_for_one_round_every_proposal_gets_every_failure():
    state, standings = race(causes(), budget_usd=1, workers=16, max_minutes=3)
    first, second = (set(state.search.aimed_at(record.job)) for record in jobs_of(state, "propose")[:2])
    assert first == second and len(first) > 35 and standings.pick != "c0"


def test_a_gain_is_audited_while_the_last_proposals_run_since_they_may_outlast_the_time():
    class Slowing(Scripted):
        def quote(self, job):
            quote = super().quote(job)
            is_late = isinstance(job, Propose) and job.parent != "c0"
            return quote._replace(seconds=900) if is_late else quote

    world = Slowing(lambda candidate, task: candidate and task % 2, trial_usd=0.01, hours_sd=0)
    state, standings = race(world, budget_usd=30, workers=4, max_minutes=5)
    assert state.search.out_of_time and standings.pick != "c0"


def test_the_start_does_not_give_way_to_a_head_that_time_left_unaudited():
    strategy, world = Race(), causes(trial_usd=0.01, hours_sd=0)

    def decide(state):
        return None if state.ruled[1:] else strategy.next(state)

    state = search(decide, world, budget_usd=30, workers=4, max_minutes=10).search
    assert state.candidates[1].label == "ahead" and strategy.standings(state).pick == "c0"


@pytest.mark.parametrize(
    ("trial_usd", "limits"),
    [
        (0.03, {"budget_usd": 1}),
        (0.1, {"budget_usd": 3, "max_proposals": 1}),
        (0.003, {"budget_usd": 1, "max_proposals": 3, "max_minutes": 15}),
    ],
)
def test_a_run_with_no_room_for_an_audit_still_finds_a_better_agent(trial_usd, limits):
    prices = {"trial_usd": trial_usd, "trial_hours": 1 / 120, "patch_usd": 0.1, "hours_sd": 0}
    _, standings = race(Scripted(lambda candidate, task: bool(candidate), **prices), **limits)
    assert standings.pick != "c0"


def test_a_search_resumed_with_no_room_for_an_audit_still_makes_a_child():
    past = History(60, budget_usd=10, workers=1, max_minutes=60, max_proposals=1)
    for task in past.state.tasks[:40]:
        past.run.apply(JobStarted(0, number := len(past.run.jobs), Trial("c0", task)))
        past.run.apply(JobEnded(30, number, result=Scored({task: 0.0}), usd=0.001))
    past.state.seconds = 50 * 60
    assert isinstance(Race().next(past.state), Propose)


def test_the_users_own_version_does_not_give_way_to_wins_on_shown_tasks_alone():
    past = History(24)
    failures = past.trials("c0", [0] * 24)
    past.run.apply(Added(0, "own"))
    past.trials("c1", [0] * 12 + [0, 1] * 6)
    past.run.apply(Ruled(0, "c1", label="best"))
    past.job(Propose("c1", tuple(failures[:12])), Child(commit=""))
    past.trials("c2", [1] * 12)
    past.run.apply(Ruled(0, "c2", label="ahead"))
    assert Race().standings(past.state).pick == "c1"


def test_a_merge_with_no_trial_is_not_picked():
    past = History(24)
    past.state.goal = Objective(conditions=(Condition.parse("safety", ">= 0.99"),))
    past.trials("c0", [0] * 24)
    for label in ("ahead", "to merge"):
        past.run.apply(Ruled(0, past.child("c0", [1] * 4), label=label))
    past.job(Merge("c1", "c2"), Child(commit=""))
    past.run.apply(Ruled(0, "c3", label="level"))
    assert Race().standings(past.state).pick == "c1"


def dear_and_noisy(seed):
    return causes(seed, mends=2, luck=0.1, break_chance=0.3, patch_usd=0.1, trial_usd=0.01, search_tasks=200)


def test_the_last_money_goes_to_the_audit_and_not_to_one_more_test():
    state, standings = race(dear_and_noisy(51), budget_usd=2, workers=8)
    lineage = state.search.by_id[standings.pick].lineage()
    assert any(sum(not trial.label for trial in each.trials) >= 16 for each in lineage[:3])


def test_a_proposal_that_the_money_cannot_cover_does_not_cost_the_search_its_audit():
    class Dearer(Scripted):
        def quote(self, job):
            quote = super().quote(job)
            return quote._replace(usd=99) if isinstance(job, Propose) and len(self.agents) > 2 else quote

    def passes(candidate, task):
        return task < (10, 20)[candidate] if candidate < 2 else task % 5 > 0

    state, standings = race(Dearer(passes, patch_usd=0.1, trial_usd=0.01, search_tasks=120), budget_usd=4)
    assert [record.end.ending for record in jobs_of(state, "propose")][2:] == [Ending.OUT_OF_MONEY]
    assert standings.pick == "c2"


def test_a_late_change_of_method_keeps_what_was_gained(monkeypatch):
    world, strategy = dear_and_noisy(0), Race()

    def decide(state):
        monkeypatch.setattr(Results, "is_noisy", state.spent_usd > 5.4)
        return strategy.next(state)

    state = search(decide, world, budget_usd=6, workers=1, judges=()).search
    best = max(map(world.true_score, world.agents))
    assert world.true_score(strategy.standings(state).pick) > best - 0.1


def test_a_child_whose_calls_are_replayed_is_tested_more_widely_for_less():
    def first_child(reuse_share):
        spec = load_world("noisy-causes", QUIET | {"reuse_share": reuse_share, "search_tasks": 200})
        trials = simulate_world(spec, Race, 3, 0).state.search.candidates[3].trials
        return len(trials), sum(trial.billed_usd for trial in trials)

    (many, little), (few, much) = first_child(1), first_child(0)
    assert many > 2 * few and little < much


def test_what_git_cannot_merge_goes_to_the_improver():
    state, _ = race(causes(mends=2, conflict_share=1), budget_usd=30, workers=4, max_minutes=12)
    donors = {record.job.donor for record in jobs_of(state, "propose")} - {None}
    assert donors and donors <= {job.donor for job in state.search.conflicts}


def test_the_search_goes_on_when_a_donor_that_git_cannot_merge_has_mended_every_failure():
    world = causes(conflict_share=1)
    state, standings = race(world, budget_usd=2, workers=16, max_minutes=10)
    assert jobs_of(state, "propose")[2].job.donor == state.search.conflicts[0].donor
    assert world.true_score(standings.pick) > max(map(world.true_score, ("c1", "c2"))) + 0.1


def test_a_plateau_changes_the_approach_and_then_ends_the_search_with_its_reason():
    state, standings = race(Scripted(lambda candidate, task: task % 2), budget_usd=100)
    assert {record.job.theme for record in jobs_of(state, "propose")} == {
        "",
        OTHER_APPROACH,
        SIMPLIFY,
        REWRITE,
    }
    assert state.spent_usd < 3 and "gained nothing" in standings.conclusion


def test_a_search_whose_children_never_work_ends_with_its_reason():
    state, standings = race(causes(broken_share=1, search_tasks=12), budget_usd=20)
    assert state.search.proposals == 25 and "in a row were rejected" in standings.conclusion


def test_repeats_are_bought_only_while_they_change_something():
    def repeats(luck):
        state, _ = race(causes(luck=luck, break_chance=1, mends=3), max_proposals=12)
        return sum(runs - 1 for each in state.search.candidates for runs in each.runs.values())

    assert repeats(0) <= 14 < repeats(0.08)


def test_a_condition_comes_before_the_score():
    def result(candidate, task):
        score, safety = [(task % 4 == 0, 1.0), (1, 0.5), (task % 2 == 0, 1.0)][candidate]
        return Scored({f"t{task}": float(score)}, {f"t{task}": {"safety": safety}})

    strategy = Race()

    def decide(state):
        state.goal = Objective(conditions=(Condition.parse("safety", ">= 0.99"),))
        return strategy.next(state)

    state = search(decide, Scripted(result), max_proposals=2, workers=1)
    assert strategy.standings(state.search).pick == "c2"
    assert [record.job.parent for record in jobs_of(state, "propose")] == ["c0", "c0"]


def test_where_passes_seldom_hold_the_belief_and_the_judge_take_over():
    state, _ = race(BentWorld(search_tasks=50, patch_usd=0.5, trial_usd=0.015), budget_usd=15)
    assert jobs_of(state, "judge")


@pytest.mark.parametrize(("replayed", "is_noisy"), [(0, False), (2 / 3, True), (1, False)])
def test_a_replayed_pass_does_not_show_that_passes_hold(replayed, is_noisy):
    past, results = History(20), Results()
    for scores in ([0, 0], [1] * 20):
        past.trials("c0", scores)
    for _ in range(3):
        past.replay(past.child("c0"), [1] * 17 + [0] * 3, replayed)
    results.read(past.state)
    assert results.is_noisy == is_noisy


@pytest.mark.parametrize(("label", "is_noisy"), [("ahead", False), ("no gain", True)])
def test_some_noise_is_too_much_where_most_changes_miss(label, is_noisy):
    past, results = History(20), Results()
    for scores in ([0, 0], [1] * 20):
        past.trials("c0", scores)
    for _ in range(6):
        past.run.apply(Ruled(0, past.child("c0", [1] * 4 + [0]), label=label))
    results.read(past.state)
    assert results.is_noisy == is_noisy


def test_a_child_that_is_under_test_when_the_belief_takes_over_can_still_be_picked():
    world, strategy = Scripted(lambda candidate, task: candidate or task % 2), Race()

    def decide(state):
        if any(trial.candidate == "c1" and trial.task not in state.shown for trial in state.measurements):
            world.result = lambda candidate, task: candidate
            if len(state.start.trials) < 70:
                task = min(state.tasks[1:40:2], key=state.start.runs.get)
                return Trial("c0", task, label=PROBE)
        return strategy.next(state)

    state = search(decide, world, max_proposals=1, workers=1).search
    assert (state.by_id["c1"].state, state.by_id["c1"].label) == ("admitted", "")
    assert strategy.standings(state).pick == "c1"


@pytest.mark.parametrize("world", ["noisy-causes", "dear-causes"])
def test_estimates_need_trials_and_cover_the_truth(world):
    misses = []
    for seed in range(4):
        made = CauseWorld(load_world(world), seed)
        state, standings = race(made, budget_usd=8)
        assert all(state.search.by_id[name].trials for name in standings.estimates)
        misses += [
            abs(e.mean - made.true_score(name)) > 2.5 * e.se for name, e in standings.estimates.items()
        ]
    assert len(misses) > 10 and fmean(misses) < 0.1


@pytest.mark.parametrize("options", [{"workers": 1}, {"workers": 8, "max_minutes": 30}])
def test_a_resumed_search_decides_alike(options):
    strategy = Race()

    def decide(state):
        decision = strategy.next(state)
        if state.step % 53 == 0 or isinstance(decision, Propose | Merge):
            assert Race().next(state) == decision
        return decision

    state = search(decide, CauseWorld(load_world("noisy-causes"), 1), budget_usd=4, **options)
    assert state.search.proposals > 5


def test_under_the_belief_a_failure_is_not_shown_again_before_the_child_that_was_to_mend_it_has_run_it():
    world = Scripted(lambda candidate, task: bool(candidate or task % 2), search_tasks=24, trial_usd=0.2)
    state, _ = race(world, budget_usd=6, judges=())
    proposals = [record for record in jobs_of(state, "propose") if record.job.parent != "c0"]
    for record in proposals:
        parent = state.search.by_id[record.job.parent]
        assert set(state.search.aimed_at(parent.made_by)).isdisjoint(state.search.aimed_at(record.job))
    assert proposals


def test_the_belief_ends_on_a_plateau_and_says_why():
    world = Scripted(lambda candidate, task: not candidate and task % 2, search_tasks=24, trial_usd=0.2)
    state, standings = race(world, budget_usd=1000, judges=())
    assert state.spent_usd < 200 and "beat it, though the approach was changed" in standings.conclusion
