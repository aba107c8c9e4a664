"""Candidates' environments on one machine: made when first needed, and removed when they fall out of use."""

import asyncio
import os
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.sandbox import BoxSpec, Files, Sandbox
from siftloop.environments.agent import AgentEnvironment, EnvironmentBuilder
from siftloop.environments.installer import SetupError
from siftloop.environments.pool import SHARED, remove_unused
from siftloop.environments.store import BuildStore
from siftloop.sandbox import files as disk
from siftloop.sandbox.process import in_thread

MOST_IDLE, MOST_IDLE_SLOW = 4, 12
"""Kept while no job uses them. The second is for those that took longer than `SLOW_S` to make."""
SLOW_S = 5.0


@dataclass(slots=True)
class _Kept:
    folder: Path
    store: BuildStore
    result: AgentEnvironment | SetupError | None = None
    is_slow: bool = False


class EnvironmentCache:
    def __init__(
        self, config: Config, sandbox: Sandbox, read_commit: Callable[[str], Awaitable[Files]], scratch: Path
    ) -> None:
        self._builder, self._read_commit = EnvironmentBuilder(config, sandbox), read_commit
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._kept: dict[tuple[str, bool], _Kept] = {}
        """By commit and by whether the task brings an image, the least recently used first."""
        self._jobs = Counter[str | None]()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def holding(self, *commits: str | None) -> AsyncIterator[None]:
        """These candidates' environments stay for as long as this lasts."""
        self._jobs.update(commits)
        try:
            yield
        finally:
            self._jobs -= Counter(commits)
            if trash := self._take_out_unused():
                await in_thread(self._remove, trash)

    async def get(self, commit: str, task: BoxSpec, is_child: bool) -> AgentEnvironment | SetupError:
        """Only the user's own agent is installed into the machine's cache. A failure is kept too."""
        key = commit, task.has_own_image
        async with self._turns[commit]:
            kept = self._kept.pop(key, None) or _Kept(self._new_path(), BuildStore(self._folder))
            self._kept[key] = kept
            if not kept.result:
                began, source = time.monotonic(), await self._read_commit(commit)
                try:
                    temporary = kept.store if is_child else None
                    kept.result = await self._builder.build(source, kept.folder, task, temporary)
                except SetupError as error:
                    kept.result = error
                kept.is_slow = bool(kept.store.used) and time.monotonic() - began > SLOW_S
            return kept.result

    def _new_path(self) -> Path:
        return self._folder / os.urandom(8).hex()

    def _take_out_unused(self) -> list[Path]:
        """In one step, so that no job finds a build that is about to go."""
        idle = [key for key in self._kept if key[0] not in self._jobs]
        slow = [key for key in idle if self._kept[key].is_slow]
        old = [*[key for key in idle if key not in slow][:-MOST_IDLE], *slow[:-MOST_IDLE_SLOW]]
        gone = [self._kept.pop(key) for key in old]
        trash = [kept.folder for kept in gone]
        for build in {build for kept in gone for build in kept.store.used}:
            if not any(build in kept.store.used for kept in self._kept.values()):
                for mark in ("done", "lock"):
                    Path(f"{build}.{mark}").unlink(missing_ok=True)
                with suppress(FileNotFoundError):
                    trash.append(build.rename(self._new_path()))
        return trash

    def _remove(self, trash: list[Path]) -> None:
        for folder in trash:
            disk.remove(str(folder))
        remove_unused(self._folder / SHARED)
