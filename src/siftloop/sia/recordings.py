"""Recorded generations: a folder of `gen_1`, `gen_2` and so on. Replaying them runs nothing."""

import json
import re
from pathlib import Path

from siftloop.core.errors import GradingError, InputError
from siftloop.core.files import read_file, write_files
from siftloop.core.objective import Objective
from siftloop.core.sandbox import Files
from siftloop.core.text_file import read_text
from siftloop.sia.benchmark.benchmark import EVALUATOR_RESULTS
from siftloop.sia.benchmark.evaluator import RESULTS
from siftloop.sia.benchmark.results import NoScoreError, Reading, read_results
from siftloop.sia.benchmark.target import TARGET
from siftloop.sia.generations import (
    EXECUTION,
    IMPROVEMENT,
    REVEALING,
    VIEWER_RESULTS,
    Generation,
    Loop,
    json_file,
    results_of,
    text_file,
)
from siftloop.sia.project import BUNDLED, SiaProject
from siftloop.store.source import is_source

MOST_GENERATION_MB = 200
_SETTLED = ("metric_name", "metric_value", "n_samples", "lower_is_better")
"""What is read of a score that siftloop recorded, which is over all samples already."""
WIRING_ONLY = "mini_classify has six samples: it shows that the loop is wired, and nothing more."


def replay(project: SiaProject, folder: Path) -> Loop:
    if not folder.is_dir():
        raise InputError(
            f"--recordings: {folder} is not a folder. Name one that holds gen_1, gen_2 and so on."
        )
    numbers = [int(path.name[4:]) for path in folder.iterdir() if re.fullmatch(r"gen_\d{1,6}", path.name)]
    count = project.settings.max_generations or max([1, *numbers])
    generations = [_generation(project, folder, number) for number in range(1, count + 1)]
    scored = {each.number: each.reading for each in generations if each.reading}
    tasks = project.config.tasks
    if "lower_is_better" in tasks.model_fields_set:
        lower = tasks.lower_is_better
    else:
        stated = [each.lower_is_better for each in scored.values() if each.lower_is_better is not None]
        lower = stated[0] if stated else project.task.lower_is_better(tasks.metric)
    objective = Objective(lower_is_better=lower)
    best = max(scored, key=lambda number: objective.orient(scored[number].value), default=None)
    notes = ["These scores are replayed from recordings, and no agent produced them in this run."]
    return Loop(generations, False, count, objective, best, notes=notes + about_the_task(project))


def about_the_task(project: SiaProject) -> list[str]:
    return [WIRING_ONLY] if project.task.path.is_relative_to(BUNDLED.resolve()) else []


def require_room(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in the way of the recordings. Name a new folder.")


def save(loop: Loop, folder: Path) -> None:
    """Recordings get shared, so the evaluator's own output stays behind."""
    require_room(folder)
    for generation in loop.generations:
        files = {name: file for name, file in generation.files.items() if name not in REVEALING}
        write_files(files, folder / generation.name)


def _generation(project: SiaProject, recordings: Path, number: int) -> Generation:
    folder = recordings / f"gen_{number}"
    if not folder.is_dir():
        fix = (
            f"Ask for {number - 1} generations at most, or use --live." if number > 1 else "Name other ones."
        )
        raise InputError(f"The recordings in {recordings} have no {folder.name}. {fix}")
    files = _files(folder)
    needed = [TARGET] * (not project.config.agent) + [IMPROVEMENT] * (number > 1)
    if missing := [name for name in needed if name not in files]:
        raise InputError(f"{folder} lacks {' and '.join(missing)}. Restore the recording.")
    files.setdefault(EXECUTION, json_file({"note": "The recording has no execution log."}))
    if RESULTS not in files:
        return Generation(number, files, None, number - 1 or None, "No score was recorded.")
    try:
        results = json.loads(text := read_text(folder / RESULTS, MOST_GENERATION_MB))
        if "evaluator_value" in results:
            reading = read_results({key: results[key] for key in _SETTLED if key in results})
        else:
            reading = read_results(results, project.task.samples, project.config.tasks.metric)
    except NoScoreError as error:
        return Generation(number, files, None, number - 1 or None, str(error))
    except (ValueError, TypeError, RecursionError, GradingError) as error:
        raise InputError(f"{folder / RESULTS} cannot be read: {error}") from None
    parent = results.get("parent_generation", number - 1)
    files |= _for_both_readers(results, text, reading)
    return Generation(number, files, reading, parent if type(parent) is int and 0 < parent < number else None)


def _for_both_readers(results: dict[str, object], text: str, reading: Reading) -> Files:
    if results.get("metric_value") != reading.value:
        return {RESULTS: json_file(results_of(reading)), EVALUATOR_RESULTS: text_file(text)}
    return {} if "accuracy" in results else {VIEWER_RESULTS: json_file(results_of(reading))}


def _files(folder: Path) -> Files:
    """No link is followed, since recordings may come from someone else."""
    found = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    paths = {
        name: path
        for name, path in found.items()
        if path.is_file() and not path.is_symlink() and is_source(name) and name != VIEWER_RESULTS
    }
    if sum(path.stat().st_size for path in paths.values()) > MOST_GENERATION_MB * 2**20:
        raise InputError(
            f"{folder} is larger than the limit of {MOST_GENERATION_MB} MB. Remove its large files."
        )
    return {name: read_file(path) for name, path in paths.items()}
