"""Rebuilding a run from its record."""

from pathlib import Path

from siftloop.api.status import Run, folder_of, open_run
from siftloop.core.events import JobEnded
from siftloop.store.folder import RunFolder


def replay(run: Run | Path | str, out: Path | str) -> Run:
    """Apply the recorded decisions and results in order, with no strategy, model or agent code."""
    old, new = folder_of(run), RunFolder(out)
    old.state()
    waiting = old.inbox.items()  # Before the events, so that none slips between the two.
    with old.reading() as record, new.creating() as journal:
        events = list(record.events())
        new.archive.copy_from(old.archive)
        # Events go last and together, so that a replay which is cut short leaves no half of a run.
        traces = {event.trace for event in events if isinstance(event, JobEnded) and event.trace}
        journal.copy_blobs(record, traces)
        for event in events:
            journal.append(event)
        journal.commit()
        for item in waiting:
            new.inbox.put(item)
    return open_run(out)
