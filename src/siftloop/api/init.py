"""Writing a first configuration, with whatever the folder lacks."""

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from siftloop.api.guess import Guess
from siftloop.api.guess_agent import LOOKED_FOR, command_for_tasks, find_agent, instructions_for
from siftloop.api.guess_model import MODEL_BY_KEY, choose_model
from siftloop.api.guess_suite import find_suite
from siftloop.api.guess_tasks import find_tasks
from siftloop.core.clis import CLIS, CliName
from siftloop.core.config import FILE_NAME
from siftloop.core.config_file import load_config
from siftloop.core.errors import InputError
from siftloop.core.files import write_files
from siftloop.core.text_file import read_text
from siftloop.gateway.models import models_of
from siftloop.gateway.secrets import Secrets
from siftloop.jobs.improver import STARTER_COMMAND, starter_files
from siftloop.store.source import read_source
from siftloop.tasks.catalog import load_tasks

BUDGET_USD = 10
FREE_PROPOSALS = 20
NO_KEY = (
    "No API key is set, so this cannot run yet. Set OPENAI_API_KEY, or name another model under "
    "[models.agent]: the file shows how for a local one. `siftloop demo` needs no key."
)
_COMMENTS = {
    "search.budget_usd": "a hard cap on everything, the verdict included",
    "search.max_proposals": "the model is free, so this ends the search",
    "agent.path": "copied, and never changed",
    "agent.command": "runs in a sandbox; {agent} is that folder",
    "agent.entry": "gets the task's input in a sandbox, and returns the answer",
    "agent.cli": "claude-code, codex or gemini-cli",
    "agent.overlay": "copied into the working directory, where the code opens them",
    "tasks.grader": "exact, contains, number, regex, json, command, python or model",
    "tasks.holdout": "what only the verdict sees",
    "models.agent.name": "it also proposes and judges, unless you add [models.improver]",
    "models.agent.price": "USD per million tokens",
}
_MINED = "tasks.csv"
_NAME_YOURS = "To use it, set agent.entry or agent.command."
_ASSIGNED = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([A-Za-z_]\w*)[ \t]*=[ \t]*(?:"(?:\\.|[^"\\])*"|'[^']*')?""", re.M
)
"""It reads past a quoted value, whose lines may look like names and are secret."""
_ADDRESS = re.compile(r"(OPENAI|ANTHROPIC|GOOGLE_GEMINI)_(BASE_URL|API_BASE)|AZURE_OPENAI_ENDPOINT")
_LOCAL_MODEL = """\
# For a model on this machine, give its name above, set search.max_proposals, and add:
# base_url = "http://127.0.0.1:11434/v1"
# price = { input = 0, output = 0 }
"""


class Project(NamedTuple):
    config: Path
    choices: dict[str, str]
    """What was found, written or guessed, by subject."""
    to_do: list[str]
    """What keeps it from running."""


def init(
    folder: Path,
    write_samples: Callable[[Path], None],
    model: str | None = None,
    base_url: str | None = None,
    cli: CliName | None = None,
) -> Project:
    config = folder / FILE_NAME
    if os.path.lexists(config):
        raise InputError(f"{config} exists, and was left as it is. Try it with `siftloop check`.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    here, is_empty = folder.resolve(), not (folder.exists() and any(folder.iterdir()))
    agent = instructions_for(cli, here) if cli else None if is_empty else find_agent(here, model)
    tasks = None if is_empty else find_tasks(here)
    if suite := None if cli or is_empty else find_suite(here):
        agent, tasks = suite.agent, suite.tasks
    chosen = choose_model(agent, model, base_url, os.environ)
    folder.mkdir(parents=True, exist_ok=True)
    if suite:
        write_files(suite.files, folder)
    if not agent:
        write_files(starter_files(), place := _unused(folder, "agent"))
        why = "" if is_empty else f" None of yours was found, after looking for {LOOKED_FOR}. {_NAME_YOURS}"
        table = {"path": place.name, "command": STARTER_COMMAND}
        agent = Guess(table, f"the starter, written to {place.name}/.{why}")
    # A repository's instructions are tried on its own history, whatever other tables lie in it.
    is_named = tasks and "task" in tasks.table["path"].lower()
    if "cli" in agent.table and (folder / ".git").exists() and not is_named:
        tasks = Guess({"path": _MINED}, f"{_MINED}, still to be made from this repository's history.")
    if not tasks:
        write_samples(place := _unused(folder, "tasks"))
        sentence = (
            f"easy coding samples, written to {place.name}/. A good model may solve them all: bring your own."
        )
        tasks = Guess({"path": place.name}, sentence)
    with config.open("x", encoding="utf-8", errors="replace") as file:
        file.write(_config_text(agent, tasks, chosen))
    choices = {"Agent": agent.sentence, "Tasks": tasks.sentence, "Model": chosen.sentence}
    if "cli" not in agent.table and (names := _variables(folder, folder / agent.table["path"])):
        choices["Variables"] = (
            f"it may need {', '.join(names)}. No value was copied from .env: put those that it needs in "
            "agent.env, or name a service under [services]."
        )
    return Project(config, choices | {"Budget": f"${BUDGET_USD}."}, _to_do(config, tasks))


def _variables(*folders: Path) -> list[str]:
    """The names in `.env` files, less those that the gateway sets."""
    names: list[str] = []
    for path in (folder / name for folder in folders for name in (".env", ".env.example")):
        with suppress(InputError):
            names += _ASSIGNED.findall(read_text(path, 1))
    return [
        name for name in dict.fromkeys(names) if name not in MODEL_BY_KEY and not _ADDRESS.fullmatch(name)
    ]


def _to_do(path: Path, tasks: Guess) -> list[str]:
    config, problems = load_config(path), []
    assert config.agent
    if cli := config.agent.cli and CLIS[config.agent.cli]:
        if not shutil.which(cli.program):
            problems.append(f"Install {cli.title}: npm install --global {cli.package}")
        try:
            read_source(config.agent)
        except InputError as error:
            problems.append(str(error))
    try:
        load_tasks(config.tasks, config.folder)
    except InputError as error:
        if not config.tasks.path.exists():
            problems.append(f"Make the tasks, with your own test command: {command_for_tasks(config.folder)}")
        else:
            problems.append("Mend the tasks." if str(error) in tasks.sentence else str(error))
    try:
        models_of(config, "agent", Secrets(os.environ))
    except InputError as error:
        no_key = "OPENAI_API_KEY" in str(error) and not any(map(os.environ.get, MODEL_BY_KEY))
        problems.append(NO_KEY if no_key else str(error))
    return problems


def _unused(folder: Path, name: str) -> Path:
    places = (folder / (name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(p for p in places if not os.path.lexists(p) or (p.is_dir() and not any(p.iterdir())))


def _config_text(agent: Guess, tasks: Guess, model: Guess) -> str:
    settings = {key: value for key, value in model.table.items() if key != "also"}
    limit = {"max_proposals": FREE_PROPOSALS} if "price" in settings else {}
    sections = {
        "search": {"budget_usd": BUDGET_USD} | limit,
        "agent": agent.table,
        "tasks": tasks.table | {"holdout": tasks.table.get("holdout", 0.5)},
        "models.agent": settings,
        **{f"models.agent.also.{_value(name)}": {} for name in model.table.get("also", ())},
    }
    return "\n".join(_section(name, table) for name, table in sections.items())


def _section(name: str, table: dict[str, Any]) -> str:
    lines = {key: f"{key} = {_value(value)}" for key, value in table.items()}
    text = "".join(
        f"{line:<24}  # {comment}\n" if (comment := _COMMENTS.get(f"{name}.{key}")) else f"{line}\n"
        for key, line in lines.items()
    )
    return f"[{name}]\n{text}{_LOCAL_MODEL if name == 'models.agent' and len(table) == 1 else ''}"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_value(item)}' for key, item in value.items())} }}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
