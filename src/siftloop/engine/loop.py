"""The one loop: ask for a job whenever a slot is free, and journal what comes of it."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from functools import partial

from siftloop.core import events as ev
from siftloop.core.endings import POLICIES, Ending, Sequel, sequel
from siftloop.core.executor import Executor, JobOutcome
from siftloop.core.jobs import Job, Propose, Scored, Trial, Try
from siftloop.core.money import Wait, covers
from siftloop.core.search import SearchState
from siftloop.core.state import JobRecord, RunState
from siftloop.core.strategy import Decision, Ruling
from siftloop.engine.caps import JobCaps
from siftloop.engine.ledger import JobAccount, Ledger
from siftloop.engine.stalls import longest_wait, repeated_failure, silence_past_the_limit
from siftloop.store.journal import Journal

Decide = Callable[[SearchState], Decision | None]

FIRST_BACKOFF_S = 1.0
LONGEST_BACKOFF_S = 30.0
MOST_WARNINGS = 100
MOST_DROPPED_IN_A_ROW = 3


class Engine:
    def __init__(self, state: RunState, journal: Journal | None, executor: Executor) -> None:
        self.state = state
        self.halt: tuple[ev.Halt, str] | None = None
        """Why no more jobs may start, if the run was paused or interrupted."""
        self.needed_budget_usd: float | None = None
        self._journal = journal
        self._executor = executor
        self._epoch = executor.now() - state.seconds
        self._ledger = Ledger(
            state.spent_usd,
            self._limit_usd,
            self._allow,
            unconfirmed_usd=state.unconfirmed_usd,
            budget_usd=state.limits.budget_usd,
        )
        self._accounts: dict[int, JobAccount] = {}
        self._caps = JobCaps(state, self._accounts)
        self._attempts: Counter[int] = Counter()
        self._to_restart = deque(state.unfinished)
        self._tries: dict[int, asyncio.Future[JobRecord]] = {}
        self._out_of_money = False
        self._stop_now = False
        self._has_scored = False
        self._dropped_in_a_row: set[str] = set()

    async def drive(self, decide: Decide, each_turn: Callable[[], None] | None = None) -> None:
        """Run one phase: until nothing runs and `decide` names nothing that can be paid for."""
        self._out_of_money = False
        try:
            while not self._stop_now:
                if unaffordable := self._caps.why_unaffordable():  # The running jobs would only spend more.
                    self.pause(*unaffordable)
                    break
                self._fill_slots(decide)
                if each_turn:
                    each_turn()
                self.flush()
                if not self._accounts:
                    break
                for outcome in await self._executor.collect():
                    self._finish(outcome)
                if silence := silence_past_the_limit(self.state, self.now(), self._accounts.values()):
                    await self._give_up(silence)
        finally:
            await self._cancel_running()
            self.flush()

    async def run_try(self, job: Try) -> JobRecord:
        """Outside the slots, since the proposal that waits for it holds one."""
        number = len(self.state.jobs)
        self._tries[number] = asyncio.get_running_loop().create_future()
        self._start(number, job)
        return await asyncio.shield(self._tries[number])

    def pause(self, why: str, needed_budget_usd: float | None = None) -> None:
        """Start no more jobs. An earlier reason to halt stands."""
        if not self.halt:
            self.halt, self.needed_budget_usd = ("paused", why), needed_budget_usd

    def interrupt(self) -> None:
        """The first call lets running jobs finish; the second stops them now."""
        self._stop_now = self.halt is not None and self.halt[0] == "interrupted"
        self.halt = ("interrupted", "Interrupted.")

    @property
    def spent_usd(self) -> float:
        """With what the running jobs have spent so far."""
        return self._ledger.spent_usd

    @property
    def running(self) -> list[int]:
        return list(self._accounts)

    @property
    def longest_wait(self) -> Wait | None:
        return longest_wait(self._accounts.values())

    def open_account(self, cap_usd: float) -> JobAccount:
        """For a call that is no job's."""
        return JobAccount(self._ledger, cap_usd)

    def now(self) -> float:
        return self._executor.now() - self._epoch

    def record(self, event: ev.Event) -> None:
        self.state.apply(event)
        if self._journal:
            self._journal.append(event)

    def warn(self, text: str) -> None:
        if text not in self.state.warnings and len(self.state.warnings) < MOST_WARNINGS:
            self.record(ev.Warned(self.now(), text))

    def flush(self) -> None:
        if self._journal:
            self._journal.commit()

    def _fill_slots(self, decide: Decide) -> None:
        state = self.state
        while len(self._accounts) < state.limits.workers and not self.halt:
            if self._to_restart:
                number = self._to_restart.popleft()
                if isinstance(state.unfinished[number], Try):  # Whoever asked for it is gone.
                    self.record(ev.JobEnded(self.now(), number, Ending.LOST, "drop", detail="Stopped."))
                else:
                    self._start(number, state.unfinished[number])
            elif self._out_of_money or (decision := decide(state.search)) is None:
                return
            elif isinstance(decision, Ruling):
                self.record(ev.Ruled(self.now(), *decision))
            elif self._may_start(decision):
                self._start(len(state.jobs), decision)
            else:
                return

    def _may_start(self, job: Job) -> bool:
        search, kind = self.state.search, job.kind
        if not self.state.searching:
            return True
        if search.out_of_time or (isinstance(job, Propose) and not search.can_propose):
            return False
        return covers(search.remaining_usd, search.price(kind))

    def _start(self, number: int, job: Job, delay_s: float = 0.0) -> None:
        repeat = self.state.next_repeat(job) if number == len(self.state.jobs) else None
        self.record(ev.JobStarted(self.now(), number, job, repeat))
        cap_usd, must_wait = partial(self._caps.cap_usd, job), partial(self._caps.must_wait, number)
        account = self._accounts[number] = JobAccount(self._ledger, cap_usd, must_wait)
        self._executor.submit(number, job, account, delay_s)

    def _finish(self, outcome: JobOutcome) -> None:
        number = outcome.number
        job, earlier = self.state.unfinished[number], self._attempts[number]
        then = self._sequel(outcome)
        if isinstance(job, Trial) and then == "count":
            self._has_scored, self._dropped_in_a_row = True, set()
        self._record_end(outcome, then)
        for warning in outcome.warnings:
            self.warn(warning)
        if then == "retry":
            self._attempts[number] += 1
            self._start(number, job, min(FIRST_BACKOFF_S * 2**earlier, LONGEST_BACKOFF_S))
        elif then == "pause":
            self.pause(outcome.detail)
        elif then == "stop":
            self._run_short(job, outcome.detail)
        elif then == "count" and outcome.ending == Ending.UNGRADABLE:
            self.warn(f"A child's answer could not be graded, and ranks as a failure: {outcome.detail}")
        elif then == "drop" and isinstance(job, Trial):
            self._dropped_in_a_row.add(job.task)
            self.warn(f"Task {job.task} could not be graded and was left out: {outcome.detail}")
        elif isinstance(job, Propose) and (failure := repeated_failure(self.state)):
            self.pause(failure)

    def _sequel(self, outcome: JobOutcome) -> Sequel:
        """The failure table's word, unless the rest of the run shows that it does not fit."""
        earlier, kind = self._attempts[outcome.number], self.state.plan.kind
        if kind == "check":  # It is there to report a fault, not to wait one out.
            return POLICIES[outcome.ending].then
        then = sequel(outcome.ending, earlier)
        if then == "retry" and self.halt:
            return "pause"
        if then == "pause" and earlier and self._fails_alone(outcome.number):
            return "drop"
        if then == "drop" and outcome.ending == Ending.UNGRADABLE and self._is_childs_trial(outcome.number):
            return "count"  # As a failure. Otherwise a child could rid the search of any task that it fails.
        # A grader that fails on task after task is down. Only a search can be resumed once it is up.
        is_down = len(self._dropped_in_a_row) >= MOST_DROPPED_IN_A_ROW and kind == "search"
        return "pause" if then == "drop" and is_down else then

    def _is_childs_trial(self, number: int) -> bool:
        """In the search. The verdict has its own rule for answers with no score."""
        job = self.state.unfinished[number]
        return self.state.searching and isinstance(job, Trial) and job.candidate != self.state.baseline

    def _fails_alone(self, number: int) -> bool:
        """A trial that paused an earlier sitting too, while others now work, would block every resume."""
        record = self.state.jobs[number]
        return isinstance(record.job, Trial) and record.attempts > self._attempts[number] and self._has_scored

    def _run_short(self, job: Job, detail: str) -> None:
        """The money has ended, unless a new child asked for a call that most of the budget cannot cover."""
        search = self.state.search
        child = search.by_id[job.candidate] if isinstance(job, Trial) and self.state.searching else None
        if child and child.parent and not child.trials and search.remaining_usd > search.budget_usd / 2:
            self.record(ev.Ruled(self.now(), child.id, f"The budget cannot afford it. {detail}"))
        elif not isinstance(job, Propose):  # The children that are paid for still get their trials.
            self._out_of_money = True

    def _record_end(self, outcome: JobOutcome, then: Sequel) -> None:
        account = self._accounts.pop(outcome.number)
        trace = self._journal.add_blob(outcome.trace) if self._journal and outcome.trace else None
        result = Scored() if outcome.ending == Ending.UNGRADABLE else outcome.result
        end = ev.JobEnded(
            self.now(),
            outcome.number,
            outcome.ending,
            then,
            result if then == "count" else None,
            account.spent_usd,
            outcome.detail,
            trace,
            account.saved_usd,
            account.unconfirmed_usd,
        )
        self.record(end)
        self._caps.note(self.state.jobs[outcome.number].job, end)
        self._ledger.wake()
        if then != "retry" and (waiting := self._tries.pop(outcome.number, None)):
            waiting.set_result(self.state.jobs[outcome.number])

    async def _give_up(self, why: str) -> None:
        """A search has what it needs for a verdict, but a verdict needs its trials."""
        self.warn(why)
        if not self.state.searching:
            self.pause(why)
        await self._cancel_running("pause" if self.halt else "stop")

    async def _cancel_running(self, then: Sequel = "pause") -> None:
        while running := list(self._accounts):  # A proposal may start a try while it is being stopped.
            await self._executor.cancel()
            for number in running:
                self._record_end(JobOutcome(number, Ending.LOST, detail="Stopped."), then)

    def _limit_usd(self) -> float:
        return self.state.search.budget_usd if self.state.searching else self.state.limits.budget_usd

    def _allow(self, total_usd: float) -> None:
        if self._journal:
            self.record(ev.Allowed(self.now(), total_usd))
            self.flush()
