"""The sandbox for Docker and Podman. A box is one container, whose first process is `guest.py`."""

import asyncio
import posixpath
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

from siftloop.core.errors import InputError, SandboxError, TooLargeError, UnavailableError
from siftloop.core.sandbox import OUT, BoxSpec, ConnectionHandler, Exit, File, Files, Mount, Network
from siftloop.sandbox import files as disk
from siftloop.sandbox import portable, services
from siftloop.sandbox.base import BaseSandbox, without_mounts
from siftloop.sandbox.container_cli import DEFAULT_IMAGE, ContainerCli, Image, mount_option
from siftloop.sandbox.files import Keep
from siftloop.sandbox.limits import host_errors
from siftloop.sandbox.process import KILLED, Output, Subprocess, complaint, finish, in_thread, supervise
from siftloop.sandbox.scratch import MARK
from siftloop.sandbox.shares import SharedCopies
from siftloop.sandbox.toolchain import HOME, SYSTEM_PATH, bin_folders, layer
from siftloop.transport.listener import MAX_CONNECTIONS
from siftloop.transport.rpc import MOST_READ_BYTES, Link, LinkLost, pump
from siftloop.transport.tunnel import Tunnels

_TIMEOUT_S = 120
_GUEST = (
    f"import sys; sys.path.append('{portable.PLACE}/guest'); from siftloop.sandbox.guest import main; main()"
)
_ISOLATION = ("--cap-drop=NET_RAW", "--cap-drop=MKNOD", "--security-opt=label=disable", "--init=false")


class Container(BaseSandbox):
    kind = "container"
    has_images = keeps_services = True
    python_image = None if sys.platform == "linux" else DEFAULT_IMAGE
    """Where the containers' Python comes from, if this machine's own cannot run in them."""

    async def _start(self) -> None:
        self.engine = await ContainerCli.find(self.config.kind)
        self.kind, self.shares = self.engine.name, SharedCopies(self.scratch)
        self.scratch.note("engine", [self.engine.program])
        try:
            self.python = await self.engine.portable_python(self.python_image)
            if self.config.image:
                async with self.open(BoxSpec()):
                    pass
        except UnavailableError:
            raise
        except SandboxError as error:
            raise InputError(f"{error} Check sandbox.image, and that `{self.kind} run` works.") from error

    @asynccontextmanager
    async def open(self, spec: BoxSpec) -> AsyncIterator["ContainerBox"]:
        with host_errors():
            image = await self.engine.image(spec.image or self.config.image or DEFAULT_IMAGE, spec.dockerfile)
        box = ContainerBox(self, spec, image)
        try:
            with host_errors():
                await box.furnish()
            yield box
        finally:
            await finish(box.close())


class ContainerBox:
    def __init__(self, sandbox: Container, spec: BoxSpec, image: Image) -> None:
        self._sandbox, self._engine, self._spec, self._image = sandbox, sandbox.engine, spec, image
        self.workdir = spec.workdir or image.workdir
        self._port = 20000 + secrets.randbelow(12000)  # Distinct, for engines that share the host's network.
        self.gateway = f"127.0.0.1:{self._port}"
        path = [*bin_folders(sandbox.read_only), image.env.get("PATH", SYSTEM_PATH), portable.PORTABLE_BIN]
        self._env = layer(image.env, {"PATH": ":".join(path)}, spec.env)
        self._label = f"{MARK}={sandbox.scratch.name}"
        self._written = [mount.target for mount in spec.mounts if mount.mode == "write"]
        self._mounts: list[str] = []
        self._real: dict[str, str] = {}
        self._made: list[tuple[str, str]] = []
        self._running: tuple[str, Subprocess, Output] | None = None
        self._is_open = False
        self._limits = spec.memory_mb or sandbox.config.memory_mb, sandbox.config.processes + 1
        self._turn = asyncio.Lock()

    def path(self, inside: str) -> str:
        return inside

    async def furnish(self) -> None:
        spec, copies = self._spec, []
        mounts = [Mount(self._sandbox.python, portable.PLACE), *spec.mounts]
        mounts += (Mount(folder, str(folder)) for folder in self._sandbox.read_only)
        targets = [mount.target for mount in mounts]
        for number, (source, target, mode) in enumerate(mounts):
            if mode == "scratch":
                aside = f"{portable.PLACE}-{number}"
                copies.append((aside, target, list(disk.inner(target, targets))))
                target = aside
            source = source.resolve(strict=True)
            source = source if mode == "write" else await self._sandbox.shares.reachable(source)
            self._mounts.append(mount_option("bind", source, target, mode != "write"))
        places = [self.workdir, "/tmp", HOME, OUT, *spec.writable]
        self._volumes = list(set(self._image.volumes) - set(targets))
        for mount in mounts:  # A writable place inside a read-only one needs a volume too.
            inside = disk.inner(mount.target, {*places, *(copy[1] for copy in copies)})
            self._volumes += [f"{mount.target}/{place}" for place in inside if mount.mode == "read"]
        for target in self._volumes:  # Named, so that they outlast a switch of network.
            name = await self._engine("volume", "create", "--label", self._label)
            self._made.append(("volume", name))
            self._mounts.append(mount_option("volume", name, target))
        await self._launch(self._image.id, {"since_ns": None, "unowned": []})
        self._real = await self._call("furnish", places, copies)
        await self._keep_services()

    async def _keep_services(self) -> None:
        if self._spec.keeps_services:
            await self._call("keep_services", [self._real[place] for place in self._spec.writable])

    def _command(self, name: str, image: str) -> list[str]:
        spec = self._spec
        options = [f"--name={name}", f"--label={self._label}"]
        options += ["--log-driver=none", "--hostname=box", "--user=0:0", "--workdir=/"]
        options += self._engine.limit_options(*self._limits, spec.cpus)
        options += [f"--platform={self._image.platform}", "--pull=never"] if self._image.platform else []
        if spec.keeps_services:  # The usual AppArmor profile forbids every mount.
            options += [
                *(f"--cap-add={name}" for name in services.CAPABILITIES),
                "--security-opt=apparmor=unconfined",
            ]
        options += [] if self._is_open else ["--network=none"]
        options += ["--http-proxy=false"] if self._engine.name == "podman" else []
        options += ["--no-healthcheck", f"--entrypoint={portable.COMMAND[0]}", *_ISOLATION, *self._mounts]
        guest = [*portable.COMMAND[1:], "-ISc", _GUEST]
        return [self._engine.program, "run", "--rm", "-i", *options, image, *guest]

    async def _launch(self, image: str, state: dict[str, Any]) -> None:
        name, (ours, theirs) = f"siftloop-{secrets.token_hex(8)}", socket.socketpair()
        with theirs:
            reader, self._writer = await asyncio.open_connection(sock=ours, limit=MOST_READ_BYTES)
            errors = Output(4096)
            # Podman leaves a file named `oom` in its working folder when a container runs out of memory.
            command, folder = self._command(name, image), self._sandbox.scratch.path
            client = Subprocess(command, stdin=theirs, stdout=theirs, stderr=errors.writing, cwd=folder)
            self._running = name, client, errors
        self._link = Link(self._writer.write, only=(Exit, File, TooLargeError))
        self._pump = asyncio.ensure_future(pump(reader, self._link, "it has stopped"))
        self._tunnels = Tunnels(self._link, most=2 * MAX_CONNECTIONS)
        settings = {
            "disk_mb": self._sandbox.config.disk_mb,
            "output_limit": self._sandbox.output_limit,
            "home": HOME,
            "volumes": self._volumes,
            "written": self._written,
            "unenforced": None if {"memory", "pids"} <= self._engine.controllers else self._limits,
        }
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                await self._call("start", state["since_ns"], state["unowned"], settings)
        except (SandboxError, TimeoutError) as error:
            await asyncio.wait([client.ended], timeout=5)
            raise SandboxError(
                f"The container did not start: {complaint(Exit(1, stderr=errors.drain()))}"
            ) from error

    async def _call(self, name: str, *arguments: object) -> Any:
        try:
            return await self._link.call(name, *arguments)
        except LinkLost:
            raise SandboxError("The container has stopped.") from None
        except RuntimeError as error:
            raise SandboxError(str(error)) from None

    async def _halt(self) -> None:
        if self._running:
            (name, client, errors), self._running = self._running, None
            with closing(errors):
                self._link.close("it has stopped")
                self._tunnels.close()
                with suppress(OSError):
                    self._writer.write_eof()
                await asyncio.wait([client.ended], timeout=_TIMEOUT_S)
                if not client.ended.done() or client.ended.result():
                    await client.kill()
                    with suppress(SandboxError):
                        await self._engine("rm", "-f", name, timeout_s=_TIMEOUT_S)
                self._writer.transport.abort()
                await self._pump

    async def _switch_network(self) -> None:
        """Engines cannot connect a container that began with no network, so its files move to a new one."""
        state = await self._call("state")
        assert self._running
        name, snapshot = self._running[0], f"localhost/siftloop:{secrets.token_hex(8)}"
        self._made.append(("image", snapshot))
        await self._engine("commit", name, snapshot)
        await finish(self._halt())
        self._is_open = not self._is_open
        await self._launch(snapshot, state)
        await self._keep_services()

    async def close(self) -> None:
        await self._halt()
        for kind, name in reversed(self._made):
            with suppress(SandboxError):  # The sandbox sweeps by label when it closes.
                await self._engine(kind, "rm", name, timeout_s=_TIMEOUT_S)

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
        async with self._turn:
            lasts = self._spec.keeps_services
            if self._is_open != (network == "open") and not (lasts and self._is_open):
                with host_errors():
                    await self._switch_network()
            user = user or ("0" if self._written else self._image.user)
            port = None if network == "none" and not lasts else self._port  # Or a service could take it.
            usual = None if network == "none" else self._sandbox.handler
            self._tunnels.handler = network if callable(network) else usual
            call = self._call("exec", stdin, list(argv), layer(self._env, env), user, self.workdir, port)
            ended = asyncio.ensure_future(call)
            try:
                timed_out, _ = await supervise(ended, timeout_s, excused_s)
            finally:
                if not ended.done():
                    await finish(self._stop(ended))
                self._tunnels.handler = None
            result: Exit = ended.result()
            return Exit(KILLED, result.stdout, result.stderr, True) if timed_out else result

    async def _stop(self, ended: asyncio.Future[Any]) -> None:
        try:
            await asyncio.wait_for(asyncio.gather(self._call("stop"), ended), _TIMEOUT_S)
        except TimeoutError as error:
            await self._halt()
            raise SandboxError("The container does not answer.") from error

    def _locate(self, folder: str) -> str:
        folder = "/" + "/".join(disk.split(posixpath.join(self.workdir, folder).lstrip("/")))
        place = max((place for place in self._real if disk.is_below(folder, place)), key=len, default=None)
        return folder if place is None else self._real[place] + folder[len(place) :]

    async def put(self, folder: str, files: Files | Path) -> None:
        entries = disk.entries(files)
        with host_errors():
            while True:
                await self._call("put", self._locate(folder), batch := await in_thread(disk.batch, entries))
                if not batch:
                    return

    async def clear(self, folder: str) -> None:
        await self._call("clear", self._locate(folder))

    async def get(self, folder: str, keep: Keep | None = None) -> Files:
        keep = without_mounts(posixpath.join(self.workdir, folder), self._spec, keep)
        folder = self._locate(folder)
        names: set[str] | None = None
        if keep:
            listed = await self._call("names", folder)
            names = await in_thread(lambda: set(filter(keep, listed)))
        found: Files = await self._call("get", folder, names)
        return {"/".join(disk.split(name)): file for name, file in found.items()}
