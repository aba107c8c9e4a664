import os
import signal
import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests leave the user's cache alone, unless SIFTLOOP_CACHE names one to keep between runs."""
    os.environ.setdefault("SIFTLOOP_CACHE", str(tmp_path_factory.mktemp("cache")))


def pytest_configure():
    """A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_plug_ins(tmp_path_factory):
    """A plug-in's folder and module would otherwise shadow a later test's of the same name."""
    before, temporary = set(sys.path), str(tmp_path_factory.getbasetemp())
    yield
    if added := tuple(entry for entry in set(sys.path) - before if entry.startswith(temporary)):
        sys.path[:] = [entry for entry in sys.path if entry not in added]
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(added):
                del sys.modules[name]
