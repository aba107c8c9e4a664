"""The public package indexes, as the installed tools name them."""

import asyncio
import re
from collections.abc import Sequence

from siftloop.core.sandbox import BoxSpec, Sandbox
from siftloop.sandbox.portable import PORTABLE_BIN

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
                async with self._sandbox.open(self._spec) as box:
                    said = await box.exec(["sh", "-c", self._script, _PIP], timeout_s=120)
                self._hosts = set(re.findall(r"https://([\w.-]+)", said.stdout.decode(errors="replace")))
        return self._hosts
