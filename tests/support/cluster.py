"""A real Ray cluster on this machine, as root, in a network namespace that has only loopback.

Ray probes outside addresses as it starts, so it must never start anywhere else. Each node also has its own
processes, home and cache, and cannot see the coordinator's folders.
"""

import ctypes
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil
from msgspec.structs import replace

from siftloop.core.jobs import Trial
from siftloop.sandbox.scratch import sweep
from siftloop.store.folder import RunFolder
from siftloop.store.git import git
from tests.support.chaos import wait_until

ADDRESS = "127.0.0.2:6379"
ON_RAY = ["search.executor=ray", f"search.address={ADDRESS}"]
_CLONE_NEWNET = 0x40000000


@contextmanager
def only_loopback():
    """Moves this thread, with the threads and processes that it then starts, into a new network."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outer:
        assert libc.unshare(_CLONE_NEWNET) == 0, f"No network namespace: {os.strerror(ctypes.get_errno())}"
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outer.fileno(), _CLONE_NEWNET) == 0


class Node:
    def __init__(self, folder, number, cpus, hidden, broken):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "Ray would have a way out"
        self.address, self.folder = f"127.0.0.{number}", folder / str(number)
        self.cache, self.log = self.folder / "cache", self.folder / "log"
        self.folder.mkdir()
        head = ["--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={folder}/ray"]
        hidden = [*hidden, *[folder / "ray"] * (number > 2)]  # Ray's own folder has one name on every node.
        command = [
            *("setpriv", "--pdeathsig", "KILL", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-ec", 'eval "$0"; exec "$@"'),
            "".join(f"mount -t tmpfs none '{path}';" for path in hidden)
            + "".join(f"mount --bind /bin/false '{os.path.realpath(shutil.which(n))}';" for n in broken),
            *(Path(sys.executable).with_name("ray"), "start", "--block", "--disable-usage-stats"),
            *([*head, "--no-monitor"] if number == 2 else [f"--address={ADDRESS}"]),
            "--include-log-monitor=false",
            *(f"--node-ip-address={self.address}", f"--num-cpus={cpus}", f"--memory={2 << 30}"),
            *("--object-store-memory=100000000", f"--plasma-directory={self.folder}"),
            *(f"--min-worker-port={10_000 + number * 200}", f"--max-worker-port={10_199 + number * 200}"),
        ]
        env = {k: v for k, v in os.environ.items() if k.startswith(("RAY_", "PATH", "PYTHONPATH"))}
        env |= {"HOME": str(self.folder), "TMPDIR": str(self.folder), "SIFTLOOP_CACHE": str(self.cache)}
        self._command, self._env = command, env | {"PYTHONUNBUFFERED": "1"}
        self._start()

    def _start(self):
        with self.log.open("w") as log:
            self._process = subprocess.Popen(self._command, env=self._env, cwd="/", stdout=log, stderr=log)

    def wait(self, tries=3):
        wait_until(lambda: "Ray runtime started" in self.log.read_text() or self._process.poll() is not None)
        if tries > 1 and "timed out during startup" in self.log.read_text():
            self._process.wait()
            self._start()  # Ray allows a fixed 30 s, which a busy machine can miss.
            return self.wait(tries - 1)
        assert self._process.poll() is None, self.log.read_text()[-1000:]
        return self

    def processes(self, word=""):
        """Those with `word` in their command."""
        found = []
        for process in psutil.Process(self._process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process] * (word in " ".join(process.cmdline()))
        return found

    def kill(self):
        """As if its power were cut: its first process takes all the others with it."""
        if self._process.poll() is None:
            for first in psutil.Process(self._process.pid).children():
                first.kill()
            self._process.wait()


class Cluster:
    """The head has no CPUs, and so gets no jobs. The coordinator runs beside it."""

    def __init__(self, folder, hidden):
        self._folder, self._hidden = folder, hidden
        self.nodes = []
        self.head = self.add(cpus=0)

    def add(self, cpus=1, broken=()):
        """Starts a node, on which the programs in `broken` fail. Its `wait` returns once it is up."""
        self.nodes.append(Node(self._folder, len(self.nodes) + 2, cpus, self._hidden, broken))
        return self.nodes[-1]

    def close(self):
        for node in self.nodes:
            node.kill()
            for left in node.folder.glob("siftloop-box-*"):
                sweep(left)


@contextmanager
def ray_cluster(*cpus, hidden=()):
    """With a node for each count of CPUs."""
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_enable_metrics_collection": "0",
        "RAY_worker_register_timeout_seconds": "300",
        "RAY_worker_niceness": "0",
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "500",
    }
    with ExitStack() as stack:
        stack.enter_context(only_loopback())
        stack.enter_context(patch.dict(os.environ, settings))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray", dir="/tmp"))
        cluster = Cluster(Path(folder), hidden)
        stack.callback(cluster.close)
        cluster.head.wait()
        for node in [cluster.add(count) for count in cpus]:
            node.wait()
        yield cluster


def trial_results(run):
    """By task and by the candidate's files, since its id follows from the order in which jobs end."""
    state = RunFolder(run).state()
    trees = {
        each.id: git("--git-dir", run / "archive.git", "rev-parse", f"{each.commit}^{{tree}}")
        for each in state.search.candidates
        if each.commit
    }
    return {
        (trees[record.job.candidate], record.job.task): _comparable(record.end.result)
        for record in state.jobs
        if isinstance(record.job, Trial) and record.end and record.end.sequel == "count"
    }


def _comparable(scored):
    """Without the replies' name and the time that they took, which differ from run to run."""
    return replace(scored, draw=bool(scored.draw), skipped_s=0.0)
