"""Finding a grader's Python function among the user's files, with all that it needs to run elsewhere."""

import ast
import re
import sys
import tomllib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

from siftloop.core.errors import InputError
from siftloop.core.tasks import SHARED
from siftloop.core.text_file import read_text
from siftloop.environments.requirements import group_entries, groups_of
from siftloop.tasks.table.command_grader import GraderProgram

_MOST_MB = 5
_INLINE = re.compile(r"(?m)^# /// script\s*\n((?:#.*\n)+?)# ///\s*$")
_GROUPS = ("eval", "evals", "grader", "test", "tests")

CALL = """\
import json, os, pkgutil, sys, types
sys.path[:0] = [os.path.abspath(root) for root in sys.argv[2:]]
result = pkgutil.resolve_name(sys.argv[1])(json.load(sys.stdin))
if isinstance(result, types.CoroutineType):
    import asyncio
    result = asyncio.run(result)
result = result.model_dump() if hasattr(result, "model_dump") else result
result = vars(result) if hasattr(result, "__dataclass_fields__") else result
result = result if isinstance(result, dict) else {"score": result}
plain = lambda value: value.item() if hasattr(value, "item") else str(value)
print("\\n" + json.dumps(result, default=plain))
"""


def find_function(name: str, folder: Path) -> GraderProgram:
    """`name` is `package.module:function` or `path/to/file.py:function`, from `folder`."""
    place, _, function = name.rpartition(":")
    if not (place and all(part.isidentifier() for part in function.split("."))):
        raise InputError(f'tasks.function: {name!r} is not like "evals.grade:score". Write MODULE:FUNCTION.')
    module = place.removesuffix(".py").removeprefix("./").replace("/", ".")
    folder = folder.resolve()
    if not (path := _file_of(module, [folder, folder / "src"])):
        raise InputError(f"tasks.function: there is no module {module} in {folder} or its src/. Correct it.")
    program = python_program(path, folder)
    return program._replace(command=["python3", "-c", CALL, f"{module}:{function}", *program.command])


def python_program(path: Path, folder: Path) -> GraderProgram:
    """A module with the user's own that it imports, and their packages. Its `command` is the import roots."""
    roots = list(dict.fromkeys([folder, folder / "src", path.parent]))
    files, needs_packages = [path], False
    for file in files:  # It grows.
        for module, bases in _imports(file, roots):
            found = _file_of(module, bases)
            if found and found not in files:
                files.append(found)
            if bases is roots and "." not in module and module not in sys.stdlib_module_names:
                needs_packages |= not (found or any((root / module).is_dir() for root in roots))
        above = (up / "__init__.py" for up in file.parents if folder in up.parents)
        files += (each for each in above if each.is_file() and each not in files)
    # The agent keeps what the grader merely imports, and never holds the grader itself.
    assets = {(SHARED * (file != path)) + file.relative_to(folder).as_posix(): file for file in files}
    places = [root.relative_to(folder).as_posix() for root in roots]
    return GraderProgram(places, assets, _requirements(path, folder) if needs_packages else [])


def _file_of(module: str, roots: Sequence[Path]) -> Path | None:
    stem = module.replace(".", "/")
    spellings = (root / name for root in roots for name in (f"{stem}.py", f"{stem}/__init__.py"))
    return next((path for path in spellings if not stem.startswith("/") and path.is_file()), None)


def _imports(path: Path, roots: list[Path]) -> Iterator[tuple[str, list[Path]]]:
    """Each name that may be a module, and where to look for it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(read_text(path, _MOST_MB))
    except (SyntaxError, RecursionError) as error:
        raise InputError(f"{path} is not valid Python: {error}. Correct it.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names, bases = [alias.name for alias in node.names], roots
        elif isinstance(node, ast.ImportFrom):
            names = [".".join(filter(None, (node.module, alias.name))) for alias in node.names]
            above = path.parents[node.level - 1 : node.level]
            bases = [up for up in above if up.is_relative_to(roots[0])] if node.level else roots
        else:
            continue
        yield from ((name.rsplit(".", cut)[0], bases) for name in names for cut in range(name.count(".") + 1))


def _requirements(path: Path, folder: Path) -> list[str]:
    """From the module's own `# /// script` block, or else the nearest list above it."""
    try:
        if inline := _INLINE.search(read_text(path, _MOST_MB)):
            return list(tomllib.loads(re.sub(r"(?m)^# ?", "", inline[1])).get("dependencies", []))
        for place in (up for up in path.parents if up.is_relative_to(folder)):
            if (place / "requirements.txt").is_file():
                return _listed(place / "requirements.txt", [])
            if (place / "pyproject.toml").is_file():
                toml = tomllib.loads(read_text(place / "pyproject.toml", _MOST_MB))
                project = toml.get("project", {})
                grouped = group_entries(groups_of(toml), _GROUPS, project.get("name"))
                wanted = [*project.get("dependencies", []), *(entry for _, entry in grouped)]
                return [each for each in wanted if isinstance(each, str)]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"The dependencies of {path} cannot be read: {error}. Correct them.") from None
    return []


def _listed(path: Path, seen: list[Path]) -> list[str]:
    """With the lists that it includes, and without the project itself, whose modules are copied."""
    lines = []
    for line in read_text(path, _MOST_MB).splitlines() if path not in seen else ():
        if included := re.match(r"\s*(?:-r|--requirement)[ =]*(\S+)", line):
            lines += _listed((path.parent / included[1]).resolve(), [*seen, path])
        elif not re.match(r"\s*(-e[ =]*|--editable[ =]*)?\.", line):
            lines.append(line)
    return lines
