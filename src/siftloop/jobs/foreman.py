"""The coordinator's side of every job: meter it, hand it to a worker, and turn the report into a result."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from siftloop.core.config import Role
from siftloop.core.endings import POLICIES, Ending
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Checked, Child, Compare, Job, Prepare, Propose, Result, Scored, Trial, Voted
from siftloop.core.money import Account
from siftloop.core.sandbox import File, Files
from siftloop.core.search import SearchState
from siftloop.core.tasks import Task
from siftloop.gateway.server import Gateway
from siftloop.jobs.compare import compare
from siftloop.jobs.meter import Meter, metered
from siftloop.jobs.nursery import Nursery
from siftloop.jobs.orders import EditOrder, Report, TrialOrder, Worker

START_CHECK_TASKS = 3
"""A sound agent may crash on one task, so it is broken only if it crashes on all of these."""


@dataclass(slots=True)
class Foreman:
    gateway: Gateway
    worker: Worker
    tasks: Mapping[str, Task]
    search: SearchState
    read_commit: Callable[[str], Awaitable[Files]]
    nursery: Nursery | None = None
    """Needed only where there is proposing or judging."""

    async def perform(self, number: int, job: Job, account: Account) -> JobOutcome:
        async with metered(self.gateway, _role(job), account, dry=isinstance(job, Prepare)) as meter:
            report, result = await self._perform(number, job, meter)
        trace = self.gateway.scrub(msgspec.json.encode(report.trace))
        counts = POLICIES[report.ending].then == "count"
        return JobOutcome(
            number,
            report.ending,
            result if counts else None,
            self._clean(report.detail),
            trace,
            meter.warnings,
        )

    async def _perform(self, number: int, job: Job, meter: Meter) -> tuple[Report, Result | None]:
        match job:
            case Trial():
                commit, ancestor = self.search.by_id[job.candidate].commit, self._ancestor(job.candidate)
                order = TrialOrder(commit=commit, ancestor=ancestor, task=self.tasks[job.task])
                report = await carry_out(self.worker, order, meter)
                return report, Scored(report.items)
            case Prepare():
                tasks = [self.tasks[task] for task in self.search.tasks[:START_CHECK_TASKS]]
                commit, ancestor = self._commit(job.candidate), self._ancestor(job.candidate)
                report = await check_start(self.worker, commit, tasks, meter, ancestor)
                broken = report.ending == Ending.CRASHED
                return report, Checked(self._clean(f"It does not start. {report.detail}") if broken else None)
            case Propose():
                return await self._propose(number, job, meter)
            case Compare():
                return await self._compare(job, meter)

    async def _propose(self, number: int, job: Propose, meter: Meter) -> tuple[Report, Child | None]:
        assert self.nursery
        order = replace(await self.nursery.order(job), ancestor=self._ancestor(job.parent))
        report = await carry_out(self.worker, order, meter)
        if POLICIES[report.ending].then != "count":
            return report, None
        scrub = self.gateway.scrub
        report.files = {name: File(scrub(file.data), file.executable) for name, file in report.files.items()}
        report.detail, report.trace.stdout = self._clean(report.detail), self._clean(report.trace.stdout)
        return report, await self.nursery.child(number, self._commit(job.parent), report)

    async def _compare(self, job: Compare, meter: Meter) -> tuple[Report, Voted]:
        vote = Voted()

        async def ask_judge() -> Report:
            nonlocal vote
            assert self.nursery
            first, second = [await self.read_commit(self._commit(side)) for side in (job.first, job.second)]
            vote = await compare(job, first, second, self.nursery.goal, meter.session.ask)
            return Report()

        report = await meter.watch(ask_judge)
        return report, Voted(vote.winner, self._clean(vote.reasoning))

    def _commit(self, candidate: str) -> str:
        commit = self.search.by_id[candidate].commit
        assert commit, f"{candidate} has no files"
        return commit

    def _ancestor(self, candidate: str) -> str | None:
        """With no nursery, every candidate is a folder that the user named."""
        start = self.search.start
        return start.commit if self.nursery and candidate != start.id else None

    def _clean(self, text: str) -> str:
        return text and self.gateway.scrub_text(text)


async def carry_out(worker: Worker, order: TrialOrder | EditOrder, meter: Meter) -> Report:
    order = replace(order, model=meter.session.model, env=meter.session.env)
    return await meter.watch(lambda: worker.perform(order, meter))


async def check_start(
    worker: Worker, commit: str, tasks: Sequence[Task], meter: Meter, ancestor: str | None = None
) -> Report:
    """Free, under a dry meter: an agent has started once it calls its model, finishes or keeps running."""
    report = Report()
    for task in tasks:
        order = TrialOrder(commit=commit, ancestor=ancestor, task=task, start_only=True)
        report = await carry_out(worker, order, meter)
        if report.ending not in (Ending.CRASHED, Ending.GRADER_FAILED):
            break
    if report.ending in (Ending.TIMED_OUT, Ending.GRADER_FAILED):
        return Report(trace=report.trace)
    return report


def _role(job: Job) -> Role:
    if isinstance(job, Compare):
        return job.judge
    return "improver" if isinstance(job, Propose) else "agent"
