"""All that improvers may know of a search: one folder that only grows, and that every proposal mounts.

record/index.csv     a row for each trial on a shown task
record/tasks.jsonl   each shown task's input and expected answer
record/ID/NAME/      a trial's trace, laid out like trials/NAME
candidates/ID/       a candidate's source
"""

import asyncio
import csv
import io
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.files import GrowingFolder
from siftloop.core.search import Candidate, Measurement
from siftloop.core.state import RunState
from siftloop.core.tasks import Task
from siftloop.environments.pool import write_shared
from siftloop.jobs.evidence import ShownTrial, trial_name
from siftloop.sandbox.choose import KINDS
from siftloop.sandbox.process import in_thread
from siftloop.store.folder import RunFolder

PARTS = ("record", "candidates")
PATIENCE_S = 0.25
"""How long a proposal waits for folders that can also be written while its improver asks its model."""
_TRIALS_AT_ONCE = 200


def patience_for(config: Config) -> float | None:
    """None where all must be there first: a script may read it at once, and a box may get only a copy."""
    sees_it_grow = config.search.executor == "local" and config.sandbox.kind in KINDS
    return PATIENCE_S if sees_it_grow and not config.improver.command else None


class SearchRecord:
    def __init__(self, folder: Path, run: RunFolder, state: RunState, tasks: Mapping[str, Task]) -> None:
        self.growing, self.tasks = GrowingFolder(folder), tasks
        self._folder, self._run, self._state = folder, run, state
        self._candidates = self._measurements = self._shown = 0
        self._unshown: defaultdict[str, list[Measurement]] = defaultdict(list)
        self._unlisted: list[Measurement] = []
        self._unwritten: dict[str, list[Measurement]] = {}
        """By candidate. The last is written first."""
        self._writing: asyncio.Task[None] | None = None
        for part in PARTS:
            (folder / part).mkdir(parents=True)
        self.growing.announce(["candidates"])
        self._append("index.csv", "candidate,task,score,usd,folder\n")

    @property
    def is_whole(self) -> bool:
        return not self._writing or self._writing.done()

    async def update(self, parents: Iterable[str | None], patience_s: float | None) -> None:
        """Add what is new. Past `patience_s` the index is whole, and the folders follow, `parents` first."""
        self._take_news()
        for parent in parents:
            if parent in self._unwritten:
                self._unwritten[parent] = self._unwritten.pop(parent)
        if not self._writing or (self._writing.done() and not self._writing.exception()):
            self._writing = asyncio.create_task(self._write_all())
        writing = self._writing
        await asyncio.wait([writing], timeout=patience_s)
        if writing.done():
            writing.result()
        else:
            self._list()

    async def aclose(self) -> None:
        if self._writing:
            self._writing.cancel()
            await asyncio.gather(self._writing, return_exceptions=True)

    def _take_news(self) -> None:
        search = self._state.search
        tasks = [self.tasks[task] for task in islice(search.shown, self._shown, None)]
        trials = [trial for task in tasks for trial in self._unshown.pop(task.id, ())]
        for trial in search.measurements[self._measurements :]:
            (trials if trial.task in search.shown else self._unshown[trial.task]).append(trial)
        self._unwritten |= {candidate.id: [] for candidate in search.candidates[self._candidates :]}
        for trial in trials:
            self._unwritten.setdefault(trial.candidate, []).append(trial)
        self._unlisted += trials
        self._shown, self._measurements = len(search.shown), len(search.measurements)
        self._candidates = len(search.candidates)
        facts = ({"task": each.id, "input": each.instruction, "expected": each.expected} for each in tasks)
        self._append("tasks.jsonl", "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in facts))

    def _list(self) -> None:
        rows, orient = io.StringIO(), self._state.objective.orient
        csv.writer(rows, lineterminator="\n").writerows(
            (each.candidate, each.task, orient(each.score), each.usd, _place(each)) for each in self._unlisted
        )
        self._unlisted = []
        self._append("index.csv", rows.getvalue())

    async def _write_all(self) -> None:
        while self._unwritten:
            candidate, trials = self._unwritten.popitem()
            if later := trials[_TRIALS_AT_ONCE:]:
                self._unwritten[candidate] = later
            await in_thread(self._write, self._state.search.by_id[candidate], trials[:_TRIALS_AT_ONCE])
        self._list()

    def _write(self, candidate: Candidate, trials: list[Measurement]) -> None:
        if candidate.commit and not (self._folder / (source := f"candidates/{candidate.id}")).exists():
            write_shared(
                self._run.archive.files(candidate.commit), self._folder / source, self._folder / "pool"
            )
            self.growing.announce([source])
        with self._run.reading() as journal:
            for trial in trials:
                texts = ShownTrial.read(trial, self._state, journal).texts()
                _write_texts(texts, f"{self._folder}/{_place(trial)}")
        self.growing.announce(map(_place, trials))

    def _append(self, name: str, text: str) -> None:
        with (self._folder / "record" / name).open("ab") as file:
            file.write(text.encode(errors="replace"))
        self.growing.announce([f"record/{name}"])


def _place(trial: Measurement) -> str:
    return f"record/{trial.candidate}/{trial_name(trial)}"


def _write_texts(texts: dict[str, str], folder: str) -> None:
    """With plain strings, since `Path` would double the time that a long record takes."""
    for inner in sorted({name.rpartition("/")[0] for name in texts}):
        os.makedirs(f"{folder}/{inner}", exist_ok=True)  # noqa: PTH103
    for name, text in texts.items():
        with open(f"{folder}/{name}", "wb", buffering=0) as file:  # noqa: PTH123
            file.write(text.encode(errors="replace"))
