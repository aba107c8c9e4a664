"""A SIA task folder of either variant, read without running anything in it.

TASK/
  data/public/    task.md, evaluate.py, the inputs
  data/private/   the labels
  reference/      reference_target_agent.py; optionally requirements.txt, SAMPLE_TASK_DESCRIPTIONS.md
"""

import sys
from functools import cached_property
from pathlib import Path

from siftloop.core.errors import InputError
from siftloop.core.text_file import read_text
from siftloop.sia.benchmark.metrics import is_loss, possible_metrics
from siftloop.sia.benchmark.samples import Samples, find_samples, is_id_key, public_copy
from siftloop.sia.benchmark.script import PACKAGES, Script

MOST_TEXT_MB = 2
WORKING = "working"


class TaskFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()
        self.name = self.path.name
        self.data = self.path / "data"
        self.public, self.private = self.data / "public", self.data / "private"
        self.description = self.public / "task.md"
        self.evaluator_path = self.public / "evaluate.py"
        self.reference_path = self.path / "reference" / "reference_target_agent.py"
        self.requirements = self.reference_path.with_name("requirements.txt")
        self.sample_descriptions = self.reference_path.with_name("SAMPLE_TASK_DESCRIPTIONS.md")

    def problems(self, *, needs_reference: bool = True) -> list[str]:
        """Everything that stands in the way of a run, a sentence each."""
        if not self.path.is_dir():
            return ["It is not a folder. Name the one that holds data/ and reference/."]
        checks = [self._check_description, self._check_evaluator, self._check_private]
        problems = []
        for check in [*checks, self._check_reference] if needs_reference else checks:
            try:
                check()
            except InputError as error:
                problems.append(str(error))
        return problems

    def require_usable(self, *, needs_reference: bool = True) -> None:
        if problems := self.problems(needs_reference=needs_reference):
            listed = "".join(f"\n- {problem}" for problem in problems)
            raise InputError(f"{self.path} cannot be used as a SIA task:{listed}")

    @cached_property
    def evaluator(self) -> Script:
        return Script.read(self.evaluator_path)

    @cached_property
    def reference(self) -> Script:
        return Script.read(self.reference_path)

    @cached_property
    def samples(self) -> Samples | None:
        return find_samples(self.private, self.evaluator.path_parts)

    @property
    def working_dir(self) -> str:
        """Where the evaluator looks for the submission, relative to the generation's folder."""
        return WORKING if WORKING in self.evaluator.path_parts else ""

    @property
    def metric_name(self) -> str | None:
        """The metric, as far as the evaluator's source tells."""
        stated = [name for name in self.evaluator.values_of("metric_name") if isinstance(name, str)]
        possible = possible_metrics(self.evaluator.summary_keys)
        return next(iter(stated or possible * (len(possible) == 1)), None)

    def lower_is_better(self, metric: str | None) -> bool:
        stated = [value for value in self.evaluator.values_of("lower_is_better") if isinstance(value, bool)]
        return stated[0] if stated and not metric else is_loss(metric or self.metric_name or "")

    @property
    def evaluator_requirements(self) -> list[str]:
        """SIA runs the evaluator among the agent's packages, so it may rely on the agent's list too."""
        known = {*sys.stdlib_module_names, *PACKAGES, *(path.stem for path in self.public.iterdir())}
        needs_more = any("." not in name and name not in known for name in self.evaluator.imports)
        listed = (
            read_text(self.requirements, MOST_TEXT_MB) if needs_more and self.requirements.is_file() else ""
        )
        return [*self.evaluator.packages, *listed.splitlines()]

    def scores_each_sample(self, metric: str | None) -> bool:
        """Whether the evaluator lists a result for each sample, and the metric is the mean of those."""
        name = metric or self.metric_name
        has_ids = self.samples and is_id_key(self.samples.key or "id")
        return bool(has_ids and name and self.evaluator.lists_samples(name))

    def findings(self) -> list[str]:
        """What a usable folder was taken to mean, since it declares none of it."""
        found = [f"The evaluator reads the submission from GEN/{self.working_dir}".rstrip("/") + "."]
        if self.metric_name:
            found.append(
                f"The metric is {self.metric_name}, and {'lower' if self.lower_is_better(None) else 'higher'}"
                " is better. To change that, set tasks.metric or tasks.lower_is_better."
            )
        if self.samples:
            found.append(
                f"It has {len(self.samples.ids)} samples. Unanswered and repeated ones gain nothing."
            )
        else:
            found.append("No sample ids were found, so the evaluator decides what unanswered ones are worth.")
        if self.scores_each_sample(None):
            found.append("Each sample is scored, so some are held out for the verdict.")
        else:
            found.append("It is scored as one number, so a gain is not independently confirmed.")
        found += (f"{leak} A live run refuses that by default." for leak in leaks(self.public, self.private))
        if tie := self.reference.provider_tie:
            found.append(
                f"The reference agent is tied to {tie}. A live run needs a model, for Meta to adapt it."
            )
        return found

    def _check_description(self) -> None:
        self._require(self.description, "Describe the task and the submission there.")
        if not read_text(self.description, MOST_TEXT_MB).strip():
            raise InputError("data/public/task.md is empty. Describe the task and the submission there.")

    def _check_evaluator(self) -> None:
        self._require(
            self.evaluator_path,
            "With no evaluator, no generation can be scored. Add one that takes --gen-dir GEN and writes "
            "GEN/results.json.",
        )
        words = self.evaluator.strings
        if not any("gen-dir" in word or "gen_dir" in word for word in words | self.evaluator.names):
            raise InputError(
                "data/public/evaluate.py does not take --gen-dir. Make it read the submission from that "
                "folder, and write results.json there."
            )

    def _check_private(self) -> None:
        if self.private.is_dir() and self.private.resolve().is_relative_to(self.public.resolve()):
            raise InputError(
                "data/private leads into data/public, which the agent sees. Move the labels out."
            )
        if not self.private.is_dir():
            raise InputError("data/private/ is missing. Put the labels there, or leave that folder empty.")

    def _check_reference(self) -> None:
        self._require(self.reference_path, "Add an agent that takes --dataset_dir and --working_dir.")
        Script.read(self.reference_path)

    def _require(self, path: Path, fix: str) -> None:
        if not path.is_file():
            raise InputError(f"{path.relative_to(self.path)} is missing. {fix}")


def leaks(public: Path, private: Path) -> list[str]:
    """The ways in which the task itself hands its labels to the agent."""
    found = []
    if copy := public_copy(public, private):
        found.append(f"data/public/{copy} repeats the private labels, so nothing is really held out.")
    scripts = [public / "evaluate.py"]
    for path in scripts:  # It grows by the task's own modules that the evaluator imports.
        script = Script.read(path)
        if means := script.runs_code:
            return [
                *found,
                f"The evaluator can run a submission as code ({means} in {path.name}), which could then read "
                "the labels and set its own score.",
            ]
        own = (home / f"{name.replace('.', '/')}.py" for name in script.imports for home in (public, private))
        scripts += (module for module in own if module.is_file() and module not in scripts)
    return found
