"""One agent on one task, from top to bottom: pose it, run the agent, grade what it left."""

import math
import time
import zlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from siftloop.core.endings import Ending
from siftloop.core.errors import GraderFaultError, GradingError, SiftloopError, TooLargeError, describe_bug
from siftloop.core.jobs import NO_START, REFERENCE, UNTOUCHED, Checked, Scored
from siftloop.core.sandbox import Box, BoxSpec, Exit
from siftloop.core.tasks import Activity, Attempt, Grade, Message, Setting, Task
from siftloop.environments.agent import AgentEnvironment
from siftloop.jobs.launch import Launch, report_exit, run_agent
from siftloop.jobs.overlay import laid_over
from siftloop.jobs.program import agent_program
from siftloop.jobs.sessions import JobSessions
from siftloop.jobs.worker import LocalWorker, Order, Report, SessionClient, Worker

DEFAULT_TIMEOUT_S = 600.0
START_CHECK_S = 20.0
"""An agent may crash after slow imports."""
START_CHECK_TASKS, FEWEST_START_CHECKS, START_CHECKS_S = 40, 12, 30.0
"""A sound agent may crash on many tasks. A broken one crashes on all of these, or all that fit the time."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TrialOrder(Order):
    """With no commit, the task's own solution stands in for an agent."""

    task: Task
    idle: bool = False
    """With no commit, grade the task untouched instead."""
    hash_seed: int | None = None
    """For Python, so that a set in a prompt has the same order in all trials that share replies."""

    async def execute(self, worker: LocalWorker, client: SessionClient) -> Report:
        return await _TrialRun(self, worker, client).perform()


async def run_trial(order: TrialOrder, worker: Worker, sessions: JobSessions) -> Report:
    if order.commit in (REFERENCE, UNTOUCHED):
        order = replace(order, commit=None, idle=order.commit == UNTOUCHED)
    if draw := sessions.main.draw:
        order = replace(order, hash_seed=zlib.crc32(msgspec.json.encode(draw.scope)))
    report = await sessions.send(order, worker)
    # A trial that was cut short, as at its cap, brings no trace of its own.
    report.trace.instruction = report.trace.instruction or order.task.instruction
    report.trace.expected = order.task.expected
    if isinstance(report.result, Scored) and report.result.seconds:
        # Waiting for money, or after a provider's refusal, is not the agent's slowness.
        held_up = max(sessions.main.excused_s - sum(call.seconds for call in report.trace.calls), 0.0)
        report.result = msgspec.structs.replace(
            report.result, seconds=max(report.result.seconds - held_up, 0.0)
        )
    return report if report.result else replace(report, result=Scored())


async def check_start(
    commit: str, tasks: Sequence[Task], worker: Worker, sessions: JobSessions, ancestor: str | None = None
) -> Report:
    """Free, in a dry session: an agent has started once it calls its model, finishes or keeps running.

    The problem names the crash on the first task alone, since an error may quote a task that is not shown.
    """
    report, deadline, cause = Report(), time.monotonic() + START_CHECKS_S, ""
    for tried, task in enumerate(tasks[:START_CHECK_TASKS], 1):
        order = TrialOrder(commit=commit, ancestor=ancestor, task=task, start_only=True)
        report = await sessions.send(order, worker)
        if tried == 1 and report.ending == Ending.CRASHED:
            cause = report.detail
        if report.ending not in (Ending.CRASHED, Ending.GRADER_FAILED):
            break
        if tried >= FEWEST_START_CHECKS and time.monotonic() > deadline:
            break
    if report.ending in (Ending.TIMED_OUT, Ending.GRADER_FAILED):
        report = Report(trace=report.trace)
    report.result = Checked(f"{NO_START} {cause}".strip() if report.ending == Ending.CRASHED else None)
    return report


@dataclass(frozen=True, slots=True)
class _TrialRun:
    """The worker's side."""

    order: TrialOrder
    worker: LocalWorker
    client: SessionClient

    async def perform(self) -> Report:
        task = self.order.task
        setting = await self.worker.benchmark.pose(task)
        agent = await self.worker.environment(self.order, setting.box) if self.order.commit else None
        spec = (
            agent_program(self.worker.config).added_to(agent.added_to(setting.box)) if agent else setting.box
        )
        async with self._posed(setting, spec) as box:
            try:
                attempt, report = await self._attempt(box, setting, agent)
            except GraderFaultError as error:  # The simulated user's, on what the agent said.
                return Report(Ending.UNGRADABLE, str(error))
            report.trace.expected = task.expected
            if self.order.start_only or not (attempt.exit.ok or setting.graded_after_failure):
                return report
            try:
                grade = await self._grade_fairly(setting, attempt)
            except GradingError as error:
                is_answers = isinstance(error, GraderFaultError) and await self._grader_works(setting)
                return Report(
                    Ending.UNGRADABLE if is_answers else Ending.GRADER_FAILED, str(error), report.trace
                )
        if isinstance(grade, str):
            return Report(Ending.BROKE_GRADING, f"What it left could not be graded: {grade}", report.trace)
        if grade.failure and report.ending == Ending.OK:
            report.ending, report.detail = Ending.BROKE_GRADING, grade.failure
        metrics = {item: dict(each) for item, each in grade.metrics.items()}
        is_timed = "seconds" in self.worker.config.search.require
        seconds = (await attempt.activity()).seconds if is_timed else None
        report.result = Scored(dict(grade.items), metrics, label=grade.label, seconds=seconds)
        trace = report.trace
        trace.feedback, trace.work, trace.private = grade.feedback, dict(grade.work), dict(grade.private)
        return report

    @asynccontextmanager
    async def _posed(self, setting: Setting, spec: BoxSpec) -> AsyncIterator[Box]:
        async with self.worker.sandbox.open(spec) as box:
            if setting.files:
                await box.put(box.workdir, setting.files)
            if setting.furnish:
                await setting.furnish(box)
            yield box

    async def _attempt(
        self, box: Box, setting: Setting, agent: AgentEnvironment | None
    ) -> tuple[Attempt, Report]:
        task, config = self.order.task, self.worker.config
        timeout_s = config.tasks.timeout_s or task.timeout_s or DEFAULT_TIMEOUT_S
        if not (agent and config.agent and self.order.commit):
            exit = Exit(0) if self.order.idle else await self.worker.benchmark.solve(task, box)
            return self._left(box, exit), report_exit(exit, task.instruction, timeout_s)
        if setting.downloads:
            await self.client.allow(setting.downloads)
        env = dict(setting.downloads.env if setting.downloads else {})
        if self.order.hash_seed is not None and "PYTHONHASHSEED" not in setting.box.env:
            env["PYTHONHASHSEED"] = str(self.order.hash_seed)
        launch = Launch(
            program=agent_program(config),
            instruction=task.instruction,
            input_is_json=task.input_is_json,
            timeout_s=min(timeout_s, START_CHECK_S) if self.order.start_only else timeout_s,
            env={**env, **agent.variables(box, setting.box)},
            network=setting.network,
            user=setting.user,
        )
        patterns = config.agent.overlaid
        async with laid_over(
            box, await self.worker.read_commit(self.order.commit) if patterns else {}, patterns
        ):
            return await self._run(box, setting, launch)

    async def _run(self, box: Box, setting: Setting, launch: Launch) -> tuple[Attempt, Report]:
        """Once, or once for each turn of a conversation."""
        turns, seconds, messages = list[tuple[Exit, Report]](), 0.0, list[Message]()

        async def turn(instruction: str) -> Exit:
            nonlocal seconds
            started = time.monotonic()
            turns.append(
                await run_agent(box, replace(launch, instruction=instruction), self.order, self.client)
            )
            seconds += time.monotonic() - started
            return turns[-1][0]

        async def activity() -> Activity:
            seen = await self.client.activity()
            return seen._replace(seconds=seconds + seen.seconds)

        if setting.interact and not self.order.start_only:
            messages = await setting.interact(turn, partial(self.client.ask, role="user"))
        else:
            await turn(launch.instruction)
        exit, report = turns[-1]
        report.trace.stderr = "".join(each.trace.stderr for _, each in turns)
        if exit.ok:  # After a failure, the trace keeps the messages that led to it.
            report.trace.instruction = launch.instruction
        left = replace(self._left(box, exit), activity=activity, messages=messages)
        return replace(left, by_user=not self.order.ancestor), report

    def _left(self, box: Box, exit: Exit) -> Attempt:
        return Attempt(box, exit, self.worker.sandbox, self.client.ask)

    async def _grade_fairly(self, setting: Setting, attempt: Attempt) -> Grade | str:
        """The grade, or why the agent's work broke a grader that is seen to work on this task."""
        if isinstance(first := await self._grade_or_error(attempt), Grade):
            return first
        if not await self._grader_works(setting):
            raise first
        # The first failure may have been the grader's bad luck.
        second = await self._grade_or_error(attempt)
        if isinstance(second, Grade):
            return second
        return str(second) if isinstance(second, SiftloopError) else describe_bug(second)

    async def _grader_works(self, setting: Setting) -> bool:
        """On the untouched task, or else on its solution, since some graders break on every wrong answer."""
        with suppress(GradingError, NotImplementedError):
            async with self._posed(setting, setting.box) as untouched:
                if isinstance(await self._grade_or_error(self._left(untouched, Exit(0))), Grade):
                    return True
            async with self._posed(setting, setting.box) as solved:
                exit = await self.worker.benchmark.solve(self.order.task, solved)
                return isinstance(await self._grade_or_error(self._left(solved, exit)), Grade)
        return False

    async def _grade_or_error(self, attempt: Attempt) -> Grade | Exception:
        try:
            return await self._grade(attempt)
        except GraderFaultError:
            raise
        except (GradingError, TooLargeError) as error:
            return error
        except (SiftloopError, OSError):
            raise
        except Exception as error:
            return error

    async def _grade(self, attempt: Attempt) -> Grade:
        task = self.order.task
        grade = await self.worker.benchmark.grade(task, attempt)
        for item in () if grade.failure else task.items or (task.id,):
            if not math.isfinite(grade.items.get(item, math.nan)):
                raise GradingError(f"The grader gave no finite score for {item}.")
        return grade
