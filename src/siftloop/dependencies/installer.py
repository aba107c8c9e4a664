"""Running an installer in a box, and telling whose fault it is when that fails."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace

from siftloop.core.errors import SandboxError, SiftloopError
from siftloop.core.sandbox import Box, BoxSpec, Exit, File, Files, Sandbox
from siftloop.dependencies.indexes import Indexes, respelled
from siftloop.dependencies.proxy import PackageProxy
from siftloop.sandbox.base import BaseSandbox
from siftloop.sandbox.process import complaint

TIMEOUT_S = 1800
_NETWORK_TROUBLE = re.compile(
    rb"too many (5\d\d|429) error|HTTP error (5\d\d|429)|\bE(5\d\d|429|CONNRESET|TIMEDOUT)\b|ReadTimeoutError"
    rb"|IncompleteRead|Connection (reset|aborted|broken)|CERTIFICATE_VERIFY_FAILED|UNABLE_TO_GET_ISSUER"
)
_LOCK_FILE = re.compile(r"[.-]lock\b|shrinkwrap")


class SetupError(SiftloopError):
    """Dependencies cannot be installed, through the fault of the files that ask for them."""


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
            argv, env={**self.env, **(env or {})}, network="gateway", timeout_s=TIMEOUT_S
        )
        if done.ok:
            return
        if hosts := ", ".join(sorted(self._failed_hosts(done))):
            raise SandboxError(
                f"The package index at {hosts} does not answer, or refuses your login. Check your network "
                f"and your settings for pip or npm. The installer said: {complaint(done)}"
            )
        said = f"it ran past {TIMEOUT_S} s" if done.timed_out else complaint(done).rstrip(".")
        blocked = "".join(
            f' A connection to {place} was blocked. To allow it, add "{place}" to sandbox.allow_hosts.'
            for place in sorted(self.proxy.blocked)[:3]
        )
        raise SetupError(f"Its dependencies could not be installed: {said}.{blocked}")

    def _failed_hosts(self, done: Exit) -> set[str]:
        """The files answer for a host that they name themselves, or one dead link would pause a run."""
        texts = [file.data.lower() for name, file in self.files.items() if not _LOCK_FILE.search(name)]
        hosts = self.proxy.down | self.proxy.contacted
        own = {host for host in hosts if any(host.encode() in text for text in texts)}
        if down := self.proxy.down - own:
            return down
        # A tunnel hides an index's errors from the proxy.
        return hosts if not own and _NETWORK_TROUBLE.search(done.stdout + done.stderr) else set()


def allowed_hosts(sandbox: Sandbox) -> Sequence[str]:
    return sandbox.config.allow_hosts if isinstance(sandbox, BaseSandbox) else ()


@asynccontextmanager
async def open_installer(sandbox: Sandbox, spec: BoxSpec, files: Files) -> AsyncIterator[Installer]:
    """A box that reaches package indexes and no gateway. `files` are those that say what to install."""
    indexes = Indexes()
    async with (
        aclosing(PackageProxy(indexes, allowed_hosts(sandbox))) as proxy,
        sandbox.open(replace(spec, mounts=spec.mounts + indexes.mounts, door=proxy.accept)) as box,
    ):
        npmrc = f"{indexes.npmrc}audit=false\nfund=false\nupdate-notifier=false\n"
        await box.put("/tmp", {"npmrc": File(npmrc.encode())})
        proxies = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        env = respelled(indexes.env, indexes.mounts, box) | dict.fromkeys(proxies, f"http://{box.gateway}")
        env |= {"NPM_CONFIG_USERCONFIG": box.path("/tmp/npmrc"), "PIP_NO_INPUT": "1"}
        env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
        yield Installer(box, proxy, env, files)
