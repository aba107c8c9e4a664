"""The public package indexes, as the installed tools name them."""

import asyncio
import re
from collections.abc import Sequence
from pathlib import Path

from siftloop.core.cache import built_once, digest
from siftloop.core.sandbox import BoxSpec, Sandbox
from siftloop.environments.store import toolchain_of
from siftloop.sandbox.portable import PORTABLE_BIN
from siftloop.sandbox.process import in_thread

_PIP = """\
import contextlib, glob, sys
sys.path += glob.glob("/usr/share/python-wheels/pip-*.whl")
with contextlib.suppress(ImportError):
    import ensurepip
    sys.path += glob.glob(ensurepip.__path__[0] + "/_bundled/pip-*.whl")
from pip._internal.models.index import PyPI
print(PyPI.simple_url, "https://" + PyPI.file_storage_domain)
"""
_ASK = f"""\
python3 -I -c "$0" || {PORTABLE_BIN}/python3 -I -c "$0"
npm config get registry
yarn config get registry
"""
_ASK_SYSTEM = """\
sed 's/#.*//' /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/mirrors/* /etc/apk/repositories
grep -h '^URIs:' /etc/apt/sources.list.d/*.sources
python3 -m pip config list; conda config --show channel_alias default_channels; gem sources
Rscript -e 'cat(getOption("repos"))'
"""
_ASK_GO = 'go env GOPROXY; echo "https://$(go env GOSUMDB)"'


class Registries:
    """Asked when first needed, and in a box that holds none of a candidate's files."""

    def __init__(self, sandbox: Sandbox, spec: BoxSpec, setup: Sequence[str]) -> None:
        self._sandbox, self._spec = sandbox, spec
        # Go's index hands out any public repository, so only an agent that is built with Go gets it.
        self._script = _ASK + (_ASK_GO if re.search(r"\bgo\b", " ".join(setup)) else "")
        self._hosts: set[str] | None = None
        self._turn = asyncio.Lock()

    async def hosts(self) -> set[str]:
        async with self._turn:
            if self._hosts is None:
                self._hosts = await _ask(self._sandbox, self._spec, self._script)
        return self._hosts


async def indexes_of_task(sandbox: Sandbox, spec: BoxSpec) -> frozenset[str]:
    """The hosts from which a task's own tools install, with an image's system packages. Asked once."""
    script = _ASK + _ASK_SYSTEM * sandbox.has_images
    base = BoxSpec(image=spec.image, dockerfile=spec.dockerfile)

    async def build(folder: Path) -> None:
        (folder / "hosts").write_text("\n".join(await _ask(sandbox, base, script)))

    tools = await toolchain_of(sandbox, () if spec.has_own_image else ("npm", "yarn"))
    key = await in_thread(
        digest, tools, script, spec.image or "", spec.dockerfile.parent if spec.dockerfile else ""
    )
    return frozenset((await built_once(f"indexes/{key}", build) / "hosts").read_text().split())


async def _ask(sandbox: Sandbox, spec: BoxSpec, script: str) -> set[str]:
    async with sandbox.open(spec) as box:
        said = await box.exec(["sh", "-c", script, _PIP], timeout_s=120)
    return set(re.findall(r"https?://([\w.-]+)", said.stdout.decode(errors="replace")))
