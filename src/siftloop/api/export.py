"""Taking an agent out of a run."""

import shutil
from pathlib import Path

from siftloop.api.status import find_candidate
from siftloop.core.errors import InputError
from siftloop.store.archive import write_files
from siftloop.store.folder import RunFolder


def export_agent(run: RunFolder, folder: Path, name: str) -> Path:
    state = run.state()
    candidate, start = find_candidate(state, name), state.search.start
    if not (candidate.commit and start.commit):
        raise InputError(f"{name} has no files. {candidate.reason} Export another candidate.")
    folder = folder.resolve()
    diff = Path(f"{folder}.diff")
    if diff.exists() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise InputError(f"{diff if diff.exists() else folder} is in the way. Name a new folder.")
    agent = state.config.get("agent", {})
    data = {name: Path(agent["path"], name) for name in agent.get("data", ())}
    try:
        write_files(run.archive.files(candidate.commit), folder)
        diff.write_bytes(run.archive.patch(start.commit, candidate.commit))
        for name, source in data.items():
            _copy_data(source, folder, name)
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}. Name another folder.") from error
    return folder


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
