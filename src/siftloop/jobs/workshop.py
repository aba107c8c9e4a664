"""The worker that runs sandboxes on the machine that it stands on."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.endings import Ending
from siftloop.core.errors import GradingError, SandboxError, TooLargeError
from siftloop.core.sandbox import EVIDENCE, BoxSpec, Files, Mount, Sandbox
from siftloop.core.tasks import Benchmark
from siftloop.jobs.equipment import Equipment, SetupError, equip
from siftloop.jobs.launch import IMPROVER, Launch, run_agent
from siftloop.jobs.orders import EditOrder, Line, Report, TrialOrder
from siftloop.jobs.source import is_source
from siftloop.jobs.trial import TrialRun
from siftloop.store.archive import write_files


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
        self._checkouts: dict[str, Path] = {}
        self._equipment: dict[str, Equipment] = {}
        self._checking_out = asyncio.Lock()

    async def perform(self, order: TrialOrder | EditOrder, line: Line) -> Report:
        try:
            if isinstance(order, EditOrder):
                return await self._edit(order, line)
            equipment = await self._equip(order.commit) if order.commit else None
            return await TrialRun(order, line, self._config, self._benchmark, self._sandbox).perform(
                equipment
            )
        except SetupError as error:
            return Report(Ending.CRASHED, str(error))
        except (GradingError, TooLargeError) as error:
            return Report(Ending.GRADER_FAILED, str(error))
        except (SandboxError, OSError) as error:
            return Report(Ending.SANDBOX_FAILED, f"The sandbox failed: {error}")

    async def _edit(self, order: EditOrder, line: Line) -> Report:
        assert order.commit
        improver = self._config.improver
        # Any other improver must be able to mend a parent whose dependencies do not install.
        runs_parent = any("{agent}" in word for word in order.command) or improver.self
        equipment = await self._equip(order.commit) if runs_parent else Equipment((), {})
        launch = Launch(
            command=order.command, instruction=order.brief, timeout_s=improver.timeout_s, env=equipment.env
        )
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            mounts = (
                Mount(await _written(order.evidence, Path(folder, "evidence")), EVIDENCE),
                Mount(await _written(order.tools, Path(folder, "improver")), IMPROVER),
            )
            async with self._sandbox.open(equipment.added_to(BoxSpec(mounts))) as box:
                await box.put(box.workdir, await self._checkout(order.commit))
                exit, report = await run_agent(box, launch, order, line)
                if exit.ok and not order.start_only:
                    try:
                        report.files = await box.get(box.workdir, is_source)
                    except TooLargeError as error:
                        return Report(Ending.CRASHED, str(error), report.trace)
                return report

    async def _equip(self, commit: str) -> Equipment:
        if commit not in self._equipment:
            self._equipment[commit] = await equip(await self._checkout(commit), self._config, self._sandbox)
        return self._equipment[commit]

    async def _checkout(self, commit: str) -> Path:
        async with self._checking_out:
            if commit not in self._checkouts:
                self._checkouts[commit] = await _written(
                    await self._read_commit(commit), self._scratch / commit
                )
        return self._checkouts[commit]


async def _written(files: Files, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    await asyncio.to_thread(write_files, files, folder)
    return folder
