"""One proposal, from top to bottom: brief the improver, run it in a box, and vet what it left."""

import asyncio
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.endings import POLICIES, Ending
from siftloop.core.errors import TooLargeError
from siftloop.core.excerpt import shorten
from siftloop.core.files import write_files
from siftloop.core.jobs import Child, Conflict, Merge, Propose
from siftloop.core.sandbox import EVIDENCE, BoxSpec, File, Files, Mount
from siftloop.core.state import RunState
from siftloop.core.trace import Trace
from siftloop.environments.agent import AgentEnvironment
from siftloop.environments.installer import SetupError
from siftloop.jobs import evidence
from siftloop.jobs.brief import Goal, write_brief
from siftloop.jobs.guard import RejectedError, vet_child
from siftloop.jobs.improver import Improver
from siftloop.jobs.launch import IMPROVER, Launch, run_agent
from siftloop.jobs.sessions import JobSessions
from siftloop.jobs.worker import LocalWorker, Order, Report, SessionClient, Worker
from siftloop.store.archive import Archive
from siftloop.store.source import is_source

START_CHECK_S = 2.0
"""Of an improver we ask only whether its program is there."""
MOST_RATIONALE_CHARS = 4000
NOTE = "improvement.md"
"""An improver may give its rationale in this file, which is then no part of the child."""


@dataclass(frozen=True, slots=True, kw_only=True)
class EditOrder(Order):
    brief: str
    evidence: Files
    command: list[str]
    tools: Files
    """The improver's own files, which `command` finds under `/improver`."""

    async def execute(self, worker: LocalWorker, client: SessionClient) -> Report:
        assert self.commit
        improver = worker.config.improver
        runs_parent = any("{agent}" in word for word in self.command) or improver.self
        try:
            parent = await worker.environment(self, BoxSpec())
        except SetupError:
            if runs_parent:
                raise
            parent = AgentEnvironment()  # Any other improver must be able to mend it.
        own = parent if runs_parent else AgentEnvironment()
        with tempfile.TemporaryDirectory(dir=worker.scratch) as folder:
            mounts = (
                Mount(await _written(self.evidence, Path(folder, "evidence")), EVIDENCE),
                Mount(await _written(self.tools, Path(folder, "improver")), IMPROVER),
                *(mount for mount in parent.libraries if mount not in own.mounts),
            )
            async with worker.sandbox.open(own.added_to(BoxSpec(mounts))) as box:
                await box.put(box.workdir, await worker.read_commit(self.commit))
                launch = Launch(
                    command=self.command,
                    instruction=self.brief,
                    timeout_s=min(improver.timeout_s, START_CHECK_S)
                    if self.start_only
                    else improver.timeout_s,
                    env=own.variables(box, BoxSpec()),
                )
                exit, report = await run_agent(box, launch, self, client)
                if exit.ok and not self.start_only:
                    try:
                        report.files = await box.get(box.workdir, is_source)
                    except TooLargeError as error:
                        return Report(Ending.CRASHED, str(error), report.trace)
                return report


class Proposer:
    def __init__(
        self,
        config: Config,
        goal: Goal,
        improver: Improver,
        state: RunState,
        archive: Archive,
        read_trace: Callable[[str], Trace],
    ) -> None:
        assert config.agent
        self.goal, self._config = goal, config
        self._agent, self._model, self._improver = config.agent, config.models.agent, improver
        self._state, self._archive, self._read_trace = state, archive, read_trace
        self._diff = lru_cache(maxsize=128)(archive.diff)
        self._commit_by_tree: dict[str, str] = {}

    async def propose(self, number: int, job: Propose, worker: Worker, sessions: JobSessions) -> Report:
        order = await self._order(job)
        report = await sessions.send(order, worker)
        if POLICIES[report.ending].then == "count":
            assert order.commit
            scrub = sessions.gateway.scrub
            report.files = {name: File(scrub(data), mode) for name, (data, mode) in report.files.items()}
            report.trace.stdout = sessions.gateway.scrub_text(report.trace.stdout)
            report.result = await self._child(number, order.commit, report)
        return report

    async def merge(self, number: int, job: Merge) -> Report:
        parent, donor = (self._state.search.by_id[name] for name in (job.parent, job.donor))
        assert parent.commit and donor.commit
        files, conflicts = await asyncio.to_thread(self._archive.merge, parent.commit, donor.commit)
        if conflicts:
            return Report(result=Conflict(tuple(conflicts)))
        rationale = f"Merge {donor.id} into {parent.id}\n\n{donor.rationale}"
        commit = await asyncio.to_thread(
            self._archive.commit, f"job-{number}", files, rationale, parent.commit, donor.commit
        )
        twin = await self._twin_of(commit)
        return Report(result=Child(commit, rationale, twin and f"It is a duplicate of {twin}."))

    async def _order(self, job: Propose) -> EditOrder:
        state = self._state
        parent = state.search.by_id[job.parent]
        assert parent.commit
        trials = evidence.shown_trials(job, state, self._read_trace)
        relevant = evidence.relevant_attempts(parent, state)
        attempts = {each: evidence.describe_attempt(each, parent, state) for each in relevant}
        diffs = await asyncio.to_thread(
            lambda: {a.id: self._diff(a.parent.commit, a.commit) for a in relevant if a.parent}
        )
        brief = write_brief(
            goal=self.goal,
            theme=job.theme,
            parent=parent,
            files=await self._archive.read(parent.commit),
            config=self._config,
            models=[self._model.name, *self._model.also] if self._model else [],
            trials=trials,
            attempts=attempts,
            evidence_folder=EVIDENCE,
        )
        return EditOrder(
            commit=parent.commit,
            ancestor=state.search.start.commit if parent.parent else None,
            brief=brief,
            evidence=evidence.evidence_files(trials, attempts, diffs),
            command=self._improver.command,
            tools=self._improver.tools,
        )

    async def _child(self, number: int, parent_commit: str, report: Report) -> Child:
        rationale = shorten(report.trace.stdout.strip(), MOST_RATIONALE_CHARS)
        if report.ending != Ending.OK:
            return Child(None, rationale, f"The improver did not finish. {report.detail}")
        parent = await self._archive.read(parent_commit)
        if NOTE not in parent and (note := report.files.pop(NOTE, None)):
            rationale = shorten(note.data.decode(errors="replace").strip(), MOST_RATIONALE_CHARS) or rationale
        try:
            files = vet_child(parent, report.files, self._agent.editable, self._agent.data)
        except RejectedError as error:
            return Child(None, rationale, str(error))
        commit = await asyncio.to_thread(
            self._archive.commit,
            f"job-{number}",
            files,
            rationale or "No rationale was given.",
            parent_commit,
        )
        if twin := await self._twin_of(commit):
            return Child(commit, rationale, f"It is a duplicate of {twin}.")
        return Child(commit, rationale)

    async def _twin_of(self, commit: str) -> str | None:
        candidates = self._state.search.candidates
        earlier = [] if self._commit_by_tree else [each.commit for each in candidates if each.commit]
        *trees, tree = await asyncio.to_thread(self._archive.trees, [*earlier, commit])
        for known, its_commit in zip(trees, earlier, strict=True):
            self._commit_by_tree.setdefault(known, its_commit)
        if (twin := self._commit_by_tree.get(tree)) is None:
            self._commit_by_tree[tree] = commit
            return None
        return next((each.id for each in candidates if each.commit == twin), "a child made at the same time")


async def _written(files: Files, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    await asyncio.to_thread(write_files, files, folder)
    return folder
