"""One agent on one task: pose it, run the agent, grade what it left."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from siftloop.core.config import Config
from siftloop.core.endings import Ending
from siftloop.core.errors import GradingError, SiftloopError, TooLargeError, describe_bug
from siftloop.core.sandbox import Box, BoxSpec, Exit, Sandbox
from siftloop.core.tasks import Attempt, Benchmark, Grade, Setting
from siftloop.jobs.equipment import Equipment
from siftloop.jobs.launch import Launch, report_exit, run_agent
from siftloop.jobs.orders import Line, Report, TrialOrder

DEFAULT_TIMEOUT_S = 600.0


@dataclass(frozen=True, slots=True)
class TrialRun:
    order: TrialOrder
    line: Line
    config: Config
    benchmark: Benchmark
    sandbox: Sandbox

    async def perform(self, equip: Callable[[BoxSpec], Awaitable[Equipment]] | None) -> Report:
        """With no way to equip one, the task's own solution stands in for an agent."""
        task = self.order.task
        setting = await self.benchmark.pose(task)
        equipment = await equip(setting.box) if equip else None
        async with self._posed(setting, equipment.added_to(setting.box) if equipment else setting.box) as box:
            exit, report = await self._attempt(box, setting, equipment)
            report.trace.expected = task.expected
            if self.order.start_only or not (exit.ok or setting.graded_after_failure):
                return report
            try:
                grade = await self._grade_fairly(setting, box, exit)
            except GradingError as error:
                return Report(Ending.GRADER_FAILED, str(error), report.trace)
        if isinstance(grade, str):
            return Report(Ending.BROKE_GRADING, f"What it left could not be graded: {grade}", report.trace)
        if grade.failure and report.ending == Ending.OK:
            report.ending, report.detail = Ending.BROKE_GRADING, grade.failure
        report.items = dict(grade.items)
        trace = report.trace
        trace.feedback, trace.work, trace.private = grade.feedback, dict(grade.work), dict(grade.private)
        return report

    @asynccontextmanager
    async def _posed(self, setting: Setting, spec: BoxSpec) -> AsyncIterator[Box]:
        async with self.sandbox.open(spec) as box:
            if setting.files:
                await box.put(box.workdir, setting.files)
            if setting.furnish:
                await setting.furnish(box)
            yield box

    async def _attempt(self, box: Box, setting: Setting, equipment: Equipment | None) -> tuple[Exit, Report]:
        task = self.order.task
        timeout_s = self.config.tasks.timeout_s or task.timeout_s or DEFAULT_TIMEOUT_S
        if not (equipment and self.config.agent):
            exit = await self.benchmark.solve(task, box)
            return exit, report_exit(exit, task.instruction, timeout_s)
        launch = Launch(
            command=self.config.agent.command,
            instruction=task.instruction,
            timeout_s=timeout_s,
            env=equipment.environment(box, setting.box),
            network=setting.network,
            user=setting.user,
        )
        return await run_agent(box, launch, self.order, self.line)

    async def _grade_fairly(self, setting: Setting, box: Box, exit: Exit) -> Grade | str:
        """The grade, or why the agent's work broke a grader that is seen to work on this task."""
        if isinstance(first := await self._grade_or_error(box, exit), Grade):
            return first
        if not await self._grader_works(setting):
            raise first
        # The first failure may have been the grader's bad luck.
        second = await self._grade_or_error(box, exit)
        if isinstance(second, Grade):
            return second
        return str(second) if isinstance(second, SiftloopError) else describe_bug(second)

    async def _grader_works(self, setting: Setting) -> bool:
        """On the untouched task, or else on its solution, since some graders break on every wrong answer."""
        async with self._posed(setting, setting.box) as untouched:
            if isinstance(await self._grade_or_error(untouched, Exit(0)), Grade):
                return True
        with suppress(GradingError, NotImplementedError):
            async with self._posed(setting, setting.box) as solved:
                exit = await self.benchmark.solve(self.order.task, solved)
                return isinstance(await self._grade_or_error(solved, exit), Grade)
        return False

    async def _grade_or_error(self, box: Box, exit: Exit) -> Grade | Exception:
        try:
            return await self._grade(box, exit)
        except (GradingError, TooLargeError) as error:
            return error
        except (SiftloopError, OSError):
            raise
        except Exception as error:
            return error

    async def _grade(self, box: Box, exit: Exit) -> Grade:
        task = self.order.task
        grade = await self.benchmark.grade(task, Attempt(box, exit, self.sandbox, self.line.ask))
        for item in () if grade.failure else task.items or (task.id,):
            if not math.isfinite(grade.items.get(item, math.nan)):
                raise GradingError(f"The grader gave no finite score for {item}.")
        return grade
