"""Makes the bundled example runnable: its tasks on disk, and the stand-in at an address."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from siftloop.core.cache import built_once, digest
from siftloop.core.config import Config
from siftloop.core.config_file import load_config
from siftloop.demo import tasks
from siftloop.demo.stand_in.server import serving

EXAMPLE = Path(__file__).with_name("example")
STAND_IN = "scripted-stand-in"
PRETEND_PRICE = "{ input = 1.0, output = 4.0 }"


def uses_stand_in(config: Config) -> bool:
    return config.models.agent is not None and config.models.agent.name == STAND_IN


@contextmanager
def model_overrides(config: Config) -> Iterator[list[str]]:
    """Serve the stand-in if `config` names it, and give the overrides that reach it."""
    if not uses_stand_in(config):
        yield []
        return
    with serving() as url:
        yield [f"models.agent.base_url={url}"]


@contextmanager
def example_config(overrides: Sequence[str] = ()) -> Iterator[Config]:
    settings = [f"tasks.path={_cached_tasks()}", *overrides]
    with model_overrides(load_config(EXAMPLE, settings)) as reaching:
        pretend = [f"models.agent.price={PRETEND_PRICE}"] if reaching else []
        yield load_config(EXAMPLE, [*reaching, *pretend, *settings])


def _cached_tasks() -> Path:
    """The path depends on the content alone, so that a run can be resumed."""

    async def write(folder: Path) -> None:
        tasks.write_tasks(folder)

    return asyncio.run(built_once(f"demo-tasks-{digest(tasks.SOURCES, Path(tasks.__file__))}", write))
