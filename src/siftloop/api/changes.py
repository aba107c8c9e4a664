"""What the user has edited since a run began, and a resume does not take up."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from siftloop.api.runtime import Runtime, agent_of, as_config
from siftloop.core.config_file import dump_config, flat_settings
from siftloop.core.errors import InputError
from siftloop.core.files import changed_files
from siftloop.core.phrases import listed
from siftloop.core.state import RunState
from siftloop.store.archive import Archive

MOST_NAMED = 5


def ignored_edits(state: RunState, runtime: Runtime, archive: Archive) -> Iterator[str]:
    """A warning for each: the agent's files, the tasks and the configuration."""
    with suppress(InputError):  # A run needs none of these to go on.
        files = runtime.read_agent()
        start, *added = (
            archive.files(str(each.commit))
            for each in state.search.candidates
            if each.added or not each.parent
        )
        if files != start and files not in added:
            names = listed(changed_files(start, files), MOST_NAMED)
            yield (
                f"The agent at {agent_of(runtime.config).path} has changed since the run began "
                f"({names}). The run goes on from its own copy. To enter the "
                "new version as a candidate, use `siftloop add`."
            )
    planned = {*state.plan.tasks, *state.plan.held_out}
    if (new := len(runtime.tasks) - (state.plan.tasks_read or len(planned))) > 0:
        yield (
            f"{runtime.config.tasks.path} now has {new:,} more than this run's tasks. The run keeps its own, "
            "so that its scores stay comparable. To use the new ones, start a new run."
        )
    file = runtime.config.file
    with suppress(InputError, OSError, ValueError):
        if file.stat().st_mtime > datetime.fromisoformat(state.date).timestamp() + 1:
            used, on_file = (flat_settings(dump_config(each)) for each in (runtime.config, as_config(file)))
            if keys := [".".join(key) for key, value in on_file.items() if used.get(key) != value]:
                yield (
                    f"{file} was edited after the run began, and differs from it in "
                    f"{listed(sorted(keys), MOST_NAMED)}. A resume takes its configuration from the run: "
                    "give a change with --set."
                )
