"""Where installations are kept, and what tells them apart."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from siftloop.core.cache import built_once, cache_folder, digest
from siftloop.core.sandbox import BoxSpec, Sandbox
from siftloop.sandbox.toolchain import PYTHON

_TOOLS = 'cat /etc/os-release; uname -m; for tool; do ls -lLn "$(command -v "$tool")"; done; true'


class BuildStore:
    """The machine's cache. With a `temporary` folder, the cache is only read, and new builds go there."""

    def __init__(self, temporary: Path | None = None) -> None:
        self.root = temporary or cache_folder()
        self.used: set[Path] = set()
        """The builds that were taken from `root`, or are being made there."""

    def finished(self, pattern: str) -> list[Path]:
        marks = (
            mark for root in (cache_folder(), self.root) for mark in sorted(root.glob(f"{pattern}.done"))
        )
        return [folder for mark in dict.fromkeys(marks) if (folder := mark.with_suffix("")).exists()]

    def use(self, folder: Path) -> Path:
        if folder.is_relative_to(self.root):
            self.used.add(folder)
        return folder

    async def built_once(self, name: str, build: Callable[[Path], Awaitable[None]]) -> Path:
        return await built_once(str(self.use((self.finished(name) or [self.root / name])[0])), build)


async def toolchain_of(sandbox: Sandbox, tools: Sequence[str] = ()) -> str:
    """A hash of the sandbox's settings and of these tools, as a box with no task's image has them."""
    settings, found = sandbox.config, b""
    if tools:
        async with sandbox.open(BoxSpec()) as box:
            found = (await box.exec(["sh", "-c", _TOOLS, "sh", *tools], timeout_s=60)).stdout
    return digest(sandbox.kind, f"{PYTHON} {settings.image} {settings.read_only}", found)
