"""The patches of an evaluation, as a file that the SWE-bench harness accepts."""

import json
import os
from pathlib import Path

from siftloop.api.runtime import Runtime
from siftloop.core.endings import POLICIES
from siftloop.core.errors import InputError
from siftloop.core.executor import JobOutcome
from siftloop.core.jobs import Job, Trial
from siftloop.tasks.swebench.benchmark import PATCH, SweBench


class Predictions:
    """Added to as each trial ends, so that no way of stopping loses a patch that was paid for."""

    def __init__(self, path: Path, runtime: Runtime, reference: bool) -> None:
        if not isinstance(runtime.task_set.benchmark, SweBench):
            raise InputError(
                f"--predictions is for SWE-bench records, and these are {runtime.task_set.kind} tasks."
            )
        if path.suffix not in (".json", ".jsonl"):
            raise InputError(f"--predictions: the harness would not read {path}. End it in .jsonl or .json.")
        if path.resolve() in runtime.task_set.paths:
            raise InputError(f"--predictions: {path} holds the tasks. Name another file.")
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise InputError(f"--predictions: cannot write {path}. Name a file in a folder that exists.")
        model = runtime.config.models.agent
        self._name = "reference" if reference else f"siftloop-{model.name}" if model else "siftloop"
        self._path, self._warnings = path, runtime.warnings
        self._written: set[str] = set()

    def note(self, job: Job, outcome: JobOutcome) -> None:
        """With repeats, the first to end stands, whatever its score."""
        if (
            not isinstance(job, Trial)
            or job.task in self._written
            or POLICIES[outcome.ending].then != "count"
        ):
            return
        patch = outcome.decoded_trace().work.get(PATCH, "")
        line = json.dumps({"instance_id": job.task, "model_name_or_path": self._name, "model_patch": patch})
        first, between, last = ("[", ",\n", "]\n") if self._path.suffix == ".json" else ("", "\n", "\n")
        try:
            with self._path.open("r+b" if self._written else "wb") as file:
                if self._written:
                    file.seek(-len(last), os.SEEK_END)
                file.write(f"{between if self._written else first}{line}{last}".encode())
            self._written.add(job.task)
        except OSError as error:
            self._warnings.append(f"{self._path} lacks the patch of {job.task}: {error.strerror}.")
