"""Real Podman with a locally made Debian image, since no registry can be relied on.

    from tests.support.podman import podman  # noqa: F401  (a session fixture)

    def test_something(podman):
        podman.tag("ubuntu:24.04")  # the base image, under the name that a Dockerfile expects

The image has a shell, coreutils, perl and apt, and no Python. `python -m tests.support.podman` makes it.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from siftloop.core.lock import waited_lock

BASE_IMAGE = "localhost/siftloop-test-base:latest"
HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "siftloop-test-podman"
_SETTINGS = {
    # crun rejects hybrid cgroups, the default ulimits may be past the machine's own, and with the host's
    # network as the default one, no test changes the machine's bridges or firewall.
    "CONTAINERS_CONF": """
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
netns = "host"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
""",
    "CONTAINERS_REGISTRIES_CONF": """
[[registry]]
location = "docker.io"
blocked = true
""",
}


class Podman:
    image = BASE_IMAGE

    def __init__(self):
        """`env` makes any process use Podman as the tests do, and keeps it from a real Docker engine."""
        HOME.mkdir(parents=True, exist_ok=True)
        self.env = {"DOCKER_HOST": f"unix://{HOME}/no-engine.sock"}
        with waited_lock(HOME / "lock"):
            for variable, text in _SETTINGS.items():
                path = HOME / f"{variable.lower()}.conf"
                if not path.exists() or path.read_text() != text:
                    path.write_text(text)
                self.env[variable] = str(path)
            if not self("images", "--quiet", BASE_IMAGE):
                self._make_base()

    def __call__(self, *arguments, **options):
        command = ["podman", *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def tag(self, name):
        self("tag", BASE_IMAGE, name)
        return name

    def _make_base(self):
        with tempfile.TemporaryDirectory() as folder:
            root, archive = Path(folder, "root"), Path(folder, "root.tar")
            subprocess.run(
                ["debootstrap", "--variant=minbase", "bookworm", root], check=True, capture_output=True
            )
            for unused in ("var/cache/apt/archives", "usr/share/doc", "usr/share/locale"):
                shutil.rmtree(root / unused)
            subprocess.run(["tar", "-C", root, "-cf", archive, "."], check=True)
            self("import", archive, BASE_IMAGE)


@pytest.fixture(scope="session")
def podman():
    helper = Podman()
    with pytest.MonkeyPatch.context() as patch:
        for variable, value in helper.env.items():
            patch.setenv(variable, value)
        yield helper


if __name__ == "__main__":
    Podman()
