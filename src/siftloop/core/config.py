"""The configuration's shape. `config_file` reads one, and makes every path in it absolute."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, model_validator

from siftloop.core.clis import CLIS, CliName
from siftloop.core.objective import Condition, Objective

FILE_NAME = "siftloop.toml"
LOADER_KEYS = {"folder", "file_name"}


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    try:
        return (folder / path.expanduser()).resolve()
    except (OSError, RuntimeError) as error:  # an unknown ~user, or a loop of links
        raise ValueError(f"{error} Write the path in full") from error


def _readable(conditions: dict[str, str]) -> dict[str, str]:
    for metric, text in conditions.items():
        Condition.parse(metric, text)
    return conditions


LocalPath = Annotated[Path, AfterValidator(_beside_config)]
Command = Annotated[list[str], Field(min_length=1)]
Positive = Annotated[float, Field(gt=0)]
Dollars = Annotated[float, Field(ge=0)]
Tolerance = Annotated[float, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)]
Role = Literal["agent", "improver", "judge", "strong_judge", "grader", "user"]


class Section(BaseModel):
    """A table of the configuration, and the base of a strategy's `Settings`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class SearchConfig(Section):
    model_config = ConfigDict(extra="allow")
    """The further keys are the strategies' own tables, such as `[search.sift]`."""

    budget_usd: Dollars | None = None
    max_job_usd: Positive | None = None
    strategy: str = "race"
    judge: bool = True
    reuse: bool = True
    workers: Count = 8
    max_proposals: Annotated[int, Field(ge=0)] | None = None
    max_minutes: Positive | None = None
    seed: Seed = 0
    objective: Literal["score", "cost"] = "score"
    tolerance: Tolerance = 0.02
    require: Annotated[dict[str, str], AfterValidator(_readable)] = {}
    executor: str = "local"
    address: str | None = None


class AgentConfig(Section):
    path: LocalPath
    command: Command = []
    entry: str | None = None
    cli: CliName | None = None
    overlay: Annotated[list[str], Field(min_length=1)] = []
    editable: list[str] = ["**"]
    setup: Command | None = None
    pins: list[str] = []
    """For a project with no lock of its own. By default those of the uv workspace around it."""
    env: dict[str, str] = {}
    data: list[str] = []
    _version: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _here_by_default(cls, table: Any) -> Any:
        return (
            {"path": ".", **table} if isinstance(table, dict) and table.keys() & {"entry", "cli"} else table
        )

    @property
    def overlaid(self) -> list[str]:
        """The patterns of the files that are laid over each workspace."""
        return self.overlay or list(CLIS[self.cli].overlay if self.cli else ())

    def in_version(self, folder: Path) -> Self:
        """The same agent, whose data is looked for first in another version's folder."""
        other = self.model_copy()
        other._version = folder
        return other

    def data_path(self, name: str) -> Path:
        return self._version / name if self._version and (self._version / name).exists() else self.path / name


class Columns(Section):
    id: str | None = None
    input: str | Annotated[list[str], Field(min_length=1)] = "input"
    expected: str = "expected"
    group: str | Literal[False] | None = None
    slice: str | None = None
    files: str | Annotated[list[str], Field(min_length=1)] | None = None
    user: str | None = None


class TasksConfig(Section):
    path: LocalPath
    benchmark: str | None = None
    only: list[str] | LocalPath | None = None
    holdout: Annotated[
        Annotated[float, Field(ge=0, lt=1)] | Literal["rest"] | LocalPath, Field(union_mode="left_to_right")
    ] = 0.5
    split_seed: Seed = 0
    repeats: Count = 1
    timeout_s: Positive | None = None
    lower_is_better: bool = False
    metric: str | None = None
    grader: Literal["exact", "contains", "number", "regex", "json", "command", "python", "model"] = "exact"
    columns: Columns = Columns()
    answer: str | None = None
    tolerance: Tolerance | None = None
    command: Command | None = None
    function: str | None = None
    files: list[LocalPath] = []
    rubric: str | None = None
    max_turns: Count = 10
    literal: bool = False
    network: Literal["none", "tests", "public", "open"] = "tests"
    setup: Command | None = None
    allow_exposed_labels: bool = False
    custom: dict[str, Any] = {}


class Price(Section):
    """USD per million tokens. A price that is left out follows `input` or `output`."""

    input: Dollars
    output: Dollars = 0.0
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None
    reasoning: Dollars | None = None


class ModelSettings(Section):
    """What a model under `also` may set for itself; the rest comes from the model that it stands under."""

    base_url: str | None = None
    api: str | None = None
    api_key_env: str | None = None
    api_version: str | None = None
    params: dict[str, Any] = {}
    price: Price | None = None
    max_output_tokens: Count | None = None
    requests_per_minute: Positive | None = None
    context_window: Count | None = None
    headers: dict[str, str] = {}
    ca_file: LocalPath | None = None


class ModelConfig(ModelSettings):
    name: str
    also: dict[str, ModelSettings] = {}


class ModelsConfig(Section):
    agent: ModelConfig | None = None
    improver: ModelConfig | None = None
    judge: ModelConfig | None = None
    strong_judge: ModelConfig | None = None
    grader: ModelConfig | None = None
    user: ModelConfig | None = None

    def of(self, role: Role) -> ModelConfig | None:
        improver = self.improver or self.agent
        judge = self.judge or improver
        return {
            "agent": self.agent,
            "improver": improver,
            "judge": judge,
            "strong_judge": self.strong_judge,
            "grader": self.grader or judge,
            "user": self.user or self.grader or judge,
        }[role]


class ImproverConfig(Section):
    command: Command | None = None
    cli: CliName | None = None
    self: bool = False
    env: dict[str, str] = {}
    guidance: LocalPath | None = None
    timeout_s: Positive = 1800

    @property
    def is_custom(self) -> bool:
        """The user's own program or agent, of which we know neither the calls nor the cost."""
        return bool(self.command or self.self)

    @property
    def is_external(self) -> bool:
        return bool(self.command or self.cli)


class ServiceConfig(Section):
    url: str
    url_env: str
    token_env: str | None = None
    methods: list[str] = ["GET"]


class SandboxConfig(Section):
    kind: str = "auto"
    image: str | None = None
    read_only: list[LocalPath] = []
    allow_hosts: list[str] = []
    memory_mb: Count = 8192
    processes: Count = 2048
    disk_mb: Count = 10240
    output_mb: Positive = 4
    custom: dict[str, Any] = {}


class Config(Section):
    folder: LocalPath = Field(default=Path(), validate_default=True)
    file_name: str = FILE_NAME
    """Where the configuration lies. The loader sets these two; users do not."""
    search: SearchConfig = SearchConfig()
    agent: AgentConfig | None = None
    tasks: TasksConfig
    models: ModelsConfig = ModelsConfig()
    improver: ImproverConfig = ImproverConfig()
    services: dict[str, ServiceConfig] = {}
    sandbox: SandboxConfig = SandboxConfig()

    @property
    def file(self) -> Path:
        return self.folder / self.file_name

    @property
    def objective(self) -> Objective:
        search = self.search
        conditions = tuple(Condition.parse(metric, text) for metric, text in search.require.items())
        return Objective(search.objective, self.tasks.lower_is_better, search.tolerance, conditions)
