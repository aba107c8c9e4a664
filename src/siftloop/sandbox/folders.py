"""A box's writable places as host folders, shared by the sandboxes that have no images."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from siftloop.core.errors import SandboxError
from siftloop.core.sandbox import Files
from siftloop.sandbox import files
from siftloop.sandbox.process import in_thread


@contextmanager
def host_errors() -> Iterator[None]:
    """A failure of the host, such as a full disk, is never the agent's."""
    try:
        yield
    except OSError as error:
        raise SandboxError(f"The sandbox cannot use this machine's resources: {error}.") from error


def is_below(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Folders:
    def __init__(self, root: str, workdir: str) -> None:
        self.root, self.workdir = root, workdir
        self.hosts: dict[str, str] = {}
        """The host folder behind each place that `put` and `get` reach."""

    def locate(self, inside: str) -> tuple[str, list[str]]:
        inside = os.path.join(self.workdir, inside)  # noqa: PTH118
        place = max((place for place in self.hosts if is_below(inside, place)), key=len, default=None)
        if place is None:
            raise SandboxError(f"{inside} is not a writable folder of this sandbox.")
        return self.hosts[place], files.split(inside[len(place) :].lstrip("/"))

    async def put(self, folder: str, content: Files | Path) -> None:
        root, parts = self.locate(folder)
        with host_errors():
            if isinstance(content, Path):
                await in_thread(files.copy, root, parts, content)
            elif len(content) <= 16 and sum(len(file.data) for file in content.values()) < 1 << 18:
                files.write(root, parts, content)
            else:
                await in_thread(files.write, root, parts, content)

    async def get(self, folder: str, keep: Callable[[str], bool] | None = None) -> Files:
        with host_errors():
            return await in_thread(files.read, *self.locate(folder), keep)
