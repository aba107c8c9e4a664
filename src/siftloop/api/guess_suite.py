"""A promptfoo project: its tests are the tasks, and its first prompt and provider are the agent."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from siftloop.api.guess import Guess
from siftloop.core.errors import InputError
from siftloop.core.files import read_file
from siftloop.core.sandbox import File, Files
from siftloop.tasks import promptfoo
from siftloop.tasks.promptfoo.prompt_agent import needs_jinja
from siftloop.tasks.promptfoo.suite import FILE, Suite, names_in
from siftloop.tasks.promptfoo.tasks import variables_of
from siftloop.tasks.rows import column_key, decoded

RUNNER = "prompt_agent.py"
_SCRIPT = re.compile(r"(?:file://|python:)(.*\.py(?::\w+)?)|(exec:.*)")
_OUT_OF_REACH = re.compile(r"https?\b|wss?\b|file://|webhook|browser|golang|ruby")


class SuiteGuess(NamedTuple):
    agent: Guess
    tasks: Guess
    files: Files
    """To be written to the folder, which has none of these names."""


def find_suite(folder: Path) -> SuiteGuess | None:
    """None also where the suite cannot be read, or its provider is a service. It then gives only tasks."""
    try:
        path = next(iter(sorted(folder.glob("promptfooconfig.*"))), None)
        return _guess(Suite(path)) if path and path.suffix in (".yaml", ".yml", ".json") else None
    except InputError:
        return None


def _guess(suite: Suite) -> SuiteGuess | None:
    tests, prompts, provider = suite.tests(), suite.prompts(), _provider(suite.config)
    script, variables = _SCRIPT.fullmatch(provider), variables_of(tests)
    if not (prompts and variables) or (_OUT_OF_REACH.match(provider) and not script):
        return None
    template, name = suite.template(prompts[0]), prompts[0].removeprefix(FILE).removeprefix("./")
    runner = _unused(suite.folder, RUNNER)
    files = {runner: read_file(Path(promptfoo.__file__).with_name(RUNNER))}
    own = suite.folder / name
    is_plain = prompts[0].startswith(FILE) and ".." not in name and not Path(name).is_absolute()
    messages = decoded(template)
    if not (
        is_plain
        and own.read_text("utf-8-sig").strip() == template
        and isinstance(messages, list) == (own.suffix == ".json")
    ):
        name = _unused(suite.folder, "prompt.json" if isinstance(messages, list) else "prompt.txt")
        text = json.dumps(messages, ensure_ascii=False, indent=2) if isinstance(messages, list) else template
        files[name] = File(f"{text}\n".encode())
    command = ["python3", f"{{agent}}/{runner}", name, *([script[1] or script[2]] if script else [])]
    table: dict[str, Any] = {"path": ".", "command": command} | ({} if script else {"editable": [name]})
    if needs_jinja(template):
        table["setup"] = ["pip", "install", "jinja2"]
    source = json.dumps(provider.rpartition(":")[2]) + provider.partition(":")[0]
    if script and script[1] and (code := suite.folder / script[1].partition(":")[0]).is_file():
        source = code.read_text(errors="replace")
    sentence = f"the suite's first prompt, {name}, sent to {provider if script else 'the model'}."
    sentence += f" Wrote {' and '.join(files)}."
    # Any other variable may be the answer, and the search would soon put that into the prompt.
    used = names_in(template) | set(re.findall(r"""["'](\w+)["']""", source if script else ""))
    if not (inputs := [name for name in variables if column_key(name) in map(column_key, used)]):
        return None
    tasks = {"path": suite.path.name, "columns": {"input": inputs}}
    return SuiteGuess(
        Guess(table, sentence, source), Guess(tasks, f"{suite.path.name}, {len(tests):,} tests."), files
    )


def _provider(config: dict[str, Any]) -> str:
    listed = config.get("providers") or config.get("targets") or ""
    first = listed[0] if isinstance(listed, list) else listed
    return str(first.get("id") or next(iter(first), "") if isinstance(first, dict) else first)


def _unused(folder: Path, name: str) -> str:
    while (folder / name).exists():
        name = f"siftloop_{name}"
    return name
