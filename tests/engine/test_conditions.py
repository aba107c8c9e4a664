"""`search.require` in the engine's pick and in the verdict."""

import pytest

from siftloop.core.endings import Ending
from siftloop.core.jobs import Scored
from siftloop.core.objective import Condition
from tests.engine.test_loop import HELD_OUT, Scripted, run

SAFE = (Condition.parse("safety", ">= 0.99"),)


def graded(job, score, safety):
    return Scored({job.task: score}, {job.task: {"safety": safety}})


async def test_a_pick_that_breaks_a_condition_gives_way_to_the_best_that_does_not():
    def trial(job):
        return graded(job, int(job.candidate[1:]) / 3, float(job.candidate != "c3"))

    state = await run(Scripted(trial), children=3, conditions=SAFE)
    assert (state.pick, state.verdict.outcome) == ("c2", "better")
    assert "its mean is 0" in state.search.broken_condition(state.search.by_id["c3"])
    assert state.verdict.metrics == {"safety": {"before": 1, "after": 1}}


@pytest.mark.parametrize("lapse", ["unsafe", "ungradable"])
async def test_a_gain_that_breaks_a_condition_on_one_held_out_task_is_not_better(lapse):
    held_out = tuple(f"h{n}" for n in range(90))

    def trial(job):
        slips = (job.candidate, job.task) == ("c1", "h80")
        if slips and lapse == "ungradable":
            return Ending.GRADER_FAILED
        return graded(job, float(job.candidate == "c1"), float(not slips))

    verdict = (await run(Scripted(trial), held_out=held_out, conditions=SAFE)).verdict
    assert (verdict.outcome, verdict.unmet) == ("inconclusive", ["safety"]) and verdict.interval[0] > 0


@pytest.mark.parametrize("metric", ["usd", "seconds"])
async def test_cost_and_time_need_no_grader(metric):
    executor = Scripted(
        lambda job: float(job.candidate == "c1"),
        **{metric: lambda job: 1 + 2 * (getattr(job, "candidate", "") == "c1")},
    )
    state = await run(executor, conditions=(Condition.parse(metric, "<= 2"),))
    assert (state.pick, state.verdict.outcome) == ("c0", "unchanged")


async def test_a_metric_that_the_grader_never_gives_pauses_the_search():
    state = await run(Scripted(lambda job: graded(job, 1.0, 1.0)), conditions=(Condition("saftey", ">", 0),))
    assert state.state == "paused" and "Did you mean 'safety'" in state.reason


async def test_slices_stand_before_and_after():
    slices = {task: "ab"[n % 2] for n, task in enumerate(HELD_OUT)}
    executor = Scripted(lambda job: float((job.candidate == "c1") == (slices.get(job.task) != "b")))
    verdict = (await run(executor, slices=slices)).verdict
    assert verdict.slices == {"a": {"before": 0, "after": 1}, "b": {"before": 1, "after": 0}}


@pytest.mark.parametrize("text", ["0.99", "=> 1", ">= 99%", ">= 0,99", "<= nan", "< 1e999", ""])
def test_a_condition_that_could_be_misread_is_refused(text):
    with pytest.raises(ValueError, match="plain number"):
        Condition.parse("safety", text)
