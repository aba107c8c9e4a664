"""Seeing that the user's agent starts. A framework takes seconds to import, so a success is remembered."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from siftloop.core.cache import cache_folder, digest
from siftloop.core.config import Config
from siftloop.core.endings import Ending
from siftloop.core.files import files_digest
from siftloop.core.sandbox import Files
from siftloop.core.tasks import Task
from siftloop.environments.requirements import may_install
from siftloop.jobs.sessions import JobSessions
from siftloop.jobs.trial import TrialOrder, check_start
from siftloop.jobs.worker import LocalWorker, Report, SessionClient, Worker


@dataclass(frozen=True, slots=True, kw_only=True)
class _InstallOrder(TrialOrder):
    """Its report names the folders of the installed packages."""

    async def execute(self, worker: LocalWorker, client: SessionClient) -> Report:
        environment = await worker.environment(self, (await worker.benchmark.pose(self.task)).box)
        return Report(detail=" ".join(str(mount.source) for mount in environment.libraries))


async def check_own_start(
    config: Config, files: Files, commit: str, tasks: Sequence[Task], worker: Worker, sessions: JobSessions
) -> Report:
    assert config.agent
    has_packages = may_install(config.agent, files)
    # With these, the start also rests on something that can change unseen.
    if config.agent.data or config.services or config.sandbox.read_only or not has_packages:
        return await check_start(commit, tasks, worker, sessions)
    installed = await sessions.send(_InstallOrder(commit=commit, task=tasks[0]), worker)
    if installed.ending != Ending.OK:
        return installed
    mark = _mark(config, files, installed.detail, tasks)
    if mark.exists():
        return Report()
    report = await check_start(commit, tasks, worker, sessions)
    if report.ending == Ending.OK and not sessions.warnings:
        with suppress(OSError):
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    return report


def _mark(config: Config, files: Files, packages: str, tasks: Sequence[Task]) -> Path:
    settings = json.dumps(config.model_dump(mode="json", exclude={"search", "improver"}), sort_keys=True)
    inputs = (task.instruction.encode(errors="replace") for task in tasks)
    return cache_folder() / "agents/started" / digest(files_digest(files), packages, settings, *inputs)
