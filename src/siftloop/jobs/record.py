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
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from siftloop.core.files import GrowingFolder, write_files
from siftloop.core.search import Candidate, Measurement
from siftloop.core.state import RunState
from siftloop.core.tasks import Task
from siftloop.jobs.evidence import ShownTrial, plain_name
from siftloop.store.folder import RunFolder

PARTS = ("record", "candidates")


class SearchRecord:
    def __init__(self, folder: Path, run: RunFolder, state: RunState, tasks: Mapping[str, Task]) -> None:
        self.folder, self.growing = folder, GrowingFolder(folder)
        self._run, self._state, self.tasks = run, state, tasks
        self._unshown: defaultdict[str, list[Measurement]] = defaultdict(list)
        self._candidates = self._measurements = self._shown = 0
        self._writing: asyncio.Future[None] | None = None
        for part in PARTS:
            (folder / part).mkdir(parents=True)
        (folder / "record/index.csv").write_text("candidate,task,score,usd,folder\n")
        self.growing.announce(["candidates", "record/index.csv"])

    async def update(self) -> None:
        """Add what is new. A proposal that is cancelled meanwhile leaves no gap for the next."""
        while self._writing and not self._writing.done():
            await asyncio.shield(self._writing)
        search = self._state.search
        tasks = list(islice(search.shown, self._shown, None))
        trials = [trial for task in tasks for trial in self._unshown.pop(task, ())]
        for trial in search.measurements[self._measurements :]:
            (trials if trial.task in search.shown else self._unshown[trial.task]).append(trial)
        candidates = search.candidates[self._candidates :]
        self._shown, self._measurements = len(search.shown), len(search.measurements)
        self._candidates = len(search.candidates)
        self._writing = asyncio.ensure_future(asyncio.to_thread(self._write, candidates, tasks, trials))
        await asyncio.shield(self._writing)

    def _write(self, candidates: list[Candidate], tasks: list[str], trials: list[Measurement]) -> None:
        for candidate in candidates:
            self._write_source(candidate)
        added = [f"candidates/{candidate.id}" for candidate in candidates if candidate.commit]
        rows = io.StringIO()
        index = csv.writer(rows, lineterminator="\n")
        with self._run.reading() as journal:
            for measurement in trials:
                trial = ShownTrial.read(measurement, self._state, journal)
                name = f"record/{measurement.candidate}/{measurement.job}-{plain_name(measurement.task)}"
                _write_texts(trial.texts(), f"{self.folder}/{name}")
                added.append(name)
                index.writerow([measurement.candidate, measurement.task, trial.score, measurement.usd, name])
        self._append("index.csv", rows.getvalue())
        shown = (self.tasks[task] for task in tasks)
        facts = ({"task": each.id, "input": each.instruction, "expected": each.expected} for each in shown)
        self._append("tasks.jsonl", "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in facts))
        self.growing.announce([*added, "record/index.csv", "record/tasks.jsonl"])

    def _write_source(self, candidate: Candidate) -> None:
        """Files that a child shares with its parent are links, so the folder grows by the changes alone."""
        if not candidate.commit:
            return
        sources, archive, parent = self.folder / "candidates", self._run.archive, candidate.parent
        files = dict(archive.files(candidate.commit))
        for name, file in (archive.files(parent.commit) if parent and parent.commit else {}).items():
            if parent and files.get(name) == file:
                (sources / candidate.id / name).parent.mkdir(parents=True, exist_ok=True)
                (sources / candidate.id / name).hardlink_to(sources / parent.id / name)
                del files[name]
        write_files(files, sources / candidate.id)

    def _append(self, name: str, text: str) -> None:
        with (self.folder / "record" / name).open("ab") as file:
            file.write(text.encode(errors="replace"))


def _write_texts(texts: dict[str, str], folder: str) -> None:
    """With plain strings, since `Path` would double the time that a long record takes."""
    for inner in sorted({name.rpartition("/")[0] for name in texts}):
        os.makedirs(f"{folder}/{inner}", exist_ok=True)  # noqa: PTH103
    for name, text in texts.items():
        with open(f"{folder}/{name}", "wb", buffering=0) as file:  # noqa: PTH123
            file.write(text.encode(errors="replace"))
