import gc
import os
import signal
import sys

import pytest
from hypothesis import settings

from tests.support.in_memory import move_temporary_files

# Many images turn bytecode off. Each command under test would then compile siftloop anew, for half a second.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests leave the user's cache alone, unless SIFTLOOP_CACHE names one to keep between runs."""
    os.environ.setdefault("SIFTLOOP_CACHE", str(tmp_path_factory.mktemp("cache")))


def pytest_configure(config):
    move_temporary_files(config)
    # A shell starts background jobs with Ctrl-C ignored, and the commands under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, to use the time that tests of time limits spend asleep."""
    return (yield) + 1


def pytest_runtest_teardown():
    """`resume` freezes the heap of the process that runs it, which would slow each later read of a run."""
    gc.unfreeze()
