"""The run's side of `siftloop-try`: trials of an improver's working copy, on shown tasks only."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import msgspec

from siftloop.core.config import AgentConfig
from siftloop.core.files import files_digest
from siftloop.core.jobs import Propose, Scored, Try
from siftloop.core.sandbox import Box, File, Files
from siftloop.core.state import JobRecord, RunState
from siftloop.jobs.evidence import ShownTrial, scores_by_task, summaries, trial_name
from siftloop.jobs.guard import RejectedError, UnchangedError, vet_child
from siftloop.jobs.launch import IMPROVER
from siftloop.store.folder import RunFolder
from siftloop.store.source import is_source

TRY_PATH = "/siftloop/try"
FOLDER = ".siftloop"
"""Where the command lies among the improver's own files."""
MOST_TRIES = 2000
DETAILED_FAILURES, DETAIL_CHARS = 25, 500
NOT_SHOWN = "Only shown tasks can be tried. They are listed in record/tasks.jsonl in the evidence folder."
_LAUNCHER = b'#!/bin/sh\nexec python3 -IS "${0%/*}/try.py" "$@"\n'
"""Without the improver's packages and settings, which would slow its start and could break it."""

RunTry = Callable[[Try], Awaitable[JobRecord]]


class TryRequest(msgspec.Struct):
    tasks: list[str]
    all: bool
    failures: bool
    traces: str
    files: dict[str, tuple[bytes | None, bool]]


def command_files(parent: Files) -> Files:
    hashes = {name: hashlib.sha256(file.data).hexdigest() for name, file in parent.items()}
    return {
        f"{FOLDER}/siftloop-try": File(_LAUNCHER, True),
        f"{FOLDER}/try.py": File(Path(__file__).with_name("try_command.py").read_bytes()),
        f"{FOLDER}/parent.json": File(json.dumps(hashes).encode()),
    }


def with_command(env: Mapping[str, str], box: Box) -> dict[str, str]:
    return {
        **env,
        "PATH": f"{box.path(IMPROVER)}/{FOLDER}:{env.get('PATH', '$PATH')}",
        "SIFTLOOP_WORKSPACE": box.path(box.workdir),
        "SIFTLOOP_TRACES": f"{box.path('/tmp')}/tries",
    }


class Tries:
    """One proposal's. The same files on the same task are run once, so asking again cannot bring luck."""

    def __init__(
        self,
        number: int,
        job: Propose,
        agent: AgentConfig,
        state: RunState,
        run: RunFolder,
        run_try: RunTry,
        scrub: Callable[[bytes], bytes],
    ) -> None:
        self.last: Files | None = None
        """The latest changed copy that got a score."""
        self._number, self._job, self._agent = number, job, agent
        self._state, self._run, self._run_try, self._scrub = state, run, run_try, scrub
        self._parent = state.search.by_id[job.parent]
        self._commits: dict[str, str] = {}
        self._slots = asyncio.Semaphore(state.limits.workers)
        self._started: dict[Try, asyncio.Future[JobRecord]] = {}
        self._spent_usd, self._running = 0.0, 0
        for record in state.tries.get(number, ()):  # From before the proposal was started again.
            assert isinstance(record.job, Try)
            self._started[record.job] = asyncio.get_running_loop().create_future()
            self._started[record.job].set_result(record)
            self._spent_usd += record.usd

    def commit_of(self, files: Files) -> str | None:
        return self._commits.get(files_digest(files))

    async def serve(self, body: bytes) -> dict[str, Any]:
        try:
            asked = msgspec.json.decode(body, type=TryRequest)
        except (msgspec.DecodeError, UnicodeError) as error:
            return _error(f"The working copy could not be read: {error}.")
        search = self._state.search
        shown = [task for task in search.tasks if task in search.shown]
        tasks = list(dict.fromkeys(asked.tasks or (shown if asked.all else self._usual_tasks())))
        if not tasks or not set(tasks) <= set(shown):
            return _error(NOT_SHOWN, exit=2)
        try:
            files, commit = await self._commit(asked)
        except RejectedError as error:
            return _error(f"The guard would reject this copy. {error}")
        records = await asyncio.gather(*(self._try(Try(self._number, commit, task)) for task in tasks))
        ends = [(each, each.end) for each in records if each and each.end]
        scored = [each for each, end in ends if isinstance(end.result, Scored)]
        if scored and files:
            self.last = files
        reply = await asyncio.to_thread(self._describe, asked, scored)
        if len(scored) < len(tasks):
            causes = (end.detail for _, end in ends if not isinstance(end.result, Scored))
            cause = next(causes, "This proposal has had all the tries that it may.")
            reply |= _error(f"{len(tasks) - len(scored)} of {len(tasks)} tasks were not tried. {cause}")
        return reply

    def _usual_tasks(self) -> list[str]:
        search = self._state.search
        named = (search.by_job[number].task for number in self._job.evidence if number in search.by_job)
        return [task for task in named if task in search.tasks]

    async def _commit(self, asked: TryRequest) -> tuple[Files | None, str]:
        """No files where the copy is still the parent."""
        archive, base = self._run.archive, self._parent.commit
        assert base
        parent = await archive.read(base)
        left = {
            name: File(parent[name].data if data is None else self._scrub(data), executable)
            for name, (data, executable) in asked.files.items()
            if is_source(name) and (data is not None or name in parent)
        }
        try:
            files = vet_child(parent, left, self._agent)
        except UnchangedError:
            return None, base
        if (key := files_digest(files)) not in self._commits:
            branch = f"try-{self._number}-{key[:12]}"
            self._commits[key] = await asyncio.to_thread(archive.commit, branch, files, "A try", base)
        return files, self._commits[key]

    async def _try(self, job: Try) -> JobRecord | None:
        async with self._slots:
            if job not in self._started:
                if not self._may_start():
                    return None
                self._running += 1
                self._started[job] = asyncio.ensure_future(self._counted(job))
            return await asyncio.shield(self._started[job])

    async def _counted(self, job: Try) -> JobRecord:
        record = await self._run_try(job)
        self._running -= 1
        self._spent_usd += record.usd
        return record

    def _may_start(self) -> bool:
        state, most = self._state, self._job.tries
        price = self._parent.usd_per_trial or state.search.price("trial")
        within_cap = not price or self._spent_usd + self._running * price < state.limits.max_job_usd
        return within_cap and len(self._started) < (MOST_TRIES if most is None else most)

    def _describe(self, asked: TryRequest, records: Sequence[JobRecord]) -> dict[str, Any]:
        state, before = self._state, scores_by_task(self._parent)
        with self._run.reading() as journal:
            trials = [ShownTrial.read(state.measurement(record), state, journal) for record in records]
        failures = [each for each in trials if each.fell_short(state.search)][:DETAILED_FAILURES]
        details = dict(
            zip((each.measurement.job for each in failures), summaries(failures, DETAIL_CHARS), strict=True)
        )
        results, files, lines = [], dict[str, str](), []
        for trial in trials:
            own = trial.measurement
            name, parent = trial_name(own), before.get(own.task)
            folder, theirs = (
                f"{asked.traces}/{name}",
                None if parent is None else state.objective.orient(parent),
            )
            results.append({"task": own.task, "score": trial.score, "parent": theirs, "folder": folder})
            files |= {f"{name}/{inner}": text for inner, text in trial.texts().items()}
            if trial.fell_short(state.search) or not asked.failures:
                beside = "not run" if theirs is None else f"{theirs:.4g}"
                lines.append(f"{own.task}: {trial.score:.4g} (parent {beside}) {folder}")
            lines += [details[own.job]] if own.job in details else []
        return {"results": results, "files": files, "text": "\n".join([*lines, _totals(trials, before)])}


def _totals(trials: Sequence[ShownTrial], before: dict[str, float]) -> str:
    if not trials:
        return "No task was tried."
    gains = [own.score - before[own.task] for each in trials if (own := each.measurement).task in before]
    return (
        f"Mean score {fmean(each.score for each in trials):.4g} on {len(trials)} tasks. Better than the "
        f"parent on {sum(gain > 0 for gain in gains)}, worse on {sum(gain < 0 for gain in gains)}."
    )


def _error(message: str, exit: int = 1) -> dict[str, Any]:
    return {"error": {"message": message, "exit": exit}}
