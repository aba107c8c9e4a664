"""Writing a loop out as the files that SIA's users rely on.

output/
  runs/run_N/    gen_N/, context.md, run_summary.json; for a live run also siftloop's journal
  figures/       four PNG files and figure_registry.json
  data/          manuscript_variables.json
  manuscript/    the project's manuscript, with its variables filled in
  reports/       sia_loop_report.md, artifact_manifest.json
"""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from siftloop.core.errors import InputError
from siftloop.core.files import write_files
from siftloop.core.sandbox import File, Files
from siftloop.core.text_file import read_text
from siftloop.sia import texts
from siftloop.sia.benchmark.evaluator import RESULTS
from siftloop.sia.benchmark.target import TARGET
from siftloop.sia.generations import EXECUTION, IMPROVEMENT, Generation, Loop, json_file, text_file
from siftloop.sia.project import SiaProject
from siftloop.store.folder import RunFolder

SUMMARY = "run_summary.json"
MOST_MANUSCRIPT_MB = 20
_REGENERATED = re.compile(r"gen_\d+|context\.md|run_summary\.json")


def write_output(project: SiaProject, loop: Loop) -> list[str]:
    """Gives a warning for each part of the manuscript that names a variable with no value."""
    from siftloop.sia.figures import FIGURES, draw

    run = f"runs/{project.run_folder.name}"
    variables = texts.variables(project, loop)
    manuscript, warnings = _manuscript(project.root / "manuscript", variables)
    files = {
        **{
            f"{run}/{each.name}/{name}": file
            for each in loop.generations
            for name, file in each.files.items()
        },
        f"{run}/context.md": text_file(texts.context(project, loop)),
        f"{run}/{SUMMARY}": json_file(summary(project, loop)),
        **{f"figures/{name}": file for name, file in draw(loop).items()},
        "data/manuscript_variables.json": json_file(variables),
        **manuscript,
        "reports/sia_loop_report.md": text_file(texts.report(project, loop)),
    }
    entries = [
        {"path": f"output/{name}", "sha256": hashlib.sha256(data).hexdigest(), "size_bytes": len(data)}
        for name, (data, _) in sorted(files.items())
    ]
    files["reports/artifact_manifest.json"] = json_file({"entries": entries})
    for path in (*_regenerated(project), *(project.output / "figures" / f"{name}.png" for name in FIGURES)):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
    for top in sorted({name.partition("/")[0] for name in files}):
        below = {name.partition("/")[2]: file for name, file in files.items() if name.startswith(f"{top}/")}
        write_files(below, project.output / top)
    return warnings


def summary(project: SiaProject, loop: Loop) -> dict[str, Any]:
    mode = "live" if loop.live else "fixture_replay"

    def describe(generation: Generation) -> dict[str, Any]:
        folder = project.spelt(project.run_folder / generation.name)
        named = {
            "target_agent": TARGET,
            "agent_execution": EXECUTION,
            "improvement": IMPROVEMENT,
            "results": RESULTS,
        }
        return {
            "generation": generation.number,
            "gen_dir": folder,
            **{key: f"{folder}/{name}" if name in generation.files else "" for key, name in named.items()},
            "evaluation": json.loads(generation.text(RESULTS)) if generation.reading else None,
            "parent_generation": generation.parent,
            "source_mode": mode,
            "feedback_applied": generation.number > 1,
        }

    return {
        "run_id": project.settings.run_id,
        "live": loop.live,
        "execution_mode": mode,
        "max_generations": loop.max_generations,
        "task_dir": project.spelt(project.task.path),
        "generations": [describe(each) for each in loop.generations],
        "metric_delta": loop.delta,
        "lower_is_better": loop.objective.lower_is_better,
        "best_generation": loop.best,
        "verdict": msgspec.to_builtins(loop.verdict),
        "notes": loop.notes,
    }


def holds_a_live_run(project: SiaProject) -> bool:
    with suppress(InputError):
        return bool(RunFolder(project.run_folder).state())
    return False


def require_replaceable(project: SiaProject) -> None:
    """Only a replay may be written over, since it can be made again."""
    is_replay = not _regenerated(project)
    with suppress(InputError, ValueError, LookupError, TypeError):
        is_replay = json.loads(read_text(project.run_folder / SUMMARY, 1000))["live"] is False
    if holds_a_live_run(project) or not is_replay:
        raise InputError(f"{project.run_folder} holds a live run, which is kept. Choose another --run_id.")


@contextmanager
def set_replay_aside(project: SiaProject) -> Iterator[None]:
    """Makes room for a live run. The replay comes back if that run never begins."""
    require_replaceable(project)
    if not (paths := _regenerated(project)):
        yield
        return
    with tempfile.TemporaryDirectory(dir=project.run_folder.parent, prefix=".") as aside:
        for path in paths:
            path.rename(Path(aside, path.name))
        try:
            yield
        finally:
            for path in [] if holds_a_live_run(project) else paths:
                Path(aside, path.name).rename(path)


def _regenerated(project: SiaProject) -> list[Path]:
    return [path for path in project.run_folder.glob("*") if _REGENERATED.fullmatch(path.name)]


def _manuscript(folder: Path, variables: dict[str, str]) -> tuple[Files, list[str]]:
    files = {f"manuscript/{path.name}": File(path.read_bytes()) for path in sorted(folder.glob("*.bib"))}
    warnings = []
    for path in sorted(folder.glob("*.md")):
        text = read_text(path, MOST_MANUSCRIPT_MB)
        filled = texts.VARIABLE.sub(lambda found: variables.get(found[1], found[0]), text)
        files[f"manuscript/{path.name}"] = File(filled.encode())
        if unknown := sorted(set(texts.VARIABLE.findall(text)) - variables.keys()):
            warnings.append(
                f"manuscript/{path.name} names variables that have no value: {', '.join(unknown)}."
            )
    return files, warnings
