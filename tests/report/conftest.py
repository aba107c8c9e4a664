import json
import re
import signal
from contextlib import contextmanager

import pytest

from siftloop.cli.main import main
from tests.support.big_run import write_run
from tests.support.project import start_cli
from tests.support.router_run import write_router_run

MARKUP = "</script><img src=x onerror=alert(1)><!-- [bold]\x1b[2J\u202e"
KINDS = {
    "finished": {},
    "other": {"strategy": "best-of-n", "candidates": 4},
    "paused": {"ending": "paused", "sealed": True},
    "unsealed": {"sealed": True},
    "losses": {"lower_is_better": True, "scale": 40},
    "empty": {"candidates": 0, "trials": 0, "ending": None},
    "alone": {"candidates": 1, "trials": 5},
    "markup": {"text": MARKUP},
    "wide": {"candidates": 160, "trials": 3200},
}


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A made-up run of each kind, written when first asked for."""
    root = tmp_path_factory.mktemp("runs")

    def get(kind):
        if (root / kind).exists():
            return root / kind
        if kind == "router":
            return write_router_run(root / kind)
        return write_run(root / kind, **{"candidates": 10, "tasks": 24, "trials": 200} | KINDS[kind])

    get.markup = MARKUP
    return get


@pytest.fixture
def command(capsys):
    def run(*args):
        status = main([str(arg) for arg in args])
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def report(command, tmp_path):
    def write(*folders):
        out = tmp_path / "page.html"
        assert command("report", *folders, "--out", out)[0] == 0
        return out

    return write


@pytest.fixture
def embedded(report):
    """The figures and the texts in one run's report."""

    def read(folder):
        figures, texts = re.findall(r'application/json" id="\w+">(.*?)</script>', report(folder).read_text())
        return json.loads(figures)["runs"][0], json.loads(texts)[0][0]

    return read


@pytest.fixture(scope="session")
def viewing():
    @contextmanager
    def serve(*folders):
        """Gives the page's address and the server's process."""
        with start_cli("view", *folders, "--port", 0) as process:
            try:
                yield re.search(r"http://\S+", process.stdout.readline())[0], process
            finally:
                process.send_signal(signal.SIGCONT)
                process.send_signal(signal.SIGTERM)
                assert all("holds no run yet" in line for line in process.communicate()[1].splitlines())

    return serve


@pytest.fixture(scope="module")
def browser():
    from tests.support.browser import chromium

    with chromium() as started:
        yield started
