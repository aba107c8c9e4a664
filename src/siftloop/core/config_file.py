"""Reading a configuration from a file, from overrides and from a run's record."""

import copy
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from siftloop.core.config import FILE_NAME, LOADER_KEYS, Config
from siftloop.core.config_rules import check_rules
from siftloop.core.config_shape import S, dotted, is_text, validate
from siftloop.core.errors import InputError
from siftloop.core.text_file import read_text

MAX_CONFIG_MB = 1
_KEY_PART = r"""\s*(?:[\w-]+|"[^"]*"|'[^']*')\s*"""
_OVERRIDE = re.compile(rf"({_KEY_PART}(?:\.{_KEY_PART})*)=(.*)", re.DOTALL | re.ASCII)

FlatSettings = dict[tuple[str, ...], Any]


def load_config(path: Path, overrides: Sequence[str] = ()) -> Config:
    """`path` is the file or its folder. Each override is `KEY=VALUE`, or `KEY=` to remove the key."""
    path = config_path(path)
    return parse_config(read_config(path), path.parent, overrides, path.name)


def config_path(path: Path) -> Path:
    path = path.expanduser().absolute()
    return path / FILE_NAME if path.is_dir() else path


def read_config(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise InputError(f"There is no configuration at {path}. Name one, or write one with `siftloop init`.")
    text = read_text(path, MAX_CONFIG_MB)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. {_toml_advice(text, str(error))}") from None


def parse_config(
    data: Mapping[str, Any], folder: Path, overrides: Sequence[str] = (), file_name: str = FILE_NAME
) -> Config:
    """Relative paths are taken from `folder`."""
    table = with_overrides(data, overrides)
    if _executor(table) == "local" and _executor(data) not in ("local", None):
        table["search"].pop("address", None)  # One override is enough to leave a cluster.
    tasks = table.setdefault("tasks", {})
    if isinstance(tasks, dict) and _is_pattern(tasks.get("only"), folder):
        tasks["only"] = [tasks["only"]]
    config = validate(Config, table, folder=folder).model_copy(update={"file_name": file_name})
    check_rules(config)
    return config


def with_overrides(data: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    table = copy.deepcopy(dict(data))
    for override in overrides:
        _apply(override, table)
    return table


def dump_config(config: Config) -> dict[str, Any]:
    """The keys that were set, as JSON values with absolute paths, for `parse_config` to read again."""
    return config.model_dump(mode="json", exclude_unset=True, exclude=LOADER_KEYS)


def flat_settings(table: Mapping[str, Any], above: tuple[str, ...] = ()) -> FlatSettings:
    """Each value that is set, by the parts of its dotted key."""
    flat: FlatSettings = {}
    for name, value in table.items():
        if isinstance(value, dict):
            flat |= flat_settings(value, (*above, name))
        elif value is not None:
            flat[*above, name] = value
    return flat


def parse_section(model: type[S], data: Mapping[str, Any] | None, key: str) -> S:
    """`key` names the table in messages, as in `search.sift`."""
    return validate(model, data or {}, key.split("."))


def settings_of(
    plug_in: Any, table: Mapping[str, Any], key: str, folder: Path | None = None
) -> tuple[Any, ...]:
    """The last argument for a class that has `Settings`."""
    if model := getattr(plug_in, "Settings", None):
        return (validate(model, table, key.split("."), folder),)
    if table:
        kind = {"search": "strategy", "tasks": "benchmark"}.get(key.partition(".")[0], "sandbox")
        raise InputError(f"{key}: this {kind} has no settings. Remove the table.")
    return ()


def _executor(table: Mapping[str, Any]) -> object:
    search = table.get("search")
    return search.get("executor", "local") if isinstance(search, Mapping) else None


def _is_pattern(only: Any, folder: Path) -> bool:
    return isinstance(only, str) and bool(re.search(r"[*?]", only)) and not (folder / only).exists()


def _apply(override: str, table: dict[str, Any]) -> None:
    match = _OVERRIDE.fullmatch(override)
    nested = _toml(f"{match[1]} = 0") if match else None
    if not match or nested is None:
        raise InputError("--set takes KEY=VALUE with a dotted key, as in --set search.budget_usd=20.")
    key: list[str] = []
    while isinstance(nested, dict):
        [(name, nested)] = nested.items()
        key.append(name)
    text = match[2].strip()
    for depth, name in enumerate(key[:-1], 1):
        if not text and name not in table:
            break
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            raise InputError(f"--set {dotted(key)}: {dotted(key[:depth])} is not a table. Set it as a whole.")
    else:
        if text:
            table[key[-1]] = _value(text, key)
            return
        if key[-1] in table:
            del table[key[-1]]
            return
    raise InputError(f"--set {dotted(key)}= would remove that key, but it is not set. Give it a value.")


def _value(text: str, key: Sequence[str]) -> Any:
    parsed = _toml(f"value = {text}")
    if parsed is None or len(parsed) > 1:
        return text
    value = parsed["value"]
    if hasattr(value, "isoformat") or (is_text(key) and not isinstance(value, str)):
        return text
    return value


def _toml(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return None


def _toml_advice(text: str, error: str) -> str:
    """What usually causes this error. The line itself is not repeated, since it may hold a secret."""
    number = re.search(r"line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", line):
        return "That line has curly quotes or a no-break space: type plain ones."
    if "\\" in line:
        return "Put text that holds a backslash in single quotes."
    if "twice" in error or "overwrite" in error:
        return "Write each key and each [table] once."
    return 'Write key = value, with text in "quotes", numbers like 1000.5, and true or false in lower case.'
