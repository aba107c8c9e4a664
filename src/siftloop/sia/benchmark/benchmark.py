"""A SIA task folder as one task, whose items are its samples."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from siftloop.core.cache import cache_folder, digest
from siftloop.core.config import TasksConfig
from siftloop.core.errors import GradingError, InputError
from siftloop.core.sandbox import WORKSPACE, Box, BoxSpec, Exit, File, Files, Mount, Sandbox
from siftloop.core.tasks import Attempt, Grade, Readiness, Setting, Task
from siftloop.environments.installer import SetupError
from siftloop.sia.benchmark import defaults, evaluator
from siftloop.sia.benchmark.evaluator import RESULTS, EvaluatorRun
from siftloop.sia.benchmark.folder import TaskFolder, leaks
from siftloop.sia.benchmark.results import NoScoreError, Reading, read_results
from siftloop.sia.benchmark.samples import Samples, count_answers, without_repeats
from siftloop.sia.benchmark.target import DATASET, instruction

TIMEOUT_S = 3600
READING, EVALUATOR_RESULTS, EVALUATOR_LOG = "reading.json", "evaluator_results.json", "evaluation.log"
LEFT = "left/"
"""In a trial's private record: these three, and under this prefix the text files that the Target left."""

MOST_KEPT_BYTES = 20_000_000
MOST_SHOWN_FILES, MOST_SHOWN_TRAJECTORIES = 12, 3
_OWN_SCORES = (RESULTS, "evaluation_results.json")
_LOG = re.compile(r"(working/)?agent_execution(\.json|/.*)")
_UNUSUAL = "The evaluator's results for it are unlike those for other submissions. Check its format."
_CANNOT_LOAD = ("ModuleNotFoundError", "ImportError", "SyntaxError")


class Sia:
    config_keys = ("metric", "lower_is_better")
    complete = staticmethod(defaults.complete)

    def __init__(self, config: TasksConfig) -> None:
        self._config = config
        self._evaluator_timeout_s = max(evaluator.TIMEOUT_S, config.timeout_s or 0)

    @staticmethod
    def recognises(path: Path) -> bool:
        task = TaskFolder(path)
        return task.public.is_dir() or task.reference_path.is_file()

    def load(self, path: Path) -> list[Task]:
        folder = TaskFolder(path)
        folder.require_usable(needs_reference=False)
        samples = folder.samples
        is_split = self._config.holdout != 0 and folder.scores_each_sample(self._config.metric)
        task = Task(
            id=folder.name,
            instruction=instruction(folder),
            data={
                "working_dir": folder.working_dir,
                "samples": samples and [list(samples.ids), samples.key],
                "named": sorted(
                    part for part in folder.evaluator.path_parts if re.fullmatch(r"\S+\.\w+", part)
                ),
                "requirements": folder.evaluator_requirements,
            },
            assets={
                e.name: e.resolve() for e in sorted(folder.data.iterdir()) if e.exists() and e.name[0] != "."
            },
            items=tuple(f"{folder.name}/{id}" for id in samples.ids) if samples and is_split else (),
            timeout_s=TIMEOUT_S,
        )
        return [task]

    async def prepare(self, tasks: Sequence[Task], sandbox: Sandbox) -> Readiness:
        left_out, warnings = {}, []
        for task in tasks:
            exposed = leaks(task.assets["public"], task.assets["private"])
            if exposed and not self._config.allow_exposed_labels:
                raise InputError(
                    f"{task.id}: {' '.join(exposed)} Have the agent hand in its answers as data, with the "
                    "labels in data/private alone. To run it as it is, set tasks.allow_exposed_labels = true."
                )
            warnings += exposed
            try:
                trial_run = await evaluator.evaluate(task, {}, sandbox, self._evaluator_timeout_s)
            except SetupError as error:
                raise InputError(f"The evaluator of {task.id} cannot run. {error}") from None
            if trial_run.error_kind in _CANNOT_LOAD:
                left_out[task.id] = (
                    f"its evaluator does not start ({trial_run.log.strip().splitlines()[-1]}). "
                    "List what it imports in reference/requirements.txt."
                )
            if trial_run.exit.timed_out:
                left_out[task.id] = (
                    f"its evaluator does not end within {self._evaluator_timeout_s:g} s, even with "
                    "nothing to score. Correct evaluate.py, or raise tasks.timeout_s."
                )
            if not task.items and not isinstance(self._config.holdout, Path):
                warnings.append(
                    f"{task.id} is scored as one number, so no sample is held out: the same labels steer the "
                    "search and give the score, and a gain is not independently confirmed."
                )
            if not task.data["samples"]:
                warnings.append(
                    f"No sample ids were found in the private data of {task.id}, so its evaluator alone "
                    "decides what unanswered and repeated samples are worth."
                )
        return Readiness(left_out, warnings)

    async def pose(self, task: Task) -> Setting:
        async def make_working_dir(box: Box) -> None:
            await box.exec(["mkdir", "-p", task.data["working_dir"]], timeout_s=60)

        return Setting(
            BoxSpec((Mount(task.assets["public"], f"{WORKSPACE}/{DATASET}"),)),
            furnish=make_working_dir if task.data["working_dir"] else None,
            graded_after_failure=True,
        )

    async def solve(self, task: Task, box: Box) -> Exit:
        raise GradingError("A SIA task has no solution. Leave out --reference to score its reference agent.")

    async def grade(self, task: Task, attempt: Attempt) -> Grade:
        left = await attempt.box.get(
            attempt.box.workdir, lambda name: name.partition("/")[0] not in _OWN_SCORES
        )
        texts = _texts(left)
        private = {LEFT + name: text for name, text in texts.items()}
        try:
            reading = await self._score(task, attempt, left, private)
        except NoScoreError as error:
            return Grade({}, work=_shown(texts), private=private, failure=str(error))
        except GradingError as error:
            if self._scored_mark(task).exists():
                return Grade({}, work=_shown(texts), private=private, failure=_UNUSUAL)
            # No later generation could be scored either, so no more money may go to them.
            raise InputError(
                f"The results of {task.id} cannot be read. {error} Then start a new run."
            ) from None
        (mark := self._scored_mark(task)).parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
        private[READING] = msgspec.json.encode(reading).decode()
        if task.items:
            items = {item: row.score for item, row in zip(task.items, reading.rows.values(), strict=True)}
        else:
            items = {task.id: reading.value}
        return Grade(items, _feedback(reading), _shown(texts), private)

    def _scored_mark(self, task: Task) -> Path:
        """It exists once this evaluator's results could be read with these keys, so that a resume knows."""
        keys = self._config.metric, "lower_is_better" in self._config.model_fields_set, bool(task.items)
        return cache_folder() / "sia-scored" / digest(task.assets["public"] / "evaluate.py", repr(keys))

    async def _score(self, task: Task, attempt: Attempt, left: Files, private: dict[str, str]) -> Reading:
        samples = Samples(tuple(known[0]), known[1]) if (known := task.data["samples"]) else None
        submission = {
            name: File(without_repeats(name, file.data, samples) if samples else file.data)
            for name, file in left.items()
            if not _LOG.fullmatch(name)
        }
        if not submission:
            raise NoScoreError("It left no submission.")
        ages = await evaluator.by_age(attempt.box, submission)
        evaluation = await evaluator.evaluate(
            task, submission, attempt.sandbox, self._evaluator_timeout_s, ages
        )
        private[EVALUATOR_LOG] = evaluation.log
        results = _results(evaluation, submission)
        private[EVALUATOR_RESULTS] = (evaluation.results or b"").decode(errors="replace")
        answers = count_answers(submission, samples, task.data["named"]) if samples else None
        reading = read_results(results, samples, self._config.metric, answers)
        if reading.lower_is_better and "lower_is_better" not in self._config.model_fields_set:
            raise GradingError(
                f"Is a lower {reading.name} better? Set tasks.lower_is_better to true or false."
            )
        if task.items and not reading.rows:
            if reading.value == 0:
                raise NoScoreError("None of its answers belongs to one of the task's samples.")
            raise GradingError(
                f"Its {reading.name} is not the mean of results by sample, so none can be held out. Set "
                "tasks.holdout = 0."
            )
        return reading


def _results(evaluation: EvaluatorRun, submission: Files) -> object:
    if not evaluation.exit.ok or evaluation.results is None:
        cause = (
            "it timed out" if evaluation.exit.timed_out else evaluation.error_kind or "it wrote no results"
        )
        raise NoScoreError(
            f"The evaluator could not score {', '.join(sorted(submission)[:5])}: {cause}. Check the "
            "submission's name and format against the task."
        )
    try:
        return json.loads(evaluation.results)
    except (ValueError, RecursionError):
        raise GradingError("The evaluator's results.json is not valid JSON. Correct evaluate.py.") from None


def _feedback(reading: Reading) -> str:
    """No total, which would include sealed samples, and no verdict on an answer, which gives labels away."""
    if reading.n_samples is None:
        return f"The metric is {reading.name}."
    return (
        f"The metric is {reading.name}. {reading.unanswered} of {reading.n_samples} samples went unanswered."
    )


def _texts(files: Files) -> dict[str, str]:
    texts, room = {}, MOST_KEPT_BYTES
    for name, file in sorted(files.items(), key=lambda entry: (len(entry[1].data), entry[0])):
        if b"\0" not in file.data and name.isprintable() and (room := room - len(file.data)) >= 0:
            texts[name] = file.data.decode(errors="replace")
    return dict(sorted(texts.items()))


def _shown(texts: dict[str, str]) -> dict[str, str]:
    trajectories = [name for name in texts if "agent_execution/" in name]
    others = [name for name in texts if "agent_execution/" not in name]
    return {name: texts[name] for name in others[:MOST_SHOWN_FILES] + trajectories[:MOST_SHOWN_TRAJECTORIES]}
