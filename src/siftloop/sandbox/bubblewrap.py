"""The default sandbox on Linux."""

import os
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from siftloop.core.config import SandboxConfig
from siftloop.core.sandbox import OUT, WORKSPACE, BoxSpec, Door
from siftloop.sandbox import files, process, toolchain
from siftloop.sandbox.folders import Folders
from siftloop.sandbox.network import Entrance, Namespaces


class Bubblewrap:
    kind = "bubblewrap"
    has_images = False

    def __init__(self, config: SandboxConfig, door: Door | None, hidden: Sequence[Path]) -> None:
        self.config, self.entrance = config, Entrance(door)
        self.namespaces = Namespaces("bwrap", "nsenter", self.entrance)
        shown = toolchain.checked(config.read_only, hidden)
        etc = [
            f"/etc/{name}"
            for name in ("alternatives", "ld.so.cache", "ssl", "passwd", "hosts", "resolv.conf")
        ]
        self.view = []
        for path in map(str, (*toolchain.SYSTEM, *etc, *Path("/etc").glob("java*"), sys.base_prefix, *shown)):
            self.view += ["--ro-bind-try", path, path]
        path = ":".join([str(toolchain.PYTHON.parent), *toolchain.bin_folders(shown), toolchain.SYSTEM_PATH])
        self.env = {"PATH": path, "HOME": toolchain.HOME, "LANG": "C.UTF-8"}

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.namespaces.close()
        self.entrance.close()

    @asynccontextmanager
    async def open(self, spec: BoxSpec) -> AsyncIterator["BubblewrapBox"]:
        root = tempfile.mkdtemp(prefix="siftloop-")
        try:
            yield BubblewrapBox(self, spec, root)
        finally:
            files.remove(root)


class BubblewrapBox(Folders):
    def __init__(self, sandbox: Bubblewrap, spec: BoxSpec, root: str) -> None:
        super().__init__(root, spec.workdir or WORKSPACE)
        self.sandbox, self.spec = sandbox, spec
        self.gateway = f"127.0.0.1:{sandbox.entrance.port}"
        binds = {}
        for number, place in enumerate({self.workdir, "/tmp", toolchain.HOME, OUT, *spec.writable}):
            os.mkdir(host := f"{root}/{number}")
            binds[place], self.hosts[place] = ["--bind", host, place], host
        for number, (source, target, mode) in enumerate(spec.mounts):
            host = str(source)
            if mode == "scratch":
                host = f"{root}/m{number}"
                shutil.copytree(source, host, symlinks=True) if source.is_dir() else shutil.copy(source, host)
            if mode != "read":
                self.hosts[target] = host
            binds[target] = ["--ro-bind" if mode == "read" else "--bind", host, target]
        self.binds = [word for place in sorted(binds) for word in binds[place]]

    def path(self, inside: str) -> str:
        return inside

    async def exec(self, argv, *, timeout_s, stdin=b"", env=None, network="none", user=None, excused_s=None):
        sandbox = self.sandbox
        command = ["bwrap", "--unshare-all", "--die-with-parent", "--as-pid-1", "--cap-drop", "ALL"]
        command += ["--share-net"] * (network != "none")
        command += [*sandbox.view, "--proc", "/proc", "--dev", "/dev", *self.binds, "--chdir", self.workdir]
        for name, value in toolchain.layer(sandbox.env, self.spec.env, env).items():
            command += ["--setenv", name, value]
        if network == "open":
            sandbox.entrance.serve_host()
        async with sandbox.namespaces.lend() if network == "gateway" else nullcontext() as namespace:
            return await process.run(
                [
                    *(namespace.enter if namespace else ()),
                    *command,
                    "/bin/sh",
                    "-c",
                    '(exec "$@"); exit',
                    "sh",
                    *argv,
                ],
                env={"PATH": toolchain.SYSTEM_PATH},
                timeout_s=timeout_s,
                stdin=stdin,
                excused_s=excused_s,
                output_limit=int(sandbox.config.output_mb * 2**20),
            )
