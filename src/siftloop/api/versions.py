"""The user's own versions of the agent, on their way into a search."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from siftloop.api.runtime import Runtime
from siftloop.core.errors import InputError
from siftloop.core.events import Added
from siftloop.core.files import files_digest, size_of
from siftloop.core.money import covers
from siftloop.core.sandbox import Files
from siftloop.core.state import RunState
from siftloop.store.folder import RunFolder

FAIR_TRIALS = 20
"""A finished run is reopened for an added candidate only if its money buys so many, or the start's number."""


def read_version(runtime: Runtime, folder: Path) -> Files:
    """By the same rules as the starting agent."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the folder of your version of the agent.")
    return runtime.read_agent(folder)


def read_versions(runtime: Runtime, folders: Sequence[Path], start: Files) -> dict[Path, Files]:
    versions: dict[Path, Files] = {}
    for folder in folders:
        files = read_version(runtime, folder)
        for name, other in [("the starting agent", start), *versions.items()]:
            if files == other:
                raise InputError(
                    f"{folder} has the same source as {name}. Change it, or leave out its --add."
                )
        versions[folder] = files
    return versions


def archived(run: RunFolder, files: Files, folder: Path, message: str, start: str) -> Added:
    key = files_digest(files)[:16]
    name = folder.resolve().name.encode(errors="replace").decode()
    rationale = message or f"The owner's own version, from the folder {name}."
    commit = run.archive.commit(f"added-{key}-{secrets.token_hex(2)}", files, rationale, start)
    return Added(0.0, commit, rationale, size=size_of(files), key=key)


def reopens_for_added(state: RunState) -> bool:
    """Whether a search that has ended goes on within its old limits, for a candidate that came too late."""
    search = state.search
    usd = min(len(search.start.runs), FAIR_TRIALS) * search.price("trial")
    if not state.added_late:
        return False
    if covers(search.remaining_usd, usd) and not search.out_of_time:
        return True
    if state.state != "finished":
        return False
    if search.out_of_time:
        raise InputError("No time is left to try what you added. Resume with a higher search.max_minutes.")
    raise InputError(
        f"Too little money is left to try what you added. The run has spent ${state.spent_usd:.2f} of "
        f"${state.limits.budget_usd:.2f}: resume with a higher --budget."
    )
