"""The tests that every sandbox, strategy, benchmark and worker must pass, for plug-in authors to run.

Derive a `Test...` class from a contract, and give it a `settings` fixture: the table that names yours.
"""

import pytest

_SUITES = ("benchmark", "isolation", "sandbox", "strategy", "worker")
pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in _SUITES))

from siftloop.testing.benchmark import BenchmarkContract  # noqa: E402
from siftloop.testing.isolation import IsolationContract  # noqa: E402
from siftloop.testing.sandbox import SandboxContract  # noqa: E402
from siftloop.testing.strategy import StrategyContract  # noqa: E402
from siftloop.testing.worker import WorkerContract  # noqa: E402

__all__ = ["BenchmarkContract", "IsolationContract", "SandboxContract", "StrategyContract", "WorkerContract"]
