"""Both ends of a proposal: the order that an improver gets, and the child that its work becomes."""

import asyncio
from collections.abc import Callable
from functools import lru_cache

from siftloop.core.config import Config
from siftloop.core.endings import Ending
from siftloop.core.excerpt import shorten
from siftloop.core.jobs import Child, Propose
from siftloop.core.sandbox import EVIDENCE
from siftloop.core.state import RunState
from siftloop.core.trace import Trace
from siftloop.jobs import evidence
from siftloop.jobs.brief import Goal, write_brief
from siftloop.jobs.guard import RejectedError, vet_child
from siftloop.jobs.improver import Improver
from siftloop.jobs.orders import EditOrder, Report
from siftloop.store.archive import Archive

MOST_RATIONALE_CHARS = 4000
NOTE = "improvement.md"
"""An improver may give its rationale in this file, which is then no part of the child."""


class Nursery:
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

    async def order(self, job: Propose) -> EditOrder:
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
            brief=brief,
            evidence=evidence.evidence_files(trials, attempts, diffs),
            command=self._improver.command,
            tools=self._improver.tools,
        )

    async def child(self, number: int, parent_commit: str, report: Report) -> Child:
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
