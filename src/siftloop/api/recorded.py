"""The configuration as a run records it, and as a resume reads it back."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from siftloop.api.runtime import Runtime
from siftloop.core.config import FILE_NAME, Config
from siftloop.core.config_file import dump_config, flat_settings, load_config, parse_config
from siftloop.core.errors import InputError
from siftloop.core.state import RunState
from siftloop.gateway.secrets import MASK

_FIRST_RELEASE = ("allow_exposed_labels", "literal")
"""Keys of `[tasks]` that every run records. One that lacks them began when they were in effect true."""


def record_config(runtime: Runtime) -> dict[str, Any]:
    data = dump_config(runtime.config)
    data["tasks"] = dict.fromkeys(_FIRST_RELEASE, False) | data["tasks"]
    text = json.dumps({**data, "folder": str(runtime.config.folder), "file_name": runtime.config.file_name})
    recorded: dict[str, Any] = json.loads(runtime.gateway.scrub(text.encode()))
    return recorded


def recorded_config(state: RunState, overrides: Sequence[str] = ()) -> Config:
    data = dict(state.config)
    folder, file_name = Path(data.pop("folder")), data.pop("file_name", FILE_NAME)
    data["tasks"] = dict.fromkeys(_FIRST_RELEASE, True) | data["tasks"]
    return parse_config(data, folder, overrides, file_name)


def follow_project(recorded: dict[str, Any], run: Path) -> dict[str, Any]:
    """If the project's folder is gone, its paths move to where it lies now: around the run, or here."""
    old, tasks = Path(recorded["folder"]), Path(recorded["tasks"]["path"])
    if old.exists():
        return recorded
    sign = tasks.relative_to(old) if old in tasks.parents else recorded.get("file_name", FILE_NAME)
    new = next((place for place in (*run.resolve().parents, Path.cwd()) if (place / sign).exists()), old)

    def moved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: moved(item) for key, item in value.items()}
        if isinstance(value, list):
            return [moved(item) for item in value]
        is_inside = isinstance(value, str) and f"{value}/".startswith(f"{old}/")
        return f"{new}{value.removeprefix(str(old))}" if is_inside else value

    return {key: moved(value) for key, value in recorded.items()}


def config_to_resume(state: RunState, overrides: Sequence[str]) -> Config:
    """Secrets are not recorded, so they come from `--set` or from the configuration's file once more."""
    config = recorded_config(state, overrides)
    masked = [key for key, value in flat_settings(dump_config(config)).items() if MASK in str(value)]
    if not masked:
        return config
    on_file = flat_settings(dump_config(load_config(config.file))) if config.file.is_file() else {}
    if missing := [key for key in masked if key not in on_file]:
        key = ".".join(missing[0])
        raise InputError(
            f"{key} is a secret, which the run does not record. Give it again with --set {key}=..."
        )
    restored = [f"{'.'.join(map(json.dumps, key))}={json.dumps(on_file[key])}" for key in masked]
    return recorded_config(state, [*overrides, *restored])
