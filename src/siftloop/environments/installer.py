"""Running an installer in a box, and telling whose fault it is when that fails."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from siftloop.core.cache import open_up
from siftloop.core.errors import SandboxError, SiftloopError
from siftloop.core.sandbox import Box, BoxSpec, Exit, File, Files, Mount, Sandbox
from siftloop.environments.indexes import Indexes, respelled
from siftloop.environments.proxy import PackageProxy
from siftloop.environments.registries import Registries
from siftloop.environments.store import BuildStore
from siftloop.sandbox import files as disk
from siftloop.sandbox.process import complaint, in_thread

TIMEOUT_S = 1800
_QUIET_S, _REMINDER_S = 2, 30
_progress = logging.getLogger("siftloop.progress")
_NETWORK_TROUBLE = re.compile(
    rb"too many (5\d\d|429) error|HTTP error (5\d\d|429)|\bE(5\d\d|429|CONNRESET|TIMEDOUT)\b|ReadTimeoutError"
    rb"|IncompleteRead|Connection (reset|aborted|broken)|CERTIFICATE_VERIFY_FAILED|UNABLE_TO_GET_ISSUER"
)
_LOCK_FILE = re.compile(r"[.-]lock(ed)?\b|pylock|shrinkwrap")


class SetupError(SiftloopError):
    """Dependencies cannot be installed, through the fault of the files that ask for them."""

    def __init__(self, message: str, blocked: Sequence[str] = ()) -> None:
        self.warnings = [
            f'A connection to {place} was blocked. To allow it, add "{place}" to sandbox.allow_hosts.'
            for place in blocked
        ]
        super().__init__(" ".join([message, *self.warnings]))


@dataclass(frozen=True, slots=True)
class Installer:
    box: Box
    proxy: PackageProxy
    env: dict[str, str]
    files: Files

    async def run(self, argv: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        """Raises `SetupError`, or `SandboxError` where an index is to blame."""
        self.proxy.down.clear()
        done = await self.box.exec(
            argv, env={**self.env, **(env or {})}, network=self.proxy.accept, timeout_s=TIMEOUT_S
        )
        if done.ok:
            return
        if hosts := ", ".join(sorted(self._failed_hosts(done))):
            raise SandboxError(
                f"The package index at {hosts} does not answer, or refuses your login. Check your network "
                f"and your settings for pip or npm. The installer said: {complaint(done)}"
            )
        said = f"it ran past {TIMEOUT_S} s" if done.timed_out else complaint(done).rstrip(".")
        raise SetupError(f"Its dependencies could not be installed: {said}.", sorted(self.proxy.blocked)[:3])

    def _failed_hosts(self, done: Exit) -> set[str]:
        """The files answer for a host that they name themselves, or one dead link would pause a run."""
        texts = [file.data.lower() for name, file in self.files.items() if not _LOCK_FILE.search(name)]
        hosts = self.proxy.down | self.proxy.contacted
        own = {host for host in hosts if any(host.encode() in text for text in texts)}
        if down := self.proxy.down - own:
            return down
        if own or self.proxy.blocked:
            return set()
        # A tunnel hides an index's errors from the proxy.
        return hosts if _NETWORK_TROUBLE.search(done.stdout + done.stderr) else set()


@asynccontextmanager
async def _attended(spec: BoxSpec, what: str) -> AsyncIterator[None]:
    """Says that a slow installation goes on, and leaves its folder readable, or cleared if it fails."""

    async def announce() -> None:
        await asyncio.sleep(_QUIET_S)
        _progress.info(f"Installing {what}. The result is kept for later runs.")
        for seconds in count(_REMINDER_S, _REMINDER_S):
            await asyncio.sleep(_REMINDER_S)
            _progress.info(f"Still installing {what}, after {seconds} s.")

    filled = [mount.source for mount in spec.mounts if mount.mode == "write"]
    announcing = asyncio.create_task(announce())
    try:
        yield
        for folder in filled:
            await in_thread(open_up, folder)
    except BaseException:
        for folder in filled:
            await in_thread(disk.remove, str(folder))
        raise
    finally:
        announcing.cancel()


@asynccontextmanager
async def open_installer(
    sandbox: Sandbox,
    spec: BoxSpec,
    files: Files,
    what: str = "what the tasks need",
    only: Registries | None = None,
) -> AsyncIterator[Installer]:
    """A box that reaches package indexes and no gateway, to fill the folder that `spec` mounts for writing.

    `files` are those that say what to install. With `only`, the rest of the public web is out of reach.
    """
    indexes = Indexes()
    async with (
        _attended(spec, what),
        aclosing(PackageProxy(indexes, sandbox.config.allow_hosts, only.hosts if only else None)) as proxy,
        sandbox.open(replace(spec, mounts=spec.mounts + indexes.mounts)) as box,
    ):
        npmrc = f"{indexes.npmrc}audit=false\nfund=false\nupdate-notifier=false\n"
        await box.put("/tmp", {"npmrc": File(npmrc.encode())})
        proxies = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        env = respelled(indexes.env, indexes.mounts, box) | dict.fromkeys(proxies, f"http://{box.gateway}")
        env |= {"NPM_CONFIG_USERCONFIG": box.path("/tmp/npmrc"), "PIP_NO_INPUT": "1"}
        env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
        yield Installer(box, proxy, env, files)


@dataclass(frozen=True, slots=True)
class InstallSite:
    """Where installing happens, and where its results are kept."""

    sandbox: Sandbox
    toolchain: str
    """Tells apart sandboxes that cannot share what was installed."""
    base: BoxSpec = field(default_factory=BoxSpec)
    in_own_image: bool = True
    """False where tasks bring images."""
    what: str = "what the tasks need"
    only: Registries | None = None
    store: BuildStore = field(default_factory=BuildStore)

    def installer(
        self, mounts: tuple[Mount, ...], files: Files, workdir: str | None = None
    ) -> AbstractAsyncContextManager[Installer]:
        spec = replace(self.base, mounts=mounts, workdir=workdir or self.base.workdir)
        return open_installer(self.sandbox, spec, files, self.what, self.only)
