"""The worker that runs sandboxes on the machine that it stands on."""

import asyncio
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.endings import Ending
from siftloop.core.errors import GradingError, SandboxError, SiftloopError, TooLargeError, describe_bug
from siftloop.core.files import write_files
from siftloop.core.sandbox import EVIDENCE, BoxSpec, Files, Mount, Sandbox
from siftloop.core.tasks import Benchmark
from siftloop.environments.installer import SetupError
from siftloop.jobs.equipment import Equipment, equip
from siftloop.jobs.launch import IMPROVER, Launch, run_agent
from siftloop.jobs.orders import EditOrder, Line, Order, Report, TrialOrder
from siftloop.jobs.source import is_source
from siftloop.jobs.trial import TrialRun


class Workshop:
    def __init__(
        self,
        config: Config,
        benchmark: Benchmark,
        sandbox: Sandbox,
        read_commit: Callable[[str], Awaitable[Files]],
        scratch: Path,
    ) -> None:
        self._config, self._benchmark, self._sandbox = config, benchmark, sandbox
        self._read_commit, self._scratch = read_commit, scratch
        self._equipment: dict[tuple[str, bool], Equipment | SetupError] = {}
        """By commit, and by whether the task brings an image. An error says why it cannot be had."""
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def perform(self, order: TrialOrder | EditOrder, line: Line) -> Report:
        try:
            if isinstance(order, EditOrder):
                return await self._edit(order, line)
            trial = TrialRun(order, line, self._config, self._benchmark, self._sandbox)
            return await trial.perform(partial(self._equip, order) if order.commit else None)
        except SetupError as error:
            warnings = [f"A child could not be installed. {warning}" for warning in error.warnings]
            return Report(Ending.CRASHED, str(error), warnings=warnings if order.ancestor else [])
        except (GradingError, TooLargeError) as error:
            return Report(Ending.GRADER_FAILED, str(error))
        except (SandboxError, OSError) as error:
            return Report(Ending.SANDBOX_FAILED, f"The sandbox failed: {error}")
        except SiftloopError:
            raise
        except Exception as error:
            # As in a user's own benchmark. No score comes of it, and the other jobs go on.
            return Report(Ending.SANDBOX_FAILED, f"A job raised {describe_bug(error)}. Mend that.")

    async def _edit(self, order: EditOrder, line: Line) -> Report:
        assert order.commit
        improver = self._config.improver
        runs_parent = any("{agent}" in word for word in order.command) or improver.self
        try:
            parent = await self._equip(order, BoxSpec())
        except SetupError:
            if runs_parent:
                raise
            parent = Equipment()  # Any other improver must be able to mend it.
        equipment = parent if runs_parent else Equipment()
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            mounts = (
                Mount(await _written(order.evidence, Path(folder, "evidence")), EVIDENCE),
                Mount(await _written(order.tools, Path(folder, "improver")), IMPROVER),
                *(mount for mount in parent.libraries if mount not in equipment.mounts),
            )
            async with self._sandbox.open(equipment.added_to(BoxSpec(mounts))) as box:
                await box.put(box.workdir, await self._read_commit(order.commit))
                launch = Launch(
                    command=order.command,
                    instruction=order.brief,
                    timeout_s=improver.timeout_s,
                    env=equipment.environment(box, BoxSpec()),
                )
                exit, report = await run_agent(box, launch, order, line)
                if exit.ok and not order.start_only:
                    try:
                        report.files = await box.get(box.workdir, is_source)
                    except TooLargeError as error:
                        return Report(Ending.CRASHED, str(error), report.trace)
                return report

    async def _equip(self, order: Order, task: BoxSpec) -> Equipment:
        assert order.commit
        if order.ancestor:  # What the child has left as it was is then in this machine's cache.
            await self._equipped(order.ancestor, task, is_child=False)
        found = await self._equipped(order.commit, task, is_child=bool(order.ancestor))
        if isinstance(found, SetupError):
            raise found.with_traceback(None)
        return found

    async def _equipped(self, commit: str, task: BoxSpec, is_child: bool) -> Equipment | SetupError:
        key = commit, bool(task.image or task.dockerfile)
        async with self._turns[commit]:
            if key not in self._equipment:
                source, folder = await self._read_commit(commit), Path(tempfile.mkdtemp(dir=self._scratch))
                try:
                    self._equipment[key] = await equip(
                        source, folder, self._config, self._sandbox, task, is_child
                    )
                except SetupError as error:
                    self._equipment[key] = error
        return self._equipment[key]


async def _written(files: Files, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    await asyncio.to_thread(write_files, files, folder)
    return folder
