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
    yield
    temporary = str(tmp_path_factory.getbasetemp())
    if any(entry.startswith(temporary) for entry in sys.path):
        sys.path[:] = [entry for entry in sys.path if not entry.startswith(temporary)]
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(temporary):
                del sys.modules[name]
