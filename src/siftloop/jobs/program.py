"""What is started as an agent or an improver: a command, a Python function or an installed coding agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from siftloop.core.clis import CLIS, Cli, CliName
from siftloop.core.config import AgentConfig, Config, SandboxConfig
from siftloop.core.errors import InputError
from siftloop.core.sandbox import AGENT, Box, BoxSpec
from siftloop.environments.clis import find_installation


@dataclass(frozen=True, slots=True)
class Program:
    """Exactly one of `command`, `entry` and `cli`."""

    command: Sequence[str] = ()
    """With placeholders."""
    entry: str | None = None
    cli: CliName | None = None
    sandbox: SandboxConfig | None = None

    def added_to(self, spec: BoxSpec) -> BoxSpec:
        if not self.cli:
            return spec
        return replace(spec, mounts=spec.mounts + find_installation(CLIS[self.cli], self.sandbox).mounts)

    def argv(self, box: Box, input_is_json: bool) -> list[str]:
        """For a function or a coding agent."""
        if self.entry:
            kind = "json" if input_is_json else "text"
            return ["python3", "-c", _entry_command(), box.path(AGENT), self.entry, kind]
        assert self.cli
        cli = CLIS[self.cli]
        script = _check_installed(cli, prefers_image=bool(self.sandbox and self.sandbox.image)) + cli.script
        return ["sh", "-c", script, cli.program, *map(box.path, find_installation(cli, self.sandbox).command)]

    @property
    def env(self) -> dict[str, str]:
        """OpenAI's Agents SDK would wait for its trace server, and pick a model that is not listed."""
        return {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OPENAI_DEFAULT_MODEL": "{model}"} if self.entry else {}

    def require_model(self, variables: Mapping[str, str]) -> None:
        """`variables` are the gateway's, which has only those of the listed models' protocols."""
        cli = self.cli and CLIS[self.cli]
        if cli and not (variables.get("SIFTLOOP_MODEL") and cli.key_variable in variables):
            raise InputError(
                f'{cli.title} needs a model with api = "{cli.api}". Name one under [models.agent], or under '
                "[models.improver] if it is the improver."
            )


def agent_program(config: Config) -> Program:
    assert config.agent
    return Program(config.agent.command, config.agent.entry, config.agent.cli, config.sandbox)


def improver_program(config: Config, command: Sequence[str]) -> Program:
    """`command` is empty where the improver is a coding agent, or a parent that is no command."""
    if command or config.improver.cli:
        return Program(command, cli=config.improver.cli, sandbox=config.sandbox)
    return agent_program(config)


def named_in(agent: AgentConfig) -> str:
    """A text that holds the names of the agent's main files."""
    if agent.cli:
        return CLIS[agent.cli].overlay[0]
    module = (agent.entry or "").partition(":")[0].replace(".", "/")
    return f"src/{module}.py src/{module}/__init__.py" if module else " ".join(agent.command)


def describe_launch(agent: AgentConfig) -> str:
    """For the improver and the judge."""
    listed = ", ".join(f"`{pattern}`" for pattern in agent.overlaid)
    if agent.cli:
        return (
            f"The agent is {CLIS[agent.cli].title}, which cannot be changed, and its source is its "
            f"instructions, skills and settings ({listed}). They are laid over each task's files, where it "
            "finds them as in any project, and are taken off before grading. It gets the task as its "
            "prompt, and nobody answers its questions. The rest of the project is not here, and differs "
            f"from task to task. It always reads {CLIS[agent.cli].overlay[0]}, if there is one."
        )
    laid = listed and f" Its files that match {listed} are also laid over the workspace while it runs."
    if agent.entry:
        return (
            f"The agent is `{agent.entry}`, imported from its folder or src/. It is called with the task's "
            "input: text, or a dict or a list of messages where the task is JSON. What it returns is its "
            f"answer, as JSON unless it is text; what it prints is only logged.{laid}"
        )
    return (
        f"The command is `{' '.join(agent.command)}`, where {{agent}} is the agent's folder. It reads the "
        f"task on standard input.{laid}"
    )


def start_advice(agent: AgentConfig) -> str:
    if agent.cli:
        return cli_advice(agent.cli)
    if agent.entry:
        return (
            "Check agent.entry, and that pyproject.toml or requirements.txt lists what it imports. It runs "
            "in the task's workspace inside a sandbox: list files that it opens there under agent.overlay."
        )
    return (
        "Check agent.command: it runs in the task's workspace inside a sandbox, and {agent} stands for the "
        "agent's folder."
    )


def cli_advice(name: CliName) -> str:
    cli = CLIS[name]
    return (
        f"Check that `{cli.program}` is on your PATH (`npm install --global {cli.package}`). If it is "
        "started by a version manager, name its real folder and Node's in sandbox.read_only. Off Linux, "
        "install it in sandbox.image."
    )


def _check_installed(cli: Cli, prefers_image: bool) -> str:
    own = f"command -v {cli.program} >/dev/null && set -- {cli.program}\n" if prefers_image else ""
    return own + 'command -v "$1" >/dev/null || { echo "$1 is not installed." >&2; exit 127; }\n'


@cache
def _entry_command() -> str:
    return Path(__file__).with_name("entry_command.py").read_text()
