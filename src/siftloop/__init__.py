"""Search for a better agent within a dollar budget, and get an honest held-out verdict.

Each name is imported when it is first used, so that `import siftloop` costs next to nothing.
"""

TYPE_CHECKING = False  # Importing `typing` would be most of this module's cost.
if TYPE_CHECKING:
    from siftloop.api.check import Checkup, check
    from siftloop.api.compare import Comparison, compare
    from siftloop.api.evaluate import Evaluation, evaluate
    from siftloop.api.replay import replay
    from siftloop.api.search import resume, run
    from siftloop.api.status import Run, open_run
    from siftloop.api.steer import add, note
    from siftloop.core.config import Section, TasksConfig
    from siftloop.core.errors import GradingError, InputError, SiftloopError
    from siftloop.core.events import Estimate, Standings, Verdict
    from siftloop.core.jobs import Compare, Merge, Prepare, Propose, Trial
    from siftloop.core.sandbox import Box, BoxSpec, Exit, File, Sandbox
    from siftloop.core.search import Candidate, SearchState
    from siftloop.core.strategy import Decision, Ruling, Strategy
    from siftloop.core.tasks import Attempt, Benchmark, Grade, Readiness, Setting, Task
    from siftloop.report.spreadsheet import export_trials
    from siftloop.strategies.common import choose_evidence, next_trial

__all__ = [
    "Attempt", "Benchmark", "Box", "BoxSpec", "Candidate", "Checkup", "Compare", "Comparison", "Decision",
    "Estimate", "Evaluation", "Exit", "File", "Grade", "GradingError", "InputError", "Merge", "Prepare",
    "Propose", "Readiness", "Ruling", "Run", "Sandbox", "SearchState", "Section", "Setting", "SiftloopError",
    "Standings", "Strategy", "Task", "TasksConfig", "Trial", "Verdict", "add", "check", "choose_evidence",
    "compare", "evaluate", "export_trials", "next_trial", "note", "open_run", "replay", "resume", "run",
]  # fmt: skip

_HOMES = {
    "api.check": ["Checkup", "check"],
    "api.compare": ["Comparison", "compare"],
    "api.evaluate": ["Evaluation", "evaluate"],
    "api.replay": ["replay"],
    "api.search": ["resume", "run"],
    "api.status": ["Run", "open_run"],
    "api.steer": ["add", "note"],
    "core.config": ["Section", "TasksConfig"],
    "core.errors": ["GradingError", "InputError", "SiftloopError"],
    "core.events": ["Estimate", "Standings", "Verdict"],
    "core.jobs": ["Compare", "Merge", "Prepare", "Propose", "Trial"],
    "core.sandbox": ["Box", "BoxSpec", "Exit", "File", "Sandbox"],
    "core.search": ["Candidate", "SearchState"],
    "core.strategy": ["Decision", "Ruling", "Strategy"],
    "core.tasks": ["Attempt", "Benchmark", "Grade", "Readiness", "Setting", "Task"],
    "report.spreadsheet": ["export_trials"],
    "strategies.common": ["choose_evidence", "next_trial"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"siftloop.{module}"), name)
        raise AttributeError(f"module 'siftloop' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
