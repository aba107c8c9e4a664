"""Search for a better agent within a dollar budget, and get an honest held-out verdict."""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` would be most of this module's cost.
if TYPE_CHECKING:
    from siftloop.api.evaluate import Evaluation, evaluate
    from siftloop.api.replay import replay
    from siftloop.api.search import resume, run
    from siftloop.api.status import Run, open_run
    from siftloop.core.errors import InputError, SiftloopError
    from siftloop.core.events import Verdict

__all__ = [
    "Evaluation",
    "InputError",
    "Run",
    "SiftloopError",
    "Verdict",
    "evaluate",
    "open_run",
    "replay",
    "resume",
    "run",
]

_HOMES = {
    "api.evaluate": ("Evaluation", "evaluate"),
    "api.replay": ("replay",),
    "api.search": ("resume", "run"),
    "api.status": ("Run", "open_run"),
    "core.errors": ("InputError", "SiftloopError"),
    "core.events": ("Verdict",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"siftloop.{module}"), name)
        raise AttributeError(f"module 'siftloop' has no attribute {name!r}")
