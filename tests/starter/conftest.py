import importlib.util

import pytest

from siftloop.jobs.improver import STARTER_FOLDER


@pytest.fixture
def tools(tmp_path, monkeypatch):
    """A fresh copy of the agent's tools, at work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    spec = importlib.util.spec_from_file_location("tools", STARTER_FOLDER / "tools.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
