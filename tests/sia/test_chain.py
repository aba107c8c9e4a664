import siftloop
from siftloop.core.endings import Ending
from siftloop.core.jobs import Scored, Trial
from tests.support.project import make_project
from tests.support.searches import BentWorld, jobs_of, search, strategy_named


def run_with_scores(scores, **settings):
    def bend(job, outcome):
        if isinstance(job, Trial):
            score = scores[int(job.candidate[1:])]
            outcome.ending = Ending.CRASHED if score is None else Ending.OK
            outcome.result = Scored({} if score is None else {job.task: score})

    chain = strategy_named("chain", **settings)
    state = search(chain.next, BentWorld(bend, broken_share=0, search_tasks=1))
    return state, chain.standings(state.search).pick


def test_a_worse_generation_is_never_a_parent():
    state, pick = run_with_scores([0.4, 0.6, 0.2, 0.6, 0.9], generations=5)
    assert [record.job.parent for record in jobs_of(state, "propose")] == ["c0", "c1", "c1", "c1"]
    assert pick == "c4"


def test_feedback_also_sees_the_generation_that_just_lost():
    state, _ = run_with_scores([0.4, None, 0.5], generations=3)
    evidence = jobs_of(state, "propose")[1].job.evidence
    assert [state.jobs[number].job.candidate for number in evidence] == ["c0", "c1"]


def test_an_early_crash_does_not_outrank_scores_below_zero():
    assert run_with_scores([None, -30, -20], generations=3)[1] == "c2"


def test_after_meta_the_reference_is_neither_run_nor_the_baseline():
    state, _ = run_with_scores([1, 0.2, 0.3], generations=2, meta="Sort the mail.")
    meta, feedback = (record.job for record in jobs_of(state, "propose"))
    assert "Sort the mail." in meta.theme and not feedback.theme
    assert (state.baseline, state.search.start.trials) == ("c1", [])


def test_it_improves_an_agent_on_a_table(tmp_path):
    config = make_project(tmp_path, rows=6, search={"strategy": "chain", "chain": {"generations": 2}})
    run = siftloop.run(config, tmp_path / "run", overrides=["tasks.holdout=0"])
    assert [candidate.score for candidate in run.candidates] == [4 / 6, 1]
