"""The default sandbox on Linux: each command is one run of bubblewrap over the box's host folders."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, nullcontext, suppress
from pathlib import Path

from siftloop.core.errors import InputError, SandboxError
from siftloop.core.sandbox import OUT, WORKSPACE, BoxSpec, ConnectionHandler, Exit, Mount, Network
from siftloop.sandbox import files, process
from siftloop.sandbox.base import BaseSandbox, HostFolders
from siftloop.sandbox.launch import BubblewrapRun
from siftloop.sandbox.limits import DiskFullError, DiskWatch, host_errors, passed_limit
from siftloop.sandbox.process import CANNOT_RUN, KILLED, complaint, in_thread
from siftloop.sandbox.slots import PrivateNetwork, Slot, Slots
from siftloop.sandbox.toolchain import HOME, SYSTEM_PATH, layer
from siftloop.sandbox.view import View
from siftloop.transport.listener import Listener

_ISOLATION = (
    *("--unshare-user-try", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--hostname", "box", "--cap-drop", "ALL", "--die-with-parent", "--new-session", "--as-pid-1"),
)
_COPIED_BYTES = 16 << 20
"""A larger scratch mount is an overlay, where there are any. Their every unmount syncs the disk."""
_RUN = '(exec "$@"); exit'
_RUN_AND_STAY = """(exec "$@" 5>&-); code=$?
kill -s 0 -- -1 2>/dev/null || exit $code
echo $code >&5; while sleep 3600 5>&-; do :; done"""
_COUNTS_PER_BOX = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14)
"""Before that, the process rlimit counted all of a user's processes on the machine."""


def _tool(name: str, package: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path=f"{Path(sys.executable).parent}:{SYSTEM_PATH}"):
        return os.path.abspath(found)
    raise InputError(
        f"The sandbox needs `{name}`, which is not installed. Install the package {package} "
        f"(`sudo apt install {package}`), or set sandbox.kind to docker or podman."
    )


class Bubblewrap(BaseSandbox):
    kind = "bubblewrap"
    keeps_services = True

    async def _start(self) -> None:
        self.bwrap, nsenter = _tool("bwrap", "bubblewrap"), _tool("nsenter", "util-linux")
        self.view = await in_thread(View, self.scratch.path, self.read_only, self.hidden)
        self.env = {"PATH": self.view.path, "HOME": HOME, "LANG": "C.UTF-8"}
        self.listener = self._closing.enter_context(closing(Listener(self.handler)))
        self.slots = Slots(
            self.bwrap, nsenter, self.scratch, self.config.processes, self.listener, self._closing
        )
        await self.slots.guard_devices()
        self._has_overlays: bool | None = None
        try:
            result = await self._probe()
        except DiskFullError as error:
            raise InputError(str(error)) from error
        except SandboxError as error:
            raise InputError(
                f"{error} Bubblewrap 0.4 or later needs user namespaces. On Ubuntu, allow them in AppArmor "
                "(see docs/sandbox.md); elsewhere run `sysctl user.max_user_namespaces=15000`. "
                "Or set sandbox.kind to docker or podman."
            ) from error
        if not result.ok:
            raise InputError(
                f"Python does not start in the sandbox ({complaint(result)}). Add its libraries' folder "
                "to sandbox.read_only, or raise the limits under [sandbox]."
            )

    async def _probe(self) -> Exit:
        async with self.open(BoxSpec()) as box:
            with suppress(SandboxError):
                return await box.exec(["python3", "-ISc", ""], timeout_s=60, network="gateway")
            self.slots.give_up_cgroups()  # Making a cgroup may be allowed where joining it is not.
            return await box.exec(["python3", "-ISc", ""], timeout_s=60, network="gateway")

    async def has_overlays(self) -> bool:
        if self._has_overlays is None:
            lower, upper, work = folders = [self.scratch.new_path() for _ in range(3)]
            for folder in folders:
                os.mkdir(folder)
            overlay = ["--overlay-src", lower, "--overlay", upper, work, lower]
            command = [self.bwrap, *_ISOLATION, "--dev-bind", "/", "/", *overlay, "mkdir", f"{lower}/made"]
            self._has_overlays = (await process.run(command, timeout_s=60)).ok
        return self._has_overlays

    @asynccontextmanager
    async def open(self, spec: BoxSpec) -> AsyncIterator["BubblewrapBox"]:
        box = BubblewrapBox(self, spec)
        try:
            with host_errors():
                await box.furnish()
            yield box
        finally:
            with host_errors():
                await (process.finish(box.remove()) if spec.keeps_services else box.remove())


class BubblewrapBox(HostFolders):
    def __init__(self, sandbox: Bubblewrap, spec: BoxSpec) -> None:
        super().__init__(spec, spec.workdir or WORKSPACE)
        self._sandbox = sandbox
        self._memory_mb = spec.memory_mb or sandbox.config.memory_mb
        self._binds = sandbox.view.binds()
        self._turn = asyncio.Lock()
        self.gateway = f"127.0.0.1:{sandbox.listener.port}"
        self._root = sandbox.scratch.new_path()
        self._folders: list[str] = []
        self._uppers: dict[str, str] = {}
        """Where each overlay keeps its changes."""
        self._services: AsyncExitStack | None = None
        """With `keeps_services`, the box's network and the commands that have left something running."""
        self._network: PrivateNetwork | None = None
        self._is_open = False

    def path(self, inside: str) -> str:
        return inside

    async def furnish(self) -> None:
        os.mkdir(self._root)
        if self._spec.keeps_services:
            self._services = AsyncExitStack()
            self._network = await self._sandbox.slots.new_network(self._services)
            self._network.listener.handler = None
        mounts = {mount.target.rstrip("/"): mount for mount in self._spec.mounts}
        wanted = {place.rstrip("/") for place in (self.workdir, "/tmp", HOME, OUT, *self._spec.writable)}
        for place in sorted({*mounts, *wanted}):
            if place in mounts:
                await self._mount(
                    place, mounts[place], files.inner(place, mounts), files.inner(place, wanted)
                )
            elif not self._services and any(files.is_below(place, outer) for outer in self.hosts):
                files.make_mount_point(*self.locate(place), is_folder=True)
            else:
                self._bind(place, self._new_folder())
        outers = (
            (max((o for o in self._binds if place.startswith(o + "/")), key=len, default=""), place)
            for place in self._binds
        )
        self._nested = [
            (outer, place) for outer, place in outers if outer in self.hosts or outer in self._uppers
        ]
        folders = [
            self._root,
            *(host for host in self.hosts.values() if not files.is_below(host, self._root)),
        ]
        self._disk = DiskWatch(str(self._sandbox.scratch.path), folders, self._sandbox.config.disk_mb)

    async def clear(self, folder: str) -> None:
        if self._services and folder in self._spec.writable:
            self._bind(folder, self._new_folder())
        else:
            await super().clear(folder)

    async def remove(self) -> None:
        if self._services:
            await self._services.aclose()
        for folder in self._folders:
            with suppress(OSError):  # Most stay empty.
                os.rmdir(folder)
        with suppress(OSError):
            if not files.is_large(self._root, _COPIED_BYTES):
                files.remove(self._root)
                return
        await in_thread(files.remove, self._root)

    def _new_folder(self) -> str:
        os.mkdir(folder := f"{self._root}/{os.urandom(8).hex()}")
        self._folders.append(folder)
        return folder

    def _bind(self, place: str, folder: str) -> None:
        self.hosts[place], self._binds[place] = folder, ["--bind", folder, place]

    async def _mount(self, place: str, mount: Mount, covered: set[str], wanted: set[str]) -> None:
        source, sandbox = os.path.abspath(mount.source), self._sandbox
        if mount.mode != "scratch":
            self._binds[place] = ["--ro-bind" if mount.mode == "read" else "--bind", source, place]
            if mount.mode == "write" and os.path.isdir(source):
                self.hosts[place] = os.path.realpath(source)
        elif not os.path.isdir(source):
            await in_thread(files.write, folder := self._new_folder(), [], files.pieces(source, "file"))
            self._binds[place] = ["--bind", f"{folder}/file", place]
        elif not files.is_large(f"{source}/", _COPIED_BYTES):
            self._bind(place, folder := self._new_folder())
            files.write(folder, [], files.entries(Path(source), covered))  # Quicker than starting a thread.
        elif wanted or place in (self.workdir, *self._spec.writable) or not await sandbox.has_overlays():
            self._bind(place, folder := self._new_folder())
            await in_thread(files.write, folder, [], files.entries(Path(source), covered))
        else:
            self._uppers[place] = upper = self._new_folder()
            self._binds[place] = ["--overlay-src", source, "--overlay", upper, self._new_folder(), place]

    async def exec(
        self,
        argv: Sequence[str],
        *,
        timeout_s: float,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        network: Network | ConnectionHandler = "none",
        user: str | None = None,
        excused_s: Callable[[], Awaitable[float]] | None = None,
    ) -> Exit:
        sandbox = self._sandbox
        variables = []
        for name, value in layer(sandbox.env, self._spec.env, env).items():
            if not name or "=" in name or "\0" in name + value:
                return Exit(CANNOT_RUN, stderr=f"Cannot set the variable {name!r}.\n".encode())
            variables += ["--setenv", name, value]
        may_last = bool(self._services)
        with host_errors():
            async with self._turn, AsyncExitStack() as held:
                launcher, listener = await self._slot(network, held)
                await launcher.get_ready()
                if group := launcher.group:
                    group.begin(self._memory_mb)
                offline = ["--unshare-net"] if network == "none" and not may_last else []
                options = [*_ISOLATION, *offline, *self._layout(), *variables]
                launch = held.enter_context(closing(BubblewrapRun(launcher, options, may_last)))
                handler = network if callable(network) else sandbox.handler if network == "gateway" else None
                with listener.diverted(handler) if listener else nullcontext():
                    result = await process.run(
                        ["/bin/sh", "-c", self._init(bool(group)), "sh", *argv],
                        timeout_s=timeout_s,
                        stdin=stdin,
                        output_limit=sandbox.output_limit,
                        excused_s=excused_s,
                        watch=lambda _: self._watch(launch, bool(group)),
                        start=launch.start,
                        is_lasting=may_last,
                    )
                if result.code and not result.timed_out and group and group.ran_out():
                    result = process.stopped(result, "memory_mb")
                elif launcher.is_lost or not (launch.has_run() or result.code in (KILLED, CANNOT_RUN)):
                    raise SandboxError(f"Bubblewrap failed: {complaint(result)}.")
                if self._services and launch.is_lasting:
                    self._services.push_async_exit(held.pop_all())
                    self._services.push_async_callback(launch.kill)
                    # A service could swap a mount point for a link just as a later command starts.
                    for outer in {outer for outer, _ in self._nested}:
                        self._bind(outer, self._new_folder())
            if self._disk.is_due() and await in_thread(self._disk.is_passed):
                return process.stopped(result, "disk_mb")
            return result

    async def _slot(self, network: Network | ConnectionHandler, held: AsyncExitStack) -> Slot:
        if network == "open":
            self._is_open = True
            self._sandbox.listener.listen()
        if self._services:
            return self._sandbox.slots.slot_in(None if self._is_open else self._network, held)
        return await held.enter_async_context(self._sandbox.slots.lend(network not in ("none", "open")))

    def _layout(self) -> list[str]:
        """The options that lay the box out, once every mount point in a writable folder is a real one."""
        for outer, place in self._nested:
            root, parts = self.hosts.get(outer) or self._uppers[outer], files.split(place[len(outer) + 1 :])
            files.make_mount_point(root, parts, os.path.isdir(self._binds[place][1]))
        binds = (word for place in sorted(self._binds) for word in self._binds[place])
        return ["--dev", "/dev", *binds, "--proc", "/proc", "--remount-ro", "/", "--chdir", self.workdir]

    def _init(self, has_group: bool) -> str:
        """The box's first process. The kernel ends all the others before its exit is reported."""
        config = self._sandbox.config
        steps = ["ulimit -c 0", f"ulimit -f {config.disk_mb * 2048}", "echo 500 >/proc/self/oom_score_adj"]
        if not has_group:
            steps.append(f"ulimit -d {self._memory_mb << 10}")
            if _COUNTS_PER_BOX:  # bash and dash name this differently.
                steps.append(f"ulimit -u {config.processes + 1} || ulimit -p {config.processes + 1}")
        return f"{{ {'; '.join(steps)}; }} 2>/dev/null; {_RUN_AND_STAY if self._services else _RUN}"

    async def _watch(self, launch: BubblewrapRun, has_group: bool) -> str | None:
        if self._disk.is_due() and await in_thread(self._disk.is_passed, launch.proc()):
            return "disk_mb"
        if not has_group and (proc := launch.proc()):
            return await in_thread(passed_limit, proc, self._memory_mb, self._sandbox.config.processes + 1)
        return None
