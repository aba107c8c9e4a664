"""Who does the editing. Built-in, self-editing or external, it is a command run on a copy of the parent."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from siftloop.core.config import Config
from siftloop.core.errors import InputError
from siftloop.core.files import read_file
from siftloop.core.sandbox import File, Files

STARTER_FOLDER = Path(__file__).parent.parent / "starter"
STARTER_COMMAND = ["python3", "{agent}/main.py"]


@dataclass(frozen=True, slots=True)
class Improver:
    command: list[str]
    """Empty for a coding agent, and for a parent that is a function or one."""
    tools: Files


def starter_files() -> Files:
    paths = (path for path in STARTER_FOLDER.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(STARTER_FOLDER).as_posix(): File(path.read_bytes()) for path in paths}


def choose_improver(config: Config, hidden: Collection[Path]) -> Improver:
    assert config.agent
    if config.improver.command:
        return _with_its_files(config.improver.command, config, hidden)
    if config.improver.cli:
        return Improver([], {})
    if config.improver.self:
        return Improver(config.agent.command, {})
    if not config.models.of("improver") and config.search.max_proposals != 0:
        raise InputError(
            "The built-in improver needs a model. Add [models.improver] or [models.agent], "
            "or name your own improver.command."
        )
    return Improver([word.replace("{agent}", "{improver}") for word in STARTER_COMMAND], starter_files())


def improver_variables(config: Config) -> dict[str, str]:
    """A coding agent must not take the instructions that it edits for its own, unless it is the parent."""
    assert config.agent
    is_plain = config.agent.overlaid and not config.improver.self
    own = {"SIFTLOOP_EVIDENCE": "{evidence}"} | ({"SIFTLOOP_PLAIN": "1"} if is_plain else {})
    return own | config.improver.env


def _with_its_files(command: list[str], config: Config, hidden: Collection[Path]) -> Improver:
    """A word that names a script beside the configuration brings that file into the sandbox."""
    assert config.agent
    words: list[str] = []
    tools: Files = {}
    for word in command:
        path = (config.folder / word).resolve() if len(word) < 200 and "\0" not in word else config.folder
        in_parent = not Path(word).is_absolute() and path.is_relative_to(config.agent.path)
        if not (path.is_file() and path.is_relative_to(config.folder)) or in_parent:
            words.append(word)
            continue
        if any(path.is_relative_to(secret) for secret in hidden):
            raise InputError(
                f"improver.command: {word} is part of the tasks, which it may not see. Remove it."
            )
        name = path.relative_to(config.folder).as_posix()
        tools[name] = read_file(path)
        words.append(f"{{improver}}/{name}")
    return Improver(words, tools)
