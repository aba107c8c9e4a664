"""Where installations are kept."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from siftloop.core.cache import built_once, cache_folder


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
