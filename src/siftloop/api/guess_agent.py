"""The agent that a folder already holds: a script, a function, or instructions for a coding agent."""

import ast
import os
import re
import shlex
import shutil
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from siftloop.api.guess import Guess
from siftloop.api.guess_function import LIBRARIES, find_function, opened_in_place
from siftloop.api.guess_tasks import folders_in, is_task_set
from siftloop.core.clis import CLIS, CliName
from siftloop.core.config import AgentConfig
from siftloop.core.errors import InputError
from siftloop.core.phrases import listed
from siftloop.core.sandbox import File, Files
from siftloop.store.source import is_source, read_source

LOOKED_FOR = (
    "a script such as main.py, agent.js or run.sh; a Python function that takes one input and calls a model; "
    "and AGENTS.md, CLAUDE.md or GEMINI.md"
)
RUNNERS = {
    ".py": ["python3"],
    **{suffix: ["node"] for suffix in (".js", ".mjs", ".cjs")},
    ".ts": ["node", "{agent}/node_modules/tsx/dist/cli.mjs"],
    ".sh": ["sh"],
    ".rb": ["ruby"],
}
_ENTRIES = ("main", "agent", "run", "app", "cli", "index", "__main__")
_NOT_AN_ENTRY = re.compile(r"test_|.*[._]test\.|(setup|conftest|__init__|grade|grader)\.|.*\.config\.")
_NOT_AN_AGENT = ("tasks", "data", "tests", "test", "docs", "scripts", "runs", "output", "examples")
_READS_STDIN = re.compile(
    r"stdin|\binput\(|readFileSync\(0|\bread |\$\(cat\)|fileinput|\bgets\b", re.IGNORECASE
)
_READS_ARGUMENTS = re.compile(r"argv|argparse|\$\{?1\b|\bclick\b|\btyper\b", re.IGNORECASE)
_TAKES_A_TASK = re.compile(r"sys\.stdin|sys\.argv|argparse|fileinput")
_MANIFESTS = ("pyproject.toml", "requirements.txt")
_MOST_CODE_BYTES, _MOST_CODE_FILES = 500_000, 2000
_TEST_COMMANDS = {
    "go.mod": "go test ./...",
    "Cargo.toml": "cargo test",
    "package.json": "npm test -- {tests}",
    "Gemfile": "bundle exec rspec {tests}",
}


def find_agent(folder: Path, model: str | None = None) -> Guess | None:
    """Code that calls a model comes first: instructions beside it are for those who work on that code."""
    script, function, cli = _find_script(folder), _find_function(folder), _likeliest_cli(folder, model)
    if script and script.source and (LIBRARIES.search(script.source) or script.models or not cli):
        main = Path(folder, script.table["path"], script.table["command"][1].removeprefix("{agent}/"))
        is_whole = main.suffix != ".py" or _TAKES_A_TASK.search(main.read_text(errors="replace"))
        function = script if is_whole or not function else function
    if function and cli:
        other = f" To improve the instructions for {CLIS[cli].title} instead, start again with `--cli {cli}`."
        return replace(function, sentence=function.sentence + other)
    return function or (instructions_for(cli, folder) if cli else script)


def instructions_for(name: CliName, folder: Path) -> Guess:
    cli, held = CLIS[name], "none yet"
    with suppress(InputError):
        files = list(read_source(AgentConfig(path=folder, cli=name))[0])
        files.sort(key=lambda file: (file.count("/"), file))
        held = listed(files, 4)
    return Guess({"path": ".", "cli": name}, f"{cli.title}, as installed, with your instructions: {held}.")


def command_for_tasks(folder: Path) -> str:
    """How to make tasks of the repository's history."""
    is_python = any((folder / name).exists() for name in (*_MANIFESTS, "setup.py"))
    known = (
        command for name, command in _TEST_COMMANDS.items() if (folder / name).exists() and not is_python
    )
    return f"siftloop tasks from-git . --test {shlex.quote(next(known, 'python -m pytest -q {tests}'))}"


def _likeliest_cli(folder: Path, model: str | None) -> CliName | None:
    """Of those that would read what the folder holds. Claude Code also reads an AGENTS.md."""
    own = [name for name, cli in CLIS.items() if (folder / cli.overlay[0]).is_file()]

    def signs(name: CliName) -> tuple[bool, ...]:
        cli = CLIS[name]
        maker = "anthropic" if "claude" in str(model) else "gemini" if "gemini" in str(model) else "openai"
        is_ready = bool(shutil.which(cli.program)), bool(os.environ.get(cli.key_variable))
        return bool(model) and cli.api == maker, *is_ready, name in own, name != "codex"

    readers: list[CliName] = [*own, "claude-code"] if "codex" in own else own
    return max(readers, key=signs, default=None)


def _find_function(folder: Path) -> Guess | None:
    if not (found := find_function(files := _python_project(folder))):
        return None
    root = _root_of(found.file, files)
    module = ".".join(found.file.relative_to(root).with_suffix("").parts)
    entry = f"{module.removeprefix('src.').removesuffix('.__init__')}:{found.name}"
    own = {
        str(PurePosixPath(n).relative_to(root)): f
        for n, f in files.items()
        if root in PurePosixPath(n).parents
    }
    table: dict[str, Any] = {"path": str(root), "entry": entry}
    sentence = f"{found.name} in {found.file}. Guessed: it takes the task's input, and returns the answer."
    if found.others:
        sentence += f" It might also be {' or '.join(found.others)}."
    if opened := opened_in_place(own):
        table["overlay"] = opened
    return Guess(table, sentence + _caution(folder / root, folder), _code_of(own))


def _root_of(module: PurePosixPath, files: Files) -> PurePosixPath:
    """The folder to import it from, which should also hold the list of its dependencies."""
    if roots := [up for up in module.parents if any(str(up / name) in files for name in _MANIFESTS)]:
        return roots[0]
    above = next((up for up in module.parents if str(up / "__init__.py") not in files), module.parents[-1])
    return above.parent if above.name == "src" else above


def _python_project(folder: Path) -> Files:
    """Every name, but only the content of Python files: the folder may be far too large to archive."""
    files: Files = {}
    count = 0
    for place, inner, names in os.walk(folder):
        is_foreign = "pyvenv.cfg" in names or "journal.sqlite" in names or Path(place, "conda-meta").exists()
        kept = sorted(name for name in inner if is_source(name) and not name.startswith("."))
        inner[:] = [] if is_foreign or count > _MOST_CODE_FILES else kept
        for path in (Path(place, name) for name in ([] if is_foreign else sorted(names))):
            data = b""
            with suppress(OSError):
                if path.suffix == ".py" and path.is_file() and path.stat().st_size < _MOST_CODE_BYTES:
                    data, count = path.read_bytes(), count + 1
            files[path.relative_to(folder).as_posix()] = File(data)
    return files


def _find_script(folder: Path) -> Guess | None:
    others = [path for path in folders_in(folder) if path.name not in _NOT_AN_AGENT and not is_task_set(path)]
    named = sorted((path for path in others if "agent" in path.name.lower()), key=lambda p: p.name != "agent")
    for place in (*named, folder, *others):
        if (entry := _script_in(place)) and not _is_part_of_package(entry):
            return _script_at(place, entry, folder)
    if unknown := next((path.name for path in named if any(path.iterdir())), None):
        table = {"path": unknown, "command": ["{agent}/your-program"]}
        return Guess(table, f"{unknown}/, but not how to start it: write that in agent.command.")
    return None


def _script_in(place: Path) -> Path | None:
    def scripts(where: Path) -> Iterator[Path]:
        found = sorted(where.iterdir()) if where.is_dir() else []
        return (p for p in found if p.suffix in RUNNERS and p.is_file() and not _NOT_AN_ENTRY.match(p.name))

    found = [*scripts(place), *scripts(place / "src")]
    if named := [path for stem in _ENTRIES for path in found if path.stem == stem]:
        return named[0]
    runnable = [path for path in found if b"__main__" in path.read_bytes()]
    return next(iter(runnable or found), None)


def _is_part_of_package(script: Path) -> bool:
    """It would fail at its first import if it were run by its path."""
    own = rf"^\s*(from \.|(from|import) {re.escape(script.parent.name)}\b)"
    is_inside = script.suffix == ".py" and script.with_name("__init__.py").is_file()
    return is_inside and bool(re.search(own, script.read_text(errors="replace"), re.MULTILINE))


def _script_at(place: Path, entry: Path, folder: Path) -> Guess:
    source = entry.read_text(encoding="utf-8-sig", errors="replace")
    runner = ["bash"] if re.match(r"#!.*bash", source) else RUNNERS[entry.suffix]
    command = [*runner, f"{{agent}}/{entry.relative_to(place).as_posix()}"]
    by_argument = _READS_ARGUMENTS.search(source) and not _READS_STDIN.search(source)
    table: dict[str, Any] = {
        "path": place.relative_to(folder).as_posix(),
        "command": [*command, "{instruction}"] if by_argument else command,
    }
    if (place / "package.json").is_file() and runner[0] == "node":
        table["setup"] = ["npm", "ci" if (place / "package-lock.json").is_file() else "install"]
    with suppress(InputError):
        source = _code_of(read_source(AgentConfig(path=place, command=command))[0])
    how = "as its argument" if by_argument else "on standard input"
    sentence = f"{entry.relative_to(folder)}. Guessed: it takes the task {how}."
    return Guess(table, sentence + _syntax_error(entry) + _caution(place, folder), source)


def _syntax_error(script: Path) -> str:
    """A module that does not parse hides its functions, and is then mistaken for a script."""
    try:
        if script.suffix == ".py":
            with warnings.catch_warnings(action="ignore"):
                ast.parse(script.read_bytes(), script.name)
    except (SyntaxError, ValueError, RecursionError) as error:
        return (
            f" That may be wrong, since Python cannot read it: {error}. Mend it, delete siftloop.toml and "
            "run `siftloop init` again."
        )
    return ""


def _code_of(files: Files) -> str:
    code = (file.data for name, file in files.items() if Path(name).suffix in RUNNERS)
    return b"\n".join(code).decode(errors="replace")


def _caution(place: Path, folder: Path) -> str:
    return " All of this folder but the tasks, their answers and runs is its source." * (place == folder)
