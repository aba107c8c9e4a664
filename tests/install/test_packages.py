"""The committed project, installed by pip outside the checkout. Needs root and .ci/parts/install."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.pages import ROOT
from tests.support.project import make_project
from tests.support.swebench import RECORD

pytestmark = pytest.mark.heavy

OLDEST, NEWEST = "/usr/bin/python3.11", "/opt/siftloop-tests/python-newest/bin/python3"
USERS = {"root": 0, "ordinary": 65534}
SHORT_DEMO = ["--set", "search.max_proposals=1", "--set", "tasks.holdout=0.15"]


@dataclass
class User:
    id: int
    home: Path

    @classmethod
    def new(cls, name, place):
        home = Path(tempfile.mkdtemp(dir=place))
        os.chown(home, USERS[name], USERS[name])
        home.chmod(0o755)
        return cls(USERS[name], home)

    def run(self, *command, status=0):
        to_index = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "SSL_"))}
        env = to_index | {"HOME": str(self.home), "PATH": "/usr/bin:/bin"}
        identity = {"user": self.id, "group": self.id, "extra_groups": []}
        done = subprocess.run(command, cwd=self.home, env=env, capture_output=True, text=True, **identity)
        assert done.returncode == status, done.stdout + done.stderr
        return done


@pytest.fixture(scope="module")
def place():
    """Every user can enter it, unlike pytest's own folders."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(
    scope="module",
    params=[("wheel", OLDEST, "root"), ("git", NEWEST, "ordinary")],
    ids=["wheel-oldest-python", "git-newest-python"],
)
def siftloop(request, place):
    way, python, name = request.param
    user = User.new(name, place)
    clone, bin = user.home / "clone", user.home / "venv/bin"
    subprocess.run(["git", "clone", "--quiet", "--no-local", ROOT, clone], check=True)
    subprocess.run(["chown", "-R", str(user.id), clone], check=True)
    user.run(python, "-m", "venv", bin.parent)
    if way == "wheel":
        user.run(bin / "pip", "wheel", "--no-deps", clone)
        shutil.rmtree(clone)
    user.run(
        bin / "pip", "install", *(user.home.glob("*.whl") if way == "wheel" else [f"git+file://{clone}"])
    )
    return bin / "siftloop"


@pytest.mark.parametrize("name", USERS)
def test_the_demo_reaches_a_report(siftloop, place, name):
    user = User.new(name, place)
    run = json.loads(user.run(siftloop, "demo", "--out", "run", "--json", *SHORT_DEMO).stdout)
    assert (run["state"], run["proposals"]) == ("finished", 1)
    assert 0 < run["candidates"][0]["score"] < 1
    user.run(siftloop, "report", "run")
    assert "<script" in (user.home / "run/report.html").read_text()


@pytest.mark.parametrize("name", USERS)
def test_the_sia_loop_gives_its_recorded_results(siftloop, place, name):
    user = User.new(name, place)
    user.run(siftloop, "sia", "run", "--verify")
    assert (user.home / "output/runs/run_1/gen_3/results.json").is_file()


@pytest.mark.parametrize(
    ("extra", "tables"),
    [("swebench", {"tasks": {"path": "swe.jsonl"}}), ("ray", {"search": {"executor": "ray"}})],
    ids=["swebench", "ray"],
)
def test_a_missing_extra_is_named_with_its_install_command(siftloop, place, extra, tables):
    user = User.new("root", place)
    make_project(user.home, files={"swe.jsonl": json.dumps(RECORD)}, **tables)
    message = user.run(siftloop, "eval", status=2).stderr
    assert f"{extra} extra" in message
    # Never by its bare name, which an index would give to a stranger.
    source = shlex.split(message.partition("pip install ")[2])[0].removesuffix(",")
    assert source.endswith(f"[{extra}]") and (user.home / source.removesuffix(f"[{extra}]")).exists()
