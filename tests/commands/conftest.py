import subprocess

import pytest

from siftloop.api.init import MODEL_BY_KEY
from siftloop.cli.main import main


@pytest.fixture(autouse=True)
def no_real_provider(monkeypatch, tmp_path):
    for name in (*MODEL_BY_KEY, "OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SIFTLOOP_BACKOFF_S", "0.001")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys):
    """The command line, in this process. What would be a traceback fails the test."""

    def run(*args):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as exit:
            status = exit.code
        return subprocess.CompletedProcess(args, status, *capsys.readouterr())

    return run


@pytest.fixture
def git(tmp_path):
    def run(*args):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", *identity, *args], cwd=tmp_path, capture_output=True, check=True)
        return done.stdout.decode().strip()

    run("init", "--quiet", "--initial-branch=main")
    return run


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Otherwise `init` would ask the real provider of a made-up key for its models."""
    monkeypatch.setenv("SIFTLOOP_OFFLINE", "1")
