"""Makes the bundled example runnable: its tasks on disk, and the stand-in at an address."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from siftloop.core.cache import built_once, digest
from siftloop.core.config import Config
from siftloop.core.config_file import load_config
from siftloop.core.events import STAND_IN, Began
from siftloop.demo import tasks
from siftloop.demo.stand_in.server import serving
from siftloop.store.folder import RunFolder

EXAMPLE = Path(__file__).with_name("example")
PRETEND_PRICE = "{ input = 1.0, output = 4.0 }"


def uses_stand_in(config: Config) -> bool:
    return config.models.agent is not None and config.models.agent.name == STAND_IN


@contextmanager
def example_config(overrides: Sequence[str] = ()) -> Iterator[Config]:
    """The stand-in is served for as long as this is open, unless `overrides` name a real model."""
    settings = [f"tasks.path={_cached_tasks()}", *overrides]
    config = load_config(EXAMPLE, settings)
    if not uses_stand_in(config):
        yield config
        return
    with serving() as url:
        stand_in = [f"models.agent.base_url={url}", f"models.agent.price={PRETEND_PRICE}"]
        yield load_config(EXAMPLE, [*stand_in, *settings])


@contextmanager
def stand_in_again(run: Path) -> Iterator[list[str]]:
    """Serve the stand-in if `run` began with it, and give the overrides that a resume then needs."""
    with RunFolder(run).reading() as journal:
        first = next(iter(journal.events(0)), None)
    model = first.config.get("models", {}).get("agent") if isinstance(first, Began) else None
    if not model or model["name"] != STAND_IN:
        yield []
        return
    _cached_tasks()
    with serving() as url:
        yield [f"models.agent.base_url={url}"]


def _cached_tasks() -> Path:
    """The path depends on the content alone, so that a run can be resumed."""

    async def write(folder: Path) -> None:
        tasks.write_tasks(folder)

    return asyncio.run(built_once(f"demo-tasks-{digest(tasks.SOURCES, Path(tasks.__file__))}", write))
