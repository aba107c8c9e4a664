"""A file of SWE-bench records as a benchmark."""

import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from siftloop.core.cache import computed_once, digest
from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError
from siftloop.core.sandbox import Box, Exit, Sandbox
from siftloop.core.tasks import Attempt, Grade, Readiness, Setting, Task
from siftloop.environments.web import Reach, downloads_from
from siftloop.tasks.shadowing import explain_undone, undo_shadowing
from siftloop.tasks.swebench import official, testbed
from siftloop.tasks.swebench.records import Instance, read_tasks
from siftloop.tasks.vetting import about_online_tests, vet

PATCH = "model.patch"
"""The agent's patch, in a trace's `work`."""
_REACHES: dict[str, tuple[list[Reach], str]] = {
    "none": (["none"], ' They may need the network: set tasks.network to "tests".'),
    "tests": (
        ["none", "web"],
        ' If they need more of the network than downloads, set tasks.network to "open".',
    ),
    "open": (["open"], ""),
}
"""By `tasks.network`: what the tests are tried with, and the advice if they fail with all."""
_REACHES["public"] = _REACHES["tests"]


class SweBench:
    config_keys = ("network",)

    def __init__(self, config: TasksConfig) -> None:
        self.config = config
        self._untouched: dict[str, dict[str, str]] = {}
        self._scripts: dict[str, str | None] = {}

    def load(self, path: Path) -> list[Task]:
        official.require_extra()
        return read_tasks(path)

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        await self._learn_scripts(tasks)
        online = []

        async def check(task: Task) -> None:
            record = _record(task)
            if record.refusal:
                raise GradingError(record.refusal)
            if not self._scripts[task.id]:
                raise GradingError("The swebench package does not know its log_parser or its eval_type.")
            async with _untouched(record, sandbox):
                pass
            if await self._reach(task, sandbox) == "web":
                online.append(task.id)

        left_out = await vet(tasks, check, own_images=True)
        return Readiness(left_out, about_online_tests(online))

    async def pose(self, task: Task) -> Setting:
        record = _record(task)
        # No package index by default: it holds the project's later releases, with the fix.
        downloads, certificates = downloads_from(None) if self.config.network == "public" else (None, ())
        return Setting(
            box=replace(testbed.box_for(record.image, for_agent=True), mounts=certificates),
            downloads=downloads,
            furnish=partial(testbed.rewind, commit=record.base_commit, for_agent=True),
            network="open" if self.config.network == "open" else "gateway",
            user=testbed.ROOT,
            graded_after_failure=True,
        )

    async def solve(self, task: Task, box: Box) -> Exit:
        if not (patch := _record(task).patch):
            raise GradingError(f"Task {task.id} has no patch, so it has no reference solution.")
        return await testbed.apply_patch(box, patch)

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        if not (patch := await testbed.take_patch(attempt.box)):
            return Grade({task.id: 0.0}, "Nothing was changed.", {PATCH: ""})
        return await self._test(task, patch, attempt.sandbox, await self._reach(task, attempt.sandbox))

    async def _learn_scripts(self, tasks: Sequence[Task]) -> None:
        if new := [task for task in tasks if task.id not in self._scripts]:
            scripts = await official.scripts([task.data for task in new])
            self._scripts.update(zip((task.id for task in new), scripts, strict=True))

    async def _reach(self, task: Task, sandbox: Sandbox) -> Reach:
        """The least network with which the record's own patch resolves it. Learnt once per machine."""
        (reaches, advice), patch = _REACHES[self.config.network], _record(task).patch
        if not patch:
            return reaches[0]

        async def first_that_resolves() -> int:
            for place, reach in enumerate(reaches):
                grade = await self._test(task, patch, sandbox, reach)
                if grade.items[task.id]:
                    return place
            raise GradingError(f"Its own patch does not resolve it here. {grade.feedback}{advice}")

        key = digest(sandbox.kind, *reaches, json.dumps(task.data, sort_keys=True))
        return reaches[await computed_once(f"swebench/reach/{key}/reach", first_that_resolves, int)]

    async def _test(self, task: Task, patch: str, sandbox: Sandbox, reach: Reach) -> Grade:
        record, work = _record(task), {PATCH: patch}
        await self._learn_scripts([task])
        script, untouched = self._scripts[task.id] or "", partial(_untouched, record, sandbox)
        async with untouched() as box:
            if not (await testbed.apply_patch(box, patch)).ok:
                return Grade({task.id: 0.0}, "The patch does not apply.", work)
            changed_by_fix = "\n".join(re.findall(r"(?m)^diff --git .*", record.patch or ""))
            before = self._untouched.setdefault(task.id, {})
            undone = await undo_shadowing(box, untouched, script, changed_by_fix, before, testbed.ROOT)
            log = await testbed.run_tests(box, sandbox, script, reach)
        if log is None:
            return Grade({task.id: 0.0}, "The tests ran out of time.", work)
        report = await official.report(task.data, log)
        private = {"tests": log[-1_000_000:], "report.json": json.dumps(report, indent=1)}
        feedback = _explain(report.get("tests_status")) + explain_undone(undone)
        return Grade({task.id: float(report["resolved"])}, feedback, work, private)


@asynccontextmanager
async def _untouched(record: Instance, sandbox: Sandbox) -> AsyncIterator[Box]:
    async with sandbox.open(testbed.box_for(record.image)) as box:
        await testbed.rewind(box, record.base_commit)
        yield box


def _record(task: Task) -> Instance:
    return msgspec.convert(task.data, Instance)


def _explain(status: dict[str, dict[str, list[str]]] | None) -> str:
    """Counts alone, since a hidden test's name can give the fix away."""
    if not status:
        return "The tests did not run to a result."
    to_fix, to_keep = (len(status[key]["failure"]) for key in ("FAIL_TO_PASS", "PASS_TO_PASS"))
    fixed = len(status["FAIL_TO_PASS"]["success"])
    return f"Tests of the fix: {fixed} pass and {to_fix} fail. Tests that passed before: {to_keep} now fail."
