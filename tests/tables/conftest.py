import pytest

from siftloop.core.config_file import parse_config
from siftloop.tasks.catalog import load_tasks


@pytest.fixture
def load(tmp_path):
    """Loads a table with this content, under these keys of `[tasks]`."""

    def load(content, name="tasks.csv", **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        config = parse_config({"tasks": {"path": name, **keys}}, tmp_path)
        return load_tasks(config.tasks, tmp_path)

    return load
