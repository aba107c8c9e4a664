"""Live progress on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from siftloop.api.search import Watch
from siftloop.cli.output import note
from siftloop.engine.loop import Engine
from siftloop.report.words import money


@contextmanager
def progress() -> Iterator[Watch]:
    shown_at, warnings = 0.0, 0

    def watch(engine: Engine) -> None:
        nonlocal shown_at, warnings
        state = engine.state
        for warning in state.warnings[warnings:]:
            note(f"Warning: {warning}")
        warnings = len(state.warnings)
        if time.monotonic() - shown_at > 5:
            shown_at = time.monotonic()
            note(f"{money(engine.spent_usd)} spent, {len(state.jobs)} jobs, {state.pick} leads")

    yield watch
