"""One repository task, ready to be posed, validated and graded."""

import dataclasses
import json
import re
import secrets
import shlex
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from siftloop.core.cache import computed_once, digest
from siftloop.core.errors import GradingError, InputError, StorageError
from siftloop.core.files import read_file
from siftloop.core.sandbox import OUT, Box, File, Files, Sandbox
from siftloop.core.tasks import Grade, Task
from siftloop.sandbox.process import in_thread
from siftloop.store.git import Tree, read_tree
from siftloop.tasks.repository.build import can_build, generated_files
from siftloop.tasks.repository.canary import Canary
from siftloop.tasks.repository.changes import ChangeFilter, Changes
from siftloop.tasks.repository.dependencies import MANIFESTS, Dependencies, install
from siftloop.tasks.repository.history import GitHistory
from siftloop.tasks.repository.outcome import PassRule, SuiteResult, read_report

TEST_TIMEOUT_S = 1200
_NOT_FOUND = re.compile(r"(Import|NotFound)Error|not found|No such file|no attribute '__version__'")
_NO_VERSION = re.compile(r"PackageNotFoundError|No module named '[\w.]*version_*'")


class _NotFoundError(GradingError):
    """The tests miss something that the project's build may make."""


class Source(msgspec.Struct, frozen=True):
    """A task's `data`. Its assets are `git`, and any hidden test that no commit holds, as `tests/PATH`."""

    commit: str
    test_command: str
    hidden_tests: list[str]
    fix_commit: str | None = None


@dataclass(frozen=True, slots=True)
class Case:
    task: Task
    source: Source
    checkout: Path
    tree: Tree
    """What the agent starts with."""
    hidden: Files
    fix: Changes | None
    dependencies: Dependencies
    change_filter: ChangeFilter
    key: str
    generated: Files = field(default_factory=dict)

    @classmethod
    async def open(cls, task: Task, setup: list[str] | None, sandbox: Sandbox, toolchain: str) -> "Case":
        source, history = msgspec.convert(task.data, Source), GitHistory(task.assets["git"])
        # With a fix, the commit holds only the earlier versions of the hidden tests, which may be seen.
        without = [] if source.fix_commit else source.hidden_tests
        try:
            checkout = await history.checkout(source.commit, without)
            tree, hidden, fix, manifests = await in_thread(_read, task, source, history)
        except (InputError, StorageError) as error:
            raise GradingError(f"Its commit cannot be checked out: {error}") from error
        dependencies = await install(manifests, source.test_command, setup, sandbox, toolchain)
        installed = dependencies.names("venv/lib/*/site-packages/*") | dependencies.names("work/*")
        change_filter = ChangeFilter(
            checkout, tree, [*hidden, *_runner_files(source.test_command, fix)], installed
        )
        content = (file.data for file in hidden.values())
        key = digest(toolchain, str(dependencies.folder), json.dumps(task.data, sort_keys=True), *content)
        return cls(task, source, checkout, tree, hidden, fix, dependencies, change_filter, key)

    async def pass_rule(self, sandbox: Sandbox) -> PassRule:
        """Learnt once per machine. Raises `GradingError` if the task cannot tell right from wrong."""
        name = f"repository/pass-rules/{self.key}/rule.json"
        return await computed_once(name, partial(self._validate_or_build, sandbox), PassRule)

    async def ready(self, sandbox: Sandbox) -> "Case":
        """With the generated files, if its tests need them."""
        return await self._built(sandbox) if (await self.pass_rule(sandbox)).needs_build else self

    async def furnish(self, box: Box) -> None:
        """Add to the checkout what git does not hold."""
        if self.generated:
            ignored = File("".join(f"/{name}\n" for name in self.generated).encode(errors="replace"))
            await box.put(box.workdir, self.generated | {".git/info/exclude": ignored})
        await self.dependencies.link(box)

    async def _built(self, sandbox: Sandbox) -> "Case":
        history = GitHistory(self.task.assets["git"])
        made = await generated_files(history, self.source.commit, self.checkout, self.dependencies, sandbox)
        return dataclasses.replace(self, generated=made)

    async def _validate_or_build(self, sandbox: Sandbox) -> PassRule:
        """A build takes seconds for each commit, so it is tried only where something cannot be found."""
        try:
            return await self._validate(sandbox)
        except _NotFoundError:
            if not can_build(self.tree, self.dependencies):
                raise
        return replace(await (await self._built(sandbox))._validate(sandbox), needs_build=True)

    async def _validate(self, sandbox: Sandbox) -> PassRule:
        """The tests must fail before the fix and pass after it, twice over."""
        fix = self.fix and Changes(
            {name: file for name, file in self.fix.written.items() if self.change_filter.takes(name)},
            [name for name in self.fix.deleted if self.change_filter.takes(name)],
        )
        before, fixed = list[SuiteResult](), list[SuiteResult]()
        for again in ("", " on a second run"):
            if fix:
                fixed.append(await self._test(fix, sandbox))
                if not fixed[-1].exit.ok:
                    kind = _NotFoundError if _NOT_FOUND.search(fixed[-1].output) else GradingError
                    raise kind(f"Its tests fail with its own fix{again}: {fixed[-1].cause}")
            before.append(await self._test(Changes(), sandbox, _time_limit(fixed[0].seconds if fixed else 0)))
            if before[-1].exit.ok:
                raise GradingError(f"Its tests pass with no change{again}.")
            if not fix and before[-1].exit.code in (126, 127):
                raise GradingError(f"Its test command does not start: {before[-1].cause}")
        if not fix:
            # What the agent is to write may be missing too, so only a missing version is a sign of a build.
            if (
                not self.generated
                and can_build(self.tree, self.dependencies)
                and _NO_VERSION.search(before[0].output)
            ):
                raise _NotFoundError(before[0].cause)
            return await self._rule_without_fix(before[0], sandbox)
        rule = PassRule.from_fix(before[0], fixed)
        if not rule.is_met(fixed[0]):
            raise GradingError("Its test command exits with 0 after the fix, though it reports failed tests.")
        return replace(rule, has_canary=await self._sees_canary(fix, sandbox))

    async def _rule_without_fix(self, before: SuiteResult, sandbox: Sandbox) -> PassRule:
        canary = Canary()
        # The real tests fail anyway, so only a run of the canary alone shows whether the command reaches it.
        alone = await self._test(Changes(), sandbox, hidden=canary.added_to(self.hidden, alone=True))
        may_skip = any(re.search(rb"(?i)skip|xfail", file.data) for file in self.hidden.values())
        seen = canary.name in alone.output and not alone.exit.ok
        return replace(PassRule.without_fix(before, may_skip), has_canary=seen)

    async def grade(self, box: Box, sandbox: Sandbox) -> Grade:
        rule = await self.pass_rule(sandbox)
        changes = await in_thread(self.change_filter.changes, await box.get(box.workdir, self._takes))
        outcome = await self._test(changes, sandbox, _time_limit(rule.seconds))
        if not rule.is_met(outcome):
            score, feedback = 0.0, rule.explain(outcome, self.hidden)
        elif rule.has_canary and not await self._sees_canary(changes, sandbox):
            score, feedback = 0.0, "A test that cannot pass was reported as passing, so no result counts."
        else:
            score, feedback = 1.0, "The tests passed."
        diff = await in_thread(changes.diff, self.checkout, self.tree)
        return Grade({self.task.id: score}, feedback, {"changes.diff": diff}, {"tests": outcome.output})

    def _takes(self, name: str) -> bool:
        return name not in self.generated and self.change_filter.takes(name)

    async def _sees_canary(self, changes: Changes, sandbox: Sandbox) -> bool:
        """Whether the run fails once each hidden file has a test that cannot pass."""
        hidden = Canary().added_to(self.hidden)
        return hidden != self.hidden and not (await self._test(changes, sandbox, hidden=hidden)).exit.ok

    async def _test(
        self,
        changes: Changes,
        sandbox: Sandbox,
        timeout_s: float = TEST_TIMEOUT_S,
        hidden: Files | None = None,
    ) -> SuiteResult:
        async with sandbox.open(self.dependencies.spec()) as box:
            await box.put(box.workdir, self.checkout)
            await changes.apply(box)
            await box.put(box.workdir, hidden or self.hidden)
            await self.furnish(box)
            name = f"{secrets.token_hex(8)}.xml"
            report = shlex.quote(box.path(f"{OUT}/{name}"))
            env = {**self.dependencies.environment(box), "PYTHONHASHSEED": "0", "NO_COLOR": "1"}
            if "{report}" not in self.source.test_command:
                env["PYTEST_ADDOPTS"] = f"--junitxml={report}"
            command = self.source.test_command.replace("{report}", report)
            command = command.replace("{tests}", shlex.join(_runnable(self.source.hidden_tests)))
            started = time.monotonic()
            done = await box.exec(["sh", "-c", command], env=env, timeout_s=timeout_s)
            seconds = time.monotonic() - started
            written = await box.get(OUT, name.__eq__)
        return SuiteResult(done, seconds, read_report(written[name].data) if written else {})


def _read(task: Task, source: Source, history: GitHistory) -> tuple[Tree, Files, Changes | None, Files]:
    """The agent's tree, the hidden tests, the fix, and the files that list dependencies."""
    tree = history.tree(source.commit)
    last = history.tree(source.fix_commit) if source.fix_commit else tree
    hidden = read_tree(history.git_folder, {name: last[name] for name in source.hidden_tests if name in last})
    for name, path in task.assets.items():
        if name.startswith("tests/"):
            hidden[name.removeprefix("tests/")] = read_file(path)
    manifests = read_tree(history.git_folder, {name: last[name] for name in MANIFESTS.match_files(last)})
    if not source.fix_commit:
        return {name: blob for name, blob in tree.items() if name not in hidden}, hidden, None, manifests
    changed = read_tree(
        history.git_folder, {name: blob for name, blob in last.items() if tree.get(name) != blob}
    )
    return tree, hidden, Changes(changed, sorted(tree.keys() - last.keys())), manifests


def _runner_files(test_command: str, fix: Changes | None) -> list[str]:
    """Files that the command names as its scripts or settings. It may also name the code under test."""
    named = [word.removeprefix("./") for word in re.split(r"""[\s;&|='"]+""", test_command)]
    if fix:
        return [name for name in named if name not in fix.written and name not in fix.deleted]
    return [name for name in named if re.search(r"test|check|verify|grade|\.(ini|cfg|toml)$", name)]


def _runnable(tests: list[str]) -> list[str]:
    """The test files themselves, without their data and helpers."""
    named = [name for name in tests if re.search(r"(^|/)test[^/]*\.\w+$|[._](test|spec)\.\w+$", name)]
    code = [name for name in named if re.search(r"\.(py|[cm]?[jt]sx?|go|rs|rb|sh|php)$", name)]
    return [f"./{name}" if name.startswith("-") else name for name in code or tests]


def _time_limit(reference_s: float) -> float:
    return max(120, 10 * reference_s) if reference_s else TEST_TIMEOUT_S
