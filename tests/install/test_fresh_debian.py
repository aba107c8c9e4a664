"""The README's two commands, where there is only Python, pip, git and make. Needs .ci/parts/install."""

import subprocess

import pytest

from tests.support.pages import ROOT

pytestmark = pytest.mark.heavy

# The whole suite has just run outside. These are the tests that depend most on what a machine has.
SOME_TESTS = "tests/sandbox/test_contract.py tests/environments tests/docs/test_walkthroughs.py"


def test_make_demo_and_make_test_set_themselves_up():
    script = f"make demo; PYTEST_ADDOPTS='{SOME_TESTS}' make test"
    done = subprocess.run([ROOT / ".ci/fresh-debian", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    assert "siftloop report runs/run-1" in done.stdout and " passed" in done.stdout
