"""Taking an agent out of a run."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from siftloop.core.errors import InputError
from siftloop.core.excerpt import headline
from siftloop.core.files import write_files
from siftloop.core.jobs import Merge
from siftloop.core.search import Candidate
from siftloop.core.state import RunState
from siftloop.store.folder import RunFolder
from siftloop.store.repository import UserRepository, Version


class Branch(NamedTuple):
    name: str
    repository: Path
    base: str | None
    """The user's commit that it starts from."""
    commits: int


def export_agent(run: RunFolder, folder: Path, name: str) -> Path:
    state = run.state()
    candidate, start = _with_files(state, name), state.search.start
    assert candidate.commit and start.commit
    folder = folder.resolve()
    diff = Path(f"{folder}.diff")
    if diff.exists() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise InputError(f"{diff if diff.exists() else folder} is in the way. Name a new folder.")
    agent = state.config.get("agent", {})
    data = {name: Path(agent["path"], name) for name in agent.get("data", ())}
    try:
        # Made out of sight and then moved, so that a full disk or a Ctrl-C leaves no half of an agent.
        near = next(place for place in (folder, *folder.parents) if place.exists())
        with tempfile.TemporaryDirectory(prefix=".siftloop-", dir=near) as scratch, ExitStack() as undo:
            made = Path(scratch, "agent")
            write_files(run.archive.files(candidate.commit), made)
            for name, source in data.items():
                _copy_data(source, made, name)
            folder.parent.mkdir(parents=True, exist_ok=True)
            undo.callback(diff.unlink, missing_ok=True)
            diff.write_bytes(run.archive.patch(start.commit, candidate.commit))
            for path in list(made.iterdir()) if near == folder else [made]:
                path.rename(folder / path.relative_to(made))
            undo.pop_all()
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror or error}. Name another folder.") from error
    return folder


def remove_export(folder: Path, *, keep_folder: bool) -> None:
    Path(f"{folder}.diff").unlink()
    for path in folder.iterdir() if keep_folder else [folder]:
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def export_branch(run: RunFolder, branch: str, name: str) -> Branch:
    state = run.state()
    chosen = _with_files(state, name)
    ancestors = [each for each in state.search.candidates if chosen.descends_from(each)]
    places = {each: place for place, each in enumerate(ancestors)}
    try:
        repository = UserRepository(Path(state.config.get("agent", {}).get("path", run.path / "agent")))
    except InputError as error:
        raise InputError(f"{error} Export to a folder instead.") from error
    versions = [
        Version(
            run.archive.files(str(each.commit)),
            _message(state, each),
            tuple(map(places.__getitem__, each.parents)),
        )
        for each in ancestors
    ]
    return Branch(branch, repository.root, *repository.write_branch(branch, versions, state.date))


def _with_files(state: RunState, name: str) -> Candidate:
    if not (candidate := state.candidate(name)).commit:
        raise InputError(f"{name} has no files. {candidate.reason} Export another candidate.")
    return candidate


def _message(state: RunState, candidate: Candidate) -> str:
    if not candidate.parent:
        return "Record the agent as the search found it\n\nThese changes were not committed when it began.\n"
    lines = [
        "".join(filter(str.isprintable, line.expandtabs(4))) for line in candidate.rationale.splitlines()
    ]
    body = "\n".join(lines).strip()
    subject = headline(body, 72)
    author = "merged by git" if isinstance(candidate.made_by, Merge) else "written by its improver"
    origin = (
        f"Candidate {candidate.id} of a siftloop search, {'added by hand' if candidate.added else author}."
    )
    if candidate.score is not None:
        mean = state.objective.orient(candidate.score)
        origin += f"\nMean score in {len(candidate.trials)} search trials: {mean:.4g}."
    if (verdict := state.verdict) and verdict.interval and candidate.id == state.pick:
        low, high = verdict.interval
        origin += (
            f"\nVerdict on {verdict.tasks} held-out tasks: {verdict.outcome}, "
            f"a gain of {verdict.gain:+.3g} ({low:+.3g} to {high:+.3g})."
        )
        origin += "" if verdict.blind else "\nThat verdict was no longer blind."
    parts = (subject or f"Apply {candidate.id}", "" if body == subject else body, origin)
    return "\n\n".join(filter(None, parts)) + "\n"


def missing_data(run: RunFolder, exported: Path) -> list[str]:
    """The entries of `agent.data` that are not on this machine, and so not in the export."""
    return [
        name for name in run.state().config.get("agent", {}).get("data", ()) if not (exported / name).exists()
    ]


def _copy_data(source: Path, folder: Path, name: str) -> None:
    """Data is never archived, but the export must run alone."""
    target = folder / name
    if source.exists() and target.resolve().is_relative_to(folder):
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
        else:
            shutil.copy2(source, target)
