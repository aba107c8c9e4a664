"""Keeping Python's cycle collector off a long run's state, which is many objects and no garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

_MANY = 10_000
"""Fewer new objects are not worth sparing: merely asking whether any are frozen walks all that are."""


@contextmanager
def old_objects_spared() -> Iterator[None]:
    """What exists now is not looked at meanwhile, and counts as old afterwards."""
    if gc.get_freeze_count():  # Someone else has frozen them, and decides when that ends.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def collector_paused() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # Otherwise each younger generation would go through all that was made.
        with old_objects_spared() if gc.get_count()[0] > _MANY else nullcontext():
            if was_on:
                gc.enable()
