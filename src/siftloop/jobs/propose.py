"""One proposal, from top to bottom: brief the improver, run it in a box, and vet what it left."""

import asyncio
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec import structs

from siftloop.core.config import Config
from siftloop.core.endings import POLICIES, Ending
from siftloop.core.errors import TooLargeError
from siftloop.core.excerpt import shorten
from siftloop.core.failures import GradedTrial
from siftloop.core.files import GrowingFolder, changed_files, size_of, write_files
from siftloop.core.jobs import Child, Conflict, Merge, Propose
from siftloop.core.sandbox import EVIDENCE, BoxSpec, File, Files, Mount
from siftloop.core.search import Measurement
from siftloop.core.state import RunState
from siftloop.core.trace import Call
from siftloop.environments.agent import AgentEnvironment
from siftloop.environments.installer import SetupError
from siftloop.gateway.transcript import why_no_answer
from siftloop.jobs import evidence
from siftloop.jobs.brief import Brief
from siftloop.jobs.copied import copied_tasks
from siftloop.jobs.evidence import ShownTrial
from siftloop.jobs.goal import Goal
from siftloop.jobs.guard import NOTE, RejectedError, UnchangedError, vet_child
from siftloop.jobs.improver import Improver, improver_variables
from siftloop.jobs.launch import IMPROVER, Launch, run_agent
from siftloop.jobs.program import improver_program
from siftloop.jobs.record import PARTS, SearchRecord, patience_for
from siftloop.jobs.sessions import JobSessions
from siftloop.jobs.tries import TRY_PATH, RunTry, Tries, command_files, with_command
from siftloop.jobs.worker import LocalWorker, Order, Report, SessionClient, Worker
from siftloop.store.folder import RunFolder
from siftloop.store.source import is_source

START_CHECK_S = 2.0
"""Of an improver we ask only whether its program is there."""
MOST_RATIONALE_CHARS = 4000
MOST_RECALLED_TRIALS = 200
MOST_DIFF_CHARS = 20_000
_CUT_SHORT = (Ending.TIMED_OUT, Ending.OVER_JOB_CAP, Ending.OUT_OF_MONEY)


@dataclass(frozen=True, slots=True, kw_only=True)
class EditOrder(Order):
    brief: str
    evidence: Files
    record: GrowingFolder | None = None
    """The folder of a `SearchRecord`, if the improver gets it and may run tries."""
    command: list[str]
    tools: Files
    """The improver's own files, which `command` finds under `/improver`."""

    async def execute(self, worker: LocalWorker, client: SessionClient) -> Report:
        assert self.commit
        improver, program = worker.config.improver, improver_program(worker.config, self.command)
        runs_parent = any("{agent}" in word for word in self.command) or improver.self
        try:
            parent = await worker.environment(self, BoxSpec())
        except SetupError:
            if runs_parent:
                raise
            parent = AgentEnvironment()  # Any other improver must be able to mend it.
        own = parent if runs_parent else AgentEnvironment()
        files, may_try = await worker.read_commit(self.commit), self.record or self.start_only
        tools = self.tools | (command_files(files) if may_try else {})
        with tempfile.TemporaryDirectory(dir=worker.scratch) as folder:
            shared = (
                [Mount(self.record.path / part, f"{EVIDENCE}/{part}") for part in PARTS]
                if self.record
                else []
            )
            for mount in shared:
                Path(folder, "evidence", mount.source.name).mkdir(parents=True)
            mounts = (
                Mount(await _written(self.evidence, Path(folder, "evidence")), EVIDENCE),
                Mount(await _written(tools, Path(folder, "improver")), IMPROVER),
                *shared,
                *(mount for mount in parent.libraries if mount not in own.mounts),
            )
            async with worker.sandbox.open(program.added_to(own.added_to(BoxSpec(mounts)))) as box:
                await box.put(box.workdir, files)
                env = own.variables(box, BoxSpec()) | improver_variables(worker.config)
                launch = Launch(
                    program=program,
                    instruction=self.brief,
                    timeout_s=min(improver.timeout_s, START_CHECK_S)
                    if self.start_only
                    else improver.timeout_s,
                    env=with_command(env, box) if may_try else env,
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
        run: RunFolder,
        record: SearchRecord,
        run_try: RunTry,
    ) -> None:
        assert config.agent
        self.goal, self._config, self._agent, self._improver = goal, config, config.agent, improver
        self._state, self._run, self._archive = state, run, run.archive
        self._record, self._run_try = record, run_try
        self._commit_by_tree: dict[str, str] = {}

    async def propose(self, number: int, job: Propose, worker: Worker, sessions: JobSessions) -> Report:
        gateway, session = sessions.gateway, sessions.main
        tries = Tries(number, job, self._agent, self._state, self._run, self._run_try, gateway.scrub)
        if job.record:
            await self._record.update((job.parent, job.donor), patience_for(self._config))
            session.commands[TRY_PATH] = tries.serve
            session.env["SIFTLOOP_TRY"] = f"{session.token}@{{gateway}}"
        report = await sessions.send(await self._order(number, job), worker)
        report.trace.stdout = gateway.scrub_text(report.trace.stdout)
        report.files = {name: File(gateway.scrub(data), mode) for name, (data, mode) in report.files.items()}
        if report.ending in _CUT_SHORT and tries.last:  # What was paid for is not thrown away.
            report.trace.stdout = (
                f"The last copy that the improver tried before it was stopped. {report.detail}"
            )
            report.ending, report.files = Ending.OK, tries.last
        if POLICIES[report.ending].then == "count":
            report.result = await self._vet(number, job, report, tries)
        return report

    async def merge(self, number: int, job: Merge) -> Report:
        files, conflicts = await asyncio.to_thread(self._archive.merge, *self._commits(job))
        if conflicts:
            return Report(result=Conflict(tuple(conflicts)))
        rationale = f"Merge {job.donor}: {self._state.search.by_id[job.donor].rationale}"
        return Report(result=await self._child(number, job, files, shorten(rationale, MOST_RATIONALE_CHARS)))

    def start_calls(self) -> Iterator[Call]:
        for trial in self._state.search.start.trials[:MOST_RECALLED_TRIALS]:
            if (end := self._state.jobs[trial.job].end) and end.trace:
                yield from self._run.trace(end.trace).calls

    async def _order(self, number: int, job: Propose) -> EditOrder:
        state, search = self._state, self._state.search
        parent, [commit, *donor] = search.by_id[job.parent], self._commits(job)
        relevant = evidence.relevant_attempts(parent, state)
        # Whatever a strategy names, only a search trial is ever shown.
        named = [search.by_job[each] for each in dict.fromkeys(job.evidence) if each in search.by_job]
        latest = {trial.task: trial for trial in parent.trials if job.record and trial.task in search.shown}
        trials, parents_trials = await asyncio.to_thread(self._read_trials, named, latest.values())
        pairs = [(str(each.parent.commit), str(each.commit)) for each in relevant if each.parent]
        if donor:
            pairs.append((await asyncio.to_thread(self._archive.merge_base, commit, *donor), donor[0]))
        diffs = await asyncio.to_thread(self._archive.diffs, pairs)
        donors_diff = shorten(diffs.pop(), MOST_DIFF_CHARS) if donor else ""
        files = await self._archive.read(commit)
        before = (
            await self._archive.read(parent.parent.commit)
            if parent.parent and parent.parent.commit
            else files
        )
        attempts = {each: evidence.describe_attempt(each, parent, state) for each in relevant}
        brief = Brief(
            job=job,
            goal=self.goal,
            config=self._config,
            state=state,
            files=files,
            changed_last=changed_files(before, files),
            trials=trials,
            parents_trials=parents_trials,
            attempts=attempts,
            others=[
                search.aimed_at(each)
                for n, each in search.running.items()
                if isinstance(each, Propose) and n != number
            ],
            donors_diff=donors_diff,
            record_is_whole=self._record.is_whole,
        )
        return EditOrder(
            commit=commit,
            ancestor=None if parent.job is None else search.own_version(parent).commit,
            brief=brief.text(),
            evidence=evidence.evidence_files(trials, attempts, diffs),
            record=self._record.growing if job.record else None,
            command=self._improver.command,
            tools=self._improver.tools,
        )

    def _read_trials(
        self, named: Iterable[Measurement], counted: Iterable[Measurement]
    ) -> tuple[list[ShownTrial], list[GradedTrial]]:
        """Each trace is read once, and only those that are named stay in memory."""
        with self._run.reading() as journal:
            read = partial(ShownTrial.read, state=self._state, journal=journal)
            shown = {trial.job: read(trial) for trial in named}
            return list(shown.values()), [(shown.get(trial.job) or read(trial)).graded for trial in counted]

    async def _vet(self, number: int, job: Propose, report: Report, tries: Tries) -> Child:
        rationale = shorten(report.trace.stdout.strip(), MOST_RATIONALE_CHARS)
        if report.ending != Ending.OK:
            return Child(None, rationale, f"The improver did not finish. {report.detail}")
        parent = await self._archive.read(self._commits(job)[0])
        if NOTE not in parent and (note := report.files.get(NOTE)):
            rationale = shorten(note.data.decode(errors="replace").strip(), MOST_RATIONALE_CHARS) or rationale
        try:
            files = vet_child(parent, report.files, self._agent)
        except UnchangedError as error:
            fault = why_no_answer(report.trace.calls)
            return Child(None, rationale, f"{error} {fault}".strip(), declined=not fault)
        except RejectedError as error:
            return Child(None, rationale, str(error))
        return structs.replace(await self._child(number, job, files, rationale), tried=tries.commit_of(files))

    async def _child(self, number: int, job: Propose | Merge, files: Files, rationale: str) -> Child:
        search, message = self._state.search, rationale or "No rationale was given."
        commit = await asyncio.to_thread(
            self._archive.commit, f"job-{number}", files, message, *self._commits(job)
        )
        if twin := await self._twin_of(commit):
            return Child(commit, rationale, f"It is a duplicate of {twin}.")
        assert search.start.commit
        shown, start = (
            [self._record.tasks[task] for task in search.shown],
            await self._archive.read(search.start.commit),
        )
        copied = await asyncio.to_thread(copied_tasks, shown, files, start)
        return Child(commit, rationale, size=size_of(files), copied=copied)

    def _commits(self, job: Propose | Merge) -> list[str]:
        by_id = self._state.search.by_id
        return [str(by_id[name].commit) for name in (job.parent, job.donor) if name]

    async def _twin_of(self, commit: str) -> str | None:
        candidates = self._state.search.candidates
        unknown = self._state.search.added if self._commit_by_tree else candidates
        earlier = [each.commit for each in unknown if each.commit]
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
