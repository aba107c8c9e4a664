"""The engine, the fold and the verdict together, on an executor whose jobs end as a test says."""

import asyncio
import heapq
import random

import pytest

from siftloop.core.endings import Ending
from siftloop.core.errors import OutOfMoneyError
from siftloop.core.events import Began, Limits, Plan, Resumed, Standings
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Child, Propose, Scored, Trial, Try
from siftloop.core.state import RunState
from siftloop.engine.loop import Engine
from siftloop.engine.phases import search_and_confirm

SEARCH, HELD_OUT = ("s0", "s1", "s2"), tuple(f"h{n}" for n in range(20))


class Scripted:
    def __init__(self, trial, usd=lambda job: 1.0, seconds=lambda job: 1.0):
        self.trial, self.usd, self.seconds = trial, usd, seconds
        self.clock, self.queue, self.started = 0.0, [], []

    def now(self):
        return self.clock

    def submit(self, number, job, account, delay_s=0.0):
        self.started.append((self.clock + delay_s, job))
        heapq.heappush(self.queue, (self.clock + delay_s + self.seconds(job), number, job, account))

    async def collect(self):
        self.clock, number, job, account = heapq.heappop(self.queue)
        try:
            await account.reserve(usd := self.usd(job))
        except OutOfMoneyError as error:
            return [JobOutcome(number, Ending.OUT_OF_MONEY, detail=str(error))]
        account.settle(usd, usd)
        got = Child("commit") if isinstance(job, Propose) else self.trial(job)
        if isinstance(got, Ending):
            return [JobOutcome(number, got, Scored(), "the cause")]
        if not isinstance(got, Child | Scored):
            got = Scored(got if isinstance(got, dict) else {job.task: got})
        return [JobOutcome(number, result=got)]

    async def cancel(self):
        self.queue.clear()


class OneChild:
    """Makes one child, tries both on every task, and picks the child."""

    def __init__(self, children=1):
        self.children = children

    def next(self, state):
        if state.proposals < self.children:
            return Propose("c0")
        usable = [c for c in state.candidates if c.state != "rejected"]
        return next((Trial(c.id, t) for c in usable for t in state.tasks if t not in c.runs), None)

    def standings(self, state):
        return Standings(state.candidates[-1].id)


def new_state(budget=1000, workers=2, **plan):
    plan = Plan(**{"strategy": "test", "tasks": SEARCH, "held_out": HELD_OUT} | plan)
    return RunState(Began(0, plan, Limits(budget_usd=budget, max_job_usd=budget, workers=workers), "start"))


async def run(executor, state=None, each_turn=lambda engine: None, children=1, **options):
    engine = Engine(state or new_state(**options), None, executor)
    await search_and_confirm(engine, OneChild(children), lambda: each_turn(engine))
    return engine.state


async def run_again(executor, state):
    """The search is reopened, and makes one more child."""
    state.apply(Resumed(state.seconds, state.limits, reopened=True))
    await run(executor, state, children=state.search.proposals + 1)


def child_wins(job):
    return float(job.candidate == "c1")


async def test_no_slot_waits_for_a_slow_job():
    executor = Scripted(child_wins, seconds=lambda job: 100 if isinstance(job, Propose) else 1)
    await run(executor)
    assert [at for at, _ in executor.started[:4]] == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("trial", "plan", "outcome", "gain"),
    [
        (child_wins, {}, "better", 1),
        (child_wins, {"lower_is_better": True}, "worse", -1),
        (lambda job: 0.5, {}, "inconclusive", 0),
        (child_wins, {"held_out": ()}, "unconfirmed", None),
        # On an open scale, a crash must not pass for the perfect error of 0.
        (
            lambda job: Ending.CRASHED if job.candidate == "c1" else 30.0,
            {"lower_is_better": True},
            "inconclusive",
            0,
        ),
    ],
)
async def test_verdicts(trial, plan, outcome, gain):
    state = await run(Scripted(trial), **plan)
    assert (state.state, state.verdict.outcome, state.verdict.gain) == ("finished", outcome, gain)


@pytest.mark.parametrize(
    ("executor", "plan", "cause"),
    [
        (Scripted(child_wins), {"held_out": ()}, "No task was held out"),
        (Scripted(child_wins, usd=lambda job: 5000 if job.kind == "verdict" else 1), {}, "No money was left"),
        (
            Scripted(lambda job: Ending.GRADER_FAILED if job.held_out else 1.0),
            {"held_out": HELD_OUT[:2]},
            "could be graded",
        ),
    ],
)
async def test_an_unconfirmed_verdict_names_its_cause(executor, plan, cause):
    verdict = (await run(executor, **plan)).verdict
    assert verdict.outcome == "unconfirmed" and cause in verdict.reason


async def test_a_crash_before_the_first_score_on_an_open_scale_is_not_the_best_result():
    errors = {"s0": Ending.CRASHED, "s1": 30.0, "s2": 50.0}
    state = await run(Scripted(lambda job: errors[job.task]), workers=1, held_out=(), lower_is_better=True)
    assert [state.objective.orient(trial.score) for trial in state.search.start.trials] == [50, 30, 50]
    assert state.objective.orient(state.search.start.score) == pytest.approx(130 / 3)


async def test_repeats_are_averaged_and_the_task_stays_the_unit():
    state = await run(Scripted(child_wins), held_out=HELD_OUT[:4], repeats=5)
    assert state.spent_by["verdict"] == 40
    assert (state.verdict.tasks, state.verdict.outcome) == (4, "inconclusive")


async def test_the_verdict_is_sized_to_the_money_before_it_begins():
    state = await run(Scripted(child_wins), budget=25)
    assert state.looks[0].tasks == HELD_OUT[:8]
    assert (state.verdict.tasks, state.spent_usd) == (8, 23)


async def test_a_quarter_of_the_budget_is_kept_from_the_search():
    state = await run(Scripted(child_wins), budget=40, tasks=tuple(f"s{n}" for n in range(99)))
    assert state.spent_usd - state.spent_by["verdict"] == 30


async def test_sealed_items_reach_the_verdict_and_never_the_search():
    def trial(job):
        return {"open": 0.25} | {f"sealed{n}": child_wins(job) for n in range(10)}

    sealed = frozenset(f"sealed{n}" for n in range(10))
    state = await run(Scripted(trial), tasks=("set",), held_out=("set",), sealed_items=sealed)
    assert [m.score for m in state.search.measurements] == [0.25, 0.25]
    assert (state.verdict.outcome, state.verdict.tasks, state.verdict.gain) == ("better", 10, 1)


@pytest.mark.parametrize(
    ("losses", "saving", "outcome"), [(0, 0.5, "cheaper"), (4, 0.5, "inconclusive"), (0, 0, "inconclusive")]
)
async def test_cheaper_needs_both_the_saving_and_the_score(losses, saving, outcome):
    held_out = tuple(f"h{n}" for n in range(200))
    executor = Scripted(
        lambda job: float(job.candidate == "c0" or job.task not in held_out[:losses]),
        usd=lambda job: 1 - saving * (getattr(job, "candidate", "") == "c1"),
    )
    assert (await run(executor, held_out=held_out, objective="cost")).verdict.outcome == outcome


async def test_cheaper_takes_enough_ties_to_rule_out_a_loss_at_half_the_level():
    executor = Scripted(lambda job: 1.0, usd=lambda job: 0.5 if getattr(job, "candidate", "") == "c1" else 1)
    state = await run(executor, held_out=tuple(f"h{n}" for n in range(180)), objective="cost")
    assert (state.verdict.tasks, state.verdict.outcome) == (180, "inconclusive")
    assert "saving is clear" in state.verdict.reason and "search.tolerance = 0.02" in state.verdict.reason


async def test_tasks_after_one_that_the_money_did_not_finish_do_not_count():
    def usd(job):
        return 5000 if job.kind == "verdict" and (job.candidate, job.task) == ("c1", "h3") else 1

    state = await run(Scripted(child_wins, usd), workers=2 * len(HELD_OUT))
    assert ("c1", HELD_OUT[-1]) in state.held_out
    assert state.verdict.tasks == 3


async def test_the_worlds_faults_are_retried_with_back_off_and_never_scored():
    faults = [Ending.PROVIDER_DOWN, Ending.SANDBOX_FAILED, Ending.LOST]
    executor = Scripted(lambda job: faults.pop() if faults else 1.0)
    state = await run(executor, workers=1, held_out=())
    assert [at for at, job in executor.started if job == Trial("c0", "s0")] == [1, 3, 6, 11]
    assert [m.score for m in state.search.measurements] == [1] * 6
    assert state.spent_usd == 10


async def test_a_lasting_outage_pauses_and_a_resume_runs_only_what_is_missing():
    state = await run(Scripted(lambda job: Ending.PROVIDER_DOWN if job.task == "h3" else child_wins(job)))
    assert (state.state, state.reason, state.verdict) == ("paused", "the cause", None)
    state.apply(Resumed(state.seconds, state.limits))
    await run(Scripted(child_wins), state)
    assert len(state.jobs) == 1 + 2 * len(SEARCH + HELD_OUT)
    assert (state.verdict.tasks, state.verdict.level) == (20, 0.05)


async def test_one_trial_that_the_provider_always_fails_cannot_block_a_run_for_good():
    def trial(job):
        return Ending.PROVIDER_DOWN if job == Trial("c1", "h0", held_out=True) else child_wins(job)

    state = await run(Scripted(trial))
    assert state.state == "paused"
    state.apply(Resumed(state.seconds, state.limits))
    await run(Scripted(trial), state)
    assert (state.state, state.verdict.tasks) == ("finished", 19)


async def test_each_further_look_halves_the_level():
    executor = Scripted(lambda job: int(job.candidate[1:]) / 4)
    state = await run(executor)
    for _ in range(2):
        await run_again(executor, state)
    assert (state.pick, state.verdict.level) == ("c3", 0.0125)
    assert state.verdict.total_error == pytest.approx(0.0875)
    assert state.spent_by["verdict"] == 80


async def test_a_search_that_finds_nothing_better_keeps_its_verdict_for_free():
    executor = Scripted(lambda job: float(job.candidate != "c0"))
    state = await run(executor, held_out=HELD_OUT[:6])
    first = state.verdict
    for _ in range(3):
        await run_again(executor, state)
    assert (first.outcome, state.pick, state.verdict, state.spent_by["verdict"]) == (
        "better",
        "c1",
        first,
        12,
    )


async def test_a_later_pick_that_is_not_confirmed_does_not_displace_one_that_is():
    def trial(job):
        return {"c0": 0, "c1": 0.5, "c2": 0 if job.held_out else 1}[job.candidate]

    state = await run(Scripted(trial))
    await run_again(Scripted(trial), state)
    assert (state.pick, state.verdict.outcome, state.verdict.gain) == ("c1", "better", 0.5)
    assert "found c2" in state.verdict.reason and state.verdict.total_error == pytest.approx(0.075)


async def test_more_money_gives_an_inconclusive_pick_another_look_only_if_it_buys_more():
    state = await run(Scripted(child_wins), budget=16)
    assert (state.verdict.outcome, state.verdict.tasks) == ("inconclusive", 4)
    for budget, expected in ((17, ("inconclusive", 4, 0.05)), (100, ("better", 20, 0.025))):
        state.apply(Resumed(state.seconds, Limits(budget_usd=budget, max_job_usd=9), reopened=True))
        await run(Scripted(child_wins), state)
        assert (state.verdict.outcome, state.verdict.tasks, state.verdict.level) == expected


async def test_a_limit_that_may_be_raised_leaves_half_of_the_money():
    state = new_state(200, held_out=tuple(f"h{n}" for n in range(500)))
    state.apply(Resumed(0, Limits(budget_usd=200, max_job_usd=9, max_proposals=1)))
    await run(Scripted(lambda job: 0.5), state)
    assert 80 < state.spent_by["verdict"] <= 100


async def test_a_clear_gain_on_many_tasks_stops_early():
    state = await run(Scripted(child_wins), budget=1e6, held_out=tuple(f"h{n}" for n in range(50_000)))
    assert (state.verdict.outcome, state.verdict.tasks) == ("better", 40)
    assert state.spent_by["verdict"] <= 82 and not state.unfinished


@pytest.mark.parametrize(("plan", "repeats"), [({"choose_repeats": True}, {4, 8, 16}), ({"repeats": 2}, {2})])
async def test_spare_money_buys_repeats_of_noisy_agents_unless_the_user_set_them(plan, repeats):
    rng = random.Random(0)
    executor = Scripted(
        lambda job: float(rng.random() < 0.5 + 0.15 * child_wins(job)), seconds=lambda job: 0.01
    )
    verdict = (await run(executor, budget=1e4, **plan)).verdict
    assert verdict.repeats in repeats and (verdict.outcome == "better") == (repeats != {2})


async def test_repeats_end_once_they_change_nothing():
    executor = Scripted(lambda job: child_wins(job) * (job.task in HELD_OUT[:6]))
    verdict = (await run(executor, choose_repeats=True)).verdict
    assert (verdict.outcome, verdict.repeats) == ("better", 2)


async def test_related_tasks_are_one_piece_of_evidence():
    groups = {task: f"customer {n % 4}" for n, task in enumerate(HELD_OUT)}
    verdict = (await run(Scripted(child_wins), groups=groups)).verdict
    assert (verdict.outcome, verdict.tasks, verdict.groups, verdict.gain) == ("inconclusive", 20, 4, 1)


async def test_a_few_large_groups_share_the_money():
    groups = {f"h{n}": f"customer {n % 8}" for n in range(4000)}
    verdict = (await run(Scripted(child_wins), budget=100, held_out=tuple(groups), groups=groups)).verdict
    assert (verdict.outcome, verdict.groups) == ("better", 8)


@pytest.mark.parametrize(("tripped", "outcome"), [("c1", "inconclusive"), ("c0", "better")])
@pytest.mark.parametrize("ending", [Ending.GRADER_FAILED, Ending.UNGRADABLE])
async def test_tripping_the_grader_does_not_pay(tripped, outcome, ending):
    def trial(job):
        if job.task in HELD_OUT[::3]:
            return ending if job.candidate == tripped else 1.0
        return 0.5 + child_wins(job) / 2

    verdict = (await run(Scripted(trial), workers=1)).verdict
    assert (verdict.outcome, verdict.tasks, verdict.gain) == (outcome, 13, 0.5)
    assert (
        (verdict.interval[0] <= 0) == ("could not be graded" in (verdict.reason or "")) == (tripped == "c1")
    )


@pytest.mark.parametrize(
    ("usd", "trial", "kept"), [(0, child_wins, 0), (1, child_wins, 100), (1, bool, 2500)]
)
async def test_the_search_leaves_the_verdict_only_what_the_gain_needs(usd, trial, kept):
    search, held_out = (tuple(f"{side}{n}" for n in range(1000)) for side in "sh")
    executor = Scripted(lambda job: float(trial(job)), usd=lambda job: usd)
    state = await run(executor, budget=1e4, tasks=search[:50], held_out=held_out)
    assert 1e4 - state.search.budget_usd == pytest.approx(kept)


async def test_a_task_whose_grader_keeps_failing_is_left_out():
    state = await run(Scripted(lambda job: Ending.GRADER_FAILED if job.task in ("s1", "h1") else 1.0))
    assert {m.task for m in state.search.measurements} == {"s0", "s2"}
    assert state.verdict.tasks == 19
    assert len(state.warnings) == 2


@pytest.mark.parametrize(("tripped", "tasks", "scores"), [("c1", 20, (1, 0.5)), ("c0", 18, (1, 1))])
async def test_only_the_starts_ungradable_answer_takes_a_task_out_of_the_search(tripped, tasks, scores):
    trips = HELD_OUT[: 10 if tripped == "c1" else 2]
    executor = Scripted(
        lambda job: Ending.UNGRADABLE if job.candidate == tripped and job.task in trips else 1
    )
    state = await run(executor, tasks=HELD_OUT, held_out=(), workers=1)
    assert (state.state, len(state.search.tasks)) == ("finished", tasks)
    assert tuple(each.score for each in state.search.candidates) == scores
    assert "the cause" in state.warnings[0]


async def test_a_grader_that_fails_on_every_task_pauses_the_run():
    state = await run(Scripted(lambda job: Ending.GRADER_FAILED), tasks=HELD_OUT, held_out=())
    assert (state.state, len(state.search.tasks)) == ("paused", 17)


async def test_a_child_that_asks_for_more_than_the_budget_does_not_end_the_search():
    executor = Scripted(child_wins, usd=lambda job: 1e6 if getattr(job, "candidate", "") == "c1" else 1)
    state = await run(executor, workers=1)
    assert "cannot afford" in state.search.by_id["c1"].reason
    assert not state.search.by_id["c1"].trials


@pytest.mark.parametrize(("presses", "ended"), [(1, 2), (2, 1)])
async def test_the_first_interrupt_lets_jobs_finish_and_the_second_does_not(presses, ended):
    def press(engine):
        for _ in range(presses if not engine.halt else 0):
            engine.interrupt()

    state = await run(Scripted(child_wins), each_turn=press)
    assert state.state == "interrupted"
    assert sum(job.end is not None for job in state.jobs) == ended


async def test_a_try_that_starts_while_its_proposal_is_being_stopped_is_stopped_too():
    class Late(Scripted):
        async def collect(self):
            engine.interrupt()
            engine.interrupt()
            return []

        async def cancel(self):
            await super().cancel()
            if not asked:
                asked.append(asyncio.ensure_future(engine.run_try(Try(0, "copy", "s0"))))
                await asyncio.sleep(0)

    limits = Limits(budget_usd=10, max_job_usd=10, workers=1)
    state, executor, asked = (
        RunState(Began(0, Plan(strategy="test", tasks=SEARCH), limits, "c")),
        Late(None),
        [],
    )
    engine = Engine(state, None, executor)
    await engine.drive(OneChild().next)
    assert (await asked[0]).attempts == 1 and not executor.queue
