"""One real job: it gets its sessions, goes to the file of its kind, and comes back clean."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec

from siftloop.core.config import Role
from siftloop.core.endings import POLICIES, Ending
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Compare, Job, Merge, Prepare, Propose, Scored, Trial, Try
from siftloop.core.money import Account
from siftloop.core.search import START, SearchState
from siftloop.core.state import RunState
from siftloop.core.tasks import Task
from siftloop.gateway.draw import Draw, Scope
from siftloop.gateway.replies import ReplyStore
from siftloop.gateway.server import Gateway
from siftloop.jobs.behaviour import behaviour_of
from siftloop.jobs.judge import run_comparison
from siftloop.jobs.propose import Proposer
from siftloop.jobs.sessions import JobSessions, open_sessions
from siftloop.jobs.trial import START_CHECK_TASKS, TrialOrder, check_start, run_trial
from siftloop.jobs.worker import ReadCommit, Report, Worker

STEADY_TRIALS = 8


@dataclass(slots=True)
class JobRunner:
    gateway: Gateway
    worker: Worker
    tasks: Mapping[str, Task]
    state: RunState
    read_commit: ReadCommit
    replies: ReplyStore
    proposer: Proposer | None = None
    """Needed only where there is proposing or judging."""
    grades_time: bool = False

    def __post_init__(self) -> None:
        if self.proposer:
            self.gateway.start_fields.earlier_calls = self.proposer.start_calls

    @property
    def _search(self) -> SearchState:
        return self.state.search

    async def perform(self, number: int, job: Job, account: Account) -> JobOutcome:
        dry, own = isinstance(job, Prepare), self._runs_the_users_agent(job)
        async with open_sessions(self.gateway, _role(job), account, dry=dry, own=own) as sessions:
            draw = sessions.main.draw = self._draw(number, job)
            report = await self._perform(number, job, sessions)
        trace = self.gateway.scrub(msgspec.json.encode(report.trace))
        result = report.result if POLICIES[report.ending].then == "count" else None
        if isinstance(result, Scored) and job.kind == "trial":
            result = msgspec.structs.replace(result, behaviour=behaviour_of(report.trace, report.detail))
            if draw:
                name, share = draw.count(number)
                result = msgspec.structs.replace(result, draw=name, replayed=share, skipped_s=draw.skipped_s)
        return JobOutcome(number, report.ending, result, report.detail, trace, sessions.warnings)

    def _draw(self, number: int, job: Job) -> Draw | None:
        """Only real time shows whether an agent would have waited for a reply, or overlapped two."""
        if not (self.state.limits.reuse and isinstance(job, Trial | Try)):
            return None
        scope = Scope(job.task, self.state.jobs[number].repeat, job.kind == "verdict")
        is_timed = self.grades_time or any(each.metric == "seconds" for each in self.state.plan.conditions)
        return Draw(self.replies, scope, keeps_time=scope.held_out or is_timed)

    async def _perform(self, number: int, job: Job, sessions: JobSessions) -> Report:
        match job:
            case Trial():
                commit, ancestor = self._commit(job.candidate), self._ancestor(job.candidate)
                return await self._run(commit, ancestor, job.task, sessions)
            case Prepare():
                tasks = [self.tasks[task] for task in self._tasks_to_start_on(job.candidate)]
                commit, ancestor = self._commit(job.candidate), self._ancestor(job.candidate)
                return await check_start(commit, tasks, self.worker, sessions, ancestor)
            case Propose():
                assert self.proposer
                return await self.proposer.propose(number, job, self.worker, sessions)
            case Merge():
                assert self.proposer
                return await self.proposer.merge(number, job)
            case Try():
                proposal = self._search.running.get(job.proposal)
                parent = self._search.by_id[proposal.parent if isinstance(proposal, Propose) else START]
                return await self._run(
                    job.commit, self._search.own_version(parent).commit, job.task, sessions
                )
            case Compare():
                assert self.proposer
                first, second = [await self.read_commit(self._commit(id)) for id in (job.first, job.second)]
                return await run_comparison(job, first, second, self.proposer.goal, sessions)

    async def _run(self, commit: str, ancestor: str | None, task: str, sessions: JobSessions) -> Report:
        order = TrialOrder(commit=commit, ancestor=ancestor, task=self.tasks[task])
        return await run_trial(order, self.worker, sessions)

    def _tasks_to_start_on(self, candidate: str) -> list[str]:
        """Where its parent never crashed, a few crashes are enough to show that a child is broken.

        A shown task comes first, since improvers are told of the crash on that one.
        """
        parent = self._search.by_id[candidate].parent
        trials = parent.trials if parent else []
        if len(trials) < STEADY_TRIALS or any(trial.ending == Ending.CRASHED for trial in trials):
            tasks = self._search.tasks[:START_CHECK_TASKS]
        else:
            tasks = list(dict.fromkeys(trial.task for trial in trials))[:3]
        shown = [task for task in tasks if task in self._search.shown] or list(self._search.shown)
        return list(dict.fromkeys([*shown[:1], *tasks]))

    def _commit(self, candidate: str) -> str:
        commit = self._search.by_id[candidate].commit
        assert commit, f"{candidate} has no files"
        return commit

    def _runs_the_users_agent(self, job: Job) -> bool:
        if isinstance(job, Trial | Prepare):
            return self._ancestor(job.candidate) is None
        return isinstance(job, Propose) and self._ancestor(job.parent) is None

    def _ancestor(self, candidate: str) -> str | None:
        """The user's version that it was made from. None for a version of the user's, which is trusted."""
        own = self._search.own_version(self._search.by_id[candidate])
        return None if own.id == candidate else own.commit


def _role(job: Job) -> Role:
    if isinstance(job, Compare):
        return job.judge
    return "improver" if isinstance(job, Propose) else "agent"
