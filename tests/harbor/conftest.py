import pytest


@pytest.fixture
def tasks(tmp_path):
    return tmp_path / "tasks"
