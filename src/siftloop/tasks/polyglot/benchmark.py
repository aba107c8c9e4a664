"""Poses exercises without their tests, and grades the solution files in a fresh box."""

import asyncio
import re
import secrets
import textwrap
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from siftloop.core.cache import computed_once, digest
from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError, TooLargeError
from siftloop.core.files import size_of
from siftloop.core.sandbox import Box, BoxSpec, Exit, File, Files, Sandbox
from siftloop.core.tasks import Attempt, Grade, Readiness, Setting, Task
from siftloop.tasks.diffs import diff
from siftloop.tasks.polyglot.added_files import is_added_source, without_programs
from siftloop.tasks.polyglot.exercise import PRACTICE, Exercise, read_task
from siftloop.tasks.polyglot.languages.base import SuiteRun, Toolchain
from siftloop.tasks.polyglot.results import END, PolyglotResults
from siftloop.tasks.polyglot.toolchains import LANGUAGES, set_up
from siftloop.tasks.vetting import about, vet

MAX_SOLUTION_BYTES = 1_000_000
_TOO_SLOW = re.compile("exceeded timeout|timed out", re.IGNORECASE)

_KitId = tuple[str, tuple[tuple[str, File], ...]]


class _Baseline(msgspec.Struct):
    """What an exercise's reference solution and its untouched stubs showed."""

    tests: list[str] = []
    stubs_pass: bool = False
    problem: str | None = None


class Polyglot:
    def __init__(self, config: TasksConfig | None = None, *, test_timeout_s: float = 120) -> None:
        self._test_timeout_s = test_timeout_s
        self._toolchains: dict[_KitId, Toolchain] = {}
        self._unusable: dict[_KitId, str] = {}
        self._setting_up = asyncio.Lock()
        self._exercises: dict[Path, Exercise] = {}
        self._baselines: dict[Path, _Baseline] = {}

    @staticmethod
    def recognises(path: Path) -> bool:
        return any((path / language / PRACTICE).is_dir() for language in LANGUAGES)

    def load(self, path: Path) -> list[Task]:
        tasks = [
            read_task(language, folder.absolute())
            for language in LANGUAGES
            for folder in sorted((path / language / PRACTICE).glob("[!.]*"))
            if folder.is_dir()
        ]
        if not tasks:
            raise InputError(
                f"{path} holds no exercise. Each is a folder <language>/{PRACTICE}/<name>, "
                f"where the language is one of {', '.join(LANGUAGES)}."
            )
        return tasks

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        self._unusable.clear()
        free = []

        async def check(task: Task) -> None:
            baseline = await self._baseline(task, sandbox)
            if baseline.problem:
                raise GradingError(baseline.problem)
            if baseline.stubs_pass:
                free.append(task.id)

        left_out = await vet(tasks, check)
        return Readiness(left_out, about(free, "An agent that does nothing passes these tasks"))

    async def pose(self, task: Task) -> Setting:
        language, exercise = task.data["language"], self._exercise(task)
        toolchain = self._toolchains.get(self._kit_id(task))
        if toolchain is None and language != "python":
            raise GradingError(f"{task.id} cannot be posed before `prepare` has found its toolchain.")
        return Setting(
            box=toolchain.spec if toolchain else BoxSpec(), files=exercise.support | exercise.stubs
        )

    async def solve(self, task: Task, box: Box) -> Exit:
        await box.put(box.workdir, LANGUAGES[task.data["language"]].reference(self._exercise(task)))
        return Exit(0)

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        exercise, baseline = self._exercise(task), await self._baseline(task, attempt.sandbox)
        if baseline.problem:
            raise GradingError(f"{task.id} cannot be graded. {baseline.problem}")
        if (declared := await _collect(attempt.box, exercise.stubs.__contains__)) is None:
            return Grade({task.id: 0.0}, f"The solution is larger than {MAX_SOLUTION_BYTES:,} bytes.")
        is_added = partial(is_added_source, language=task.data["language"], exercise=exercise)
        solution = declared | without_programs(await _collect(attempt.box, is_added) or {})
        results = await self._test(task, solution, attempt.sandbox)
        if solution != declared and not (results.passed or results.failed or results.exit.timed_out):
            # What does not compile may be only a draft that the agent left lying about.
            alone = await self._test(task, declared, attempt.sandbox)
            results = alone if alone.passed or alone.failed else results
        return Grade(
            {task.id: float(results.satisfy(baseline.tests))},
            feedback=results.feedback(baseline.tests, exercise.tests),
            work={"solution.diff": diff(exercise.stubs, solution)},
            private={"test output": results.log} if results.log else {},
        )

    def _exercise(self, task: Task) -> Exercise:
        folder = task.assets["exercise"]
        if folder not in self._exercises:
            exercise = Exercise.read(task, LANGUAGES[task.data["language"]].test_patterns)
            if not (exercise.stubs and exercise.tests and exercise.examples):
                raise GradingError(f"The stubs, tests or example in {folder} are missing, or are links.")
            self._exercises[folder] = exercise
        return self._exercises[folder]

    def _kit_id(self, task: Task) -> _KitId:
        language = task.data["language"]
        return language, tuple(LANGUAGES[language].framework(self._exercise(task).support).items())

    async def _toolchain(self, task: Task, sandbox: Sandbox) -> Toolchain:
        language, framework = kit = self._kit_id(task)
        if kit not in self._toolchains:
            async with self._setting_up:
                if kit in self._unusable:
                    raise GradingError(self._unusable[kit])
                try:
                    if kit not in self._toolchains:
                        self._toolchains[kit] = await set_up(language, dict(framework), sandbox)
                except GradingError as error:
                    self._unusable[kit] = str(error)
                    raise
        return self._toolchains[kit]

    async def _baseline(self, task: Task, sandbox: Sandbox) -> _Baseline:
        source = task.assets["exercise"]
        if source not in self._baselines:
            toolchain = await self._toolchain(task, sandbox)
            name = f"polyglot/baselines/{digest(toolchain.key, source)}/baseline.json"
            self._baselines[source] = await computed_once(
                name, partial(self._measure, task, sandbox), _Baseline
            )
        return self._baselines[source]

    async def _measure(self, task: Task, sandbox: Sandbox) -> _Baseline:
        exercise = self._exercise(task)
        reference = LANGUAGES[task.data["language"]].reference(exercise)
        results = await self._test(task, reference, sandbox)
        if not results.satisfy([END]):  # A few exercises are random, and the answer is kept for good.
            results = await self._test(task, reference, sandbox)
        if results.exit.timed_out or any(map(_TOO_SLOW.search, results.failed.values())):
            # Raised, and so not kept.
            raise GradingError(
                "Its reference solution ran out of time. Try again when the machine is less busy."
            )
        if not results.satisfy([END]):
            cause = next(iter(results.failed.values()), "") or results.log
            return _Baseline(problem=f"Its reference solution fails here: {textwrap.shorten(cause, 300)}")
        if results.passed == {END} and ".meta/.skip_tests" not in exercise.meta:
            return _Baseline(problem="Its test files hold no test that runs.")
        stubs = await self._test(task, exercise.stubs, sandbox)
        return _Baseline(sorted(results.passed), stubs.satisfy(results.passed))

    async def _test(self, task: Task, solution: Files, sandbox: Sandbox) -> PolyglotResults:
        language, exercise = task.data["language"], self._exercise(task)
        secret = secrets.token_hex(12)
        async with sandbox.open((await self._toolchain(task, sandbox)).spec) as box:
            await box.put(box.workdir, exercise.support | solution)
            run = SuiteRun(box, exercise, solution, secret, time.monotonic() + self._test_timeout_s)
            return PolyglotResults.parse(await LANGUAGES[language].test(run), secret)


async def _collect(box: Box, keep: Callable[[str], bool]) -> Files | None:
    """None if they are past the size limit."""
    try:
        files = await box.get(box.workdir, keep)
    except TooLargeError:
        return None
    return files if size_of(files) <= MAX_SOLUTION_BYTES else None
