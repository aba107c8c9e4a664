import ssl
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from siftloop.core.config_file import parse_config
from siftloop.core.sandbox import BoxSpec, File
from siftloop.environments.agent import EnvironmentBuilder
from siftloop.environments.store import BuildStore
from siftloop.sandbox.choose import open_sandbox
from tests.support.package_index import serve_index, wheel

GREETER = "VERSION = {}\ndef main():\n    print('greeter', VERSION)\n"


@pytest.fixture
def index(monkeypatch):
    wheels = [wheel("greeter", number, GREETER.format(number), "greet") for number in (1, 2)]
    with serve_index(*wheels, login="team:pass-4711-word") as index:
        for name, value in index.env.items():
            monkeypatch.setenv(name, value)
        yield index


@pytest.fixture
def company_index(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):  # pip prefers these to its own setting.
        monkeypatch.delenv(name, raising=False)
    with serve_index(wheel("greeter", 1, "VERSION = 1"), login="team:pass-4711-word", tls=tls) as index:
        for name, value in (index.env | {"PIP_CERT": str(certificate)}).items():
            monkeypatch.setenv(name, value)
        yield index


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIFTLOOP_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def bench(tmp_path):
    """Opens a sandbox. `run(files, script, task)` gives what a shell prints in that agent's place."""

    @asynccontextmanager
    async def opened(sandbox_settings=None, **agent):
        settings = {"agent": {"path": ".", "command": ["true"], **agent}, "tasks": {"path": "tasks.csv"}}
        config = parse_config(settings | {"sandbox": sandbox_settings or {}}, tmp_path, ())
        async with open_sandbox(config.sandbox) as sandbox:

            async def run(files, script="true", task=None, is_child=False):
                task = task or BoxSpec()
                source = {n: File(t if isinstance(t, bytes) else t.encode()) for n, t in files.items()}
                folder = Path(tempfile.mkdtemp(dir=tmp_path))
                temporary = BuildStore(tmp_path / "children") if is_child else None
                agent = await EnvironmentBuilder(config, sandbox).build(source, folder, task, temporary)
                async with sandbox.open(agent.added_to(task)) as box:
                    env = agent.variables(box, task)
                    done = await box.exec(["sh", "-ec", script], env=env, timeout_s=120)
                assert done.ok, done.stderr.decode()
                return done.stdout.decode().split()

            yield run

    return opened
