import json
import shutil
from pathlib import Path

import pytest

from tests.support.project import cli

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(tmp_path):
    return lambda name: shutil.copytree(EXAMPLES / name, tmp_path / name)


@pytest.fixture
def search():
    def run(folder, settings, env):
        """Runs the example's own configuration, and gives the status."""
        overrides = [
            word for key, value in settings.items() for word in ("--set", f"{key}={json.dumps(value)}")
        ]
        done = cli("run", "--out", "run", *overrides, cwd=folder, env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(cli("status", "run", "--json", cwd=folder).stdout)

    return run
