"""What a candidate needs in its box: its files, its data and its environment."""

from dataclasses import dataclass, replace
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.errors import SiftloopError
from siftloop.core.sandbox import AGENT, BoxSpec, Mount, Sandbox


class SetupError(SiftloopError):
    """A candidate's dependencies cannot be installed, through its own fault."""


@dataclass(frozen=True, slots=True)
class Equipment:
    mounts: tuple[Mount, ...]
    env: dict[str, str]

    def added_to(self, spec: BoxSpec) -> BoxSpec:
        return replace(spec, mounts=spec.mounts + self.mounts)


async def equip(folder: Path, config: Config, sandbox: Sandbox) -> Equipment:
    assert config.agent
    data = (Mount(config.agent.path / name, f"{AGENT}/{name}") for name in config.agent.data)
    return Equipment((Mount(folder, AGENT, "scratch"), *data), config.agent.env)
