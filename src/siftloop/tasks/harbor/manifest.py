"""The parts of `task.toml` that bear on a trial. As in Harbor, other keys are ignored."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from siftloop.core.errors import GradingError, InputError
from siftloop.core.text_file import read_text

Amount = Annotated[float, Meta(gt=0, le=1e9)]
Size = Annotated[str, Meta(pattern=r"^\s*\d{1,9}(\.\d+)?\s*[GMKgmk]\s*$")]
NetworkMode = Literal["public", "no-network", "allowlist"]
Variables = dict[str, str]

_FROM_HOST = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}")
_SECRET = re.compile("KEY|SECRET|TOKEN(?!S)|PASSWORD|CREDENTIAL|AUTH", re.IGNORECASE)


class TimedCommand(Struct):
    command: str
    timeout_sec: Amount = 60
    user: str | int | None = None
    service: str = "main"


class Artifact(Struct):
    source: str
    exclude: list[str] = []
    service: str = "main"


class Environment(Struct):
    docker_image: str | None = None
    build_timeout_sec: Amount = 600
    os: str = "linux"
    workdir: Annotated[str, Meta(pattern="^/")] | None = None
    env: Variables = {}
    cpus: Amount | None = None
    memory_mb: Amount | None = None
    memory: Size | None = None
    storage_mb: Amount | None = None
    storage: Size | None = None
    network_mode: NetworkMode | None = None
    allow_internet: bool | None = None
    healthcheck: TimedCommand | None = None
    gpus: int = 0
    tpu: Any = None
    mcp_servers: Any = None
    skills_dir: Any = None

    @property
    def network(self) -> NetworkMode | None:
        """None where the task does not say, which Harbor takes as public."""
        if self.network_mode or self.allow_internet is None:
            return self.network_mode
        return "public" if self.allow_internet else "no-network"


class AgentSection(Struct):
    timeout_sec: Amount | None = None
    user: str | int | None = None
    network_mode: NetworkMode | None = None


class VerifierSection(Struct):
    timeout_sec: Amount = 600
    user: str | int | None = None
    network_mode: NetworkMode | None = None
    env: Variables = {}
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[TimedCommand] = []


class Solution(Struct):
    env: Variables = {}


class Manifest(Struct):
    agent: AgentSection = msgspec.field(default_factory=AgentSection)
    verifier: VerifierSection = msgspec.field(default_factory=VerifierSection)
    environment: Environment = msgspec.field(default_factory=Environment)
    solution: Solution = msgspec.field(default_factory=Solution)
    artifacts: list[str | Artifact] = []
    steps: Any = None

    @property
    def is_separate(self) -> bool:
        mode = self.verifier.environment_mode
        return mode == "separate" if mode else self.verifier.environment is not None

    @property
    def test_environment(self) -> Environment:
        return (self.is_separate and self.verifier.environment) or self.environment

    @property
    def agent_network(self) -> NetworkMode | None:
        return self.agent.network_mode or self.environment.network

    @property
    def test_network(self) -> NetworkMode | None:
        return self.verifier.network_mode or self.test_environment.network

    @property
    def handed_over(self) -> list[Artifact]:
        """What a separate verifier receives."""
        listed = ["/logs/artifacts", *self.artifacts] if self.is_separate else []
        return [Artifact(each) if isinstance(each, str) else each for each in listed]


def read_manifest(path: Path) -> Manifest:
    try:
        return msgspec.convert(tomllib.loads(read_text(path, 1)), Manifest, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a valid task.toml ({error}). Correct it.") from None


def megabytes(number: float | None, size: str | None) -> int | None:
    if size and not number:
        size = size.strip().upper()
        number = float(size[:-1]) * {"G": 1024, "M": 1, "K": 1 / 1024}[size[-1]]
    return round(number) if number else None


def user_name(user: str | int | None) -> str | None:
    return None if user is None else str(user)


def filled(variables: Variables) -> Variables:
    """Harbor fills `${NAME}` from the host. We never do, so only a harmless default can stand in."""
    values = {}
    for name, value in variables.items():
        if asked := _FROM_HOST.fullmatch(value):
            if asked[2] is None or _SECRET.search(asked[1]):
                raise GradingError(
                    f"It asks for this machine's variable {asked[1]}, and no task is given one. "
                    "If that is no secret, write its value into task.toml."
                )
            value = asked[2]
        values[name] = value
    return values
