import subprocess
from pathlib import Path

import pytest

from siftloop.core.config import SandboxConfig
from siftloop.sandbox.choose import open_sandbox

SUITE = """import unittest

import calc


class Tests(unittest.TestCase):
    def test_add(self):
        self.assertEqual(calc.add(2, 2), 4)
"""
DOUBLE = "\n    def test_double(self):\n        self.assertEqual(calc.double(21), 42)\n"
BROKEN = "def add(a, b):\n    return a + b\n\n\ndef double(a):\n    return a\n"


class Project:
    def __init__(self, path):
        self.path = path
        path.mkdir()
        self.git("init", "-q")

    def git(self, *args):
        settings = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *settings, *args], cwd=self.path, text=True).strip()

    def commit(self, message, files):
        for name, text in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).unlink() if text is None else (self.path / name).write_text(text)
        self.git("add", "-A")
        self.git("commit", "-qm", message)
        return self.git("rev-parse", "HEAD")


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A history with one real fix, among commits that only look like one."""
    made = Project(tmp_path_factory.mktemp("history") / "calc")
    start = {"calc.py": BROKEN, "old.py": "", "tests/__init__.py": "", "tests/test_calc.py": SUITE}
    made.start = made.commit("Start", start)
    fix = {"calc.py": BROKEN[:-1] + " * 2\n", "old.py": None, "tests/test_calc.py": SUITE + DOUBLE}
    made.fix = made.commit("=Make double double\n\nSigned-off-by: t <t@example.com>", fix)
    made.commit("Tidy", {"other.py": "", "tests/test_calc.py": SUITE + DOUBLE + "# tidy\n"})
    made.commit("Break", {"other.py": "x = 1", "tests/test_other.py": "import missing"})
    made.commit("Explain", {"README.md": "calc", "tests/test_other.py": ""})
    return made


@pytest.fixture(scope="session")
def borrow_pytest():
    """A `tasks.setup` that needs no package index: the box may read the packages that these tests run on."""
    packages = Path(pytest.__file__).parents[1]
    script = 'for site in "$SIFTLOOP_DEPS"/venv/lib/*/site-packages; do echo "$0" > "$site/lent.pth"; done'
    return packages, ["sh", "-c", f"{script}; mkdir made; ls > made/seen", str(packages)]


@pytest.fixture
async def sandbox(borrow_pytest):
    async with open_sandbox(SandboxConfig(read_only=[borrow_pytest[0]])) as opened:
        yield opened
