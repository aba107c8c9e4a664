"""Finding a class by its short name or its import path."""

import sys
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from traceback import walk_tb
from typing import Any

from siftloop.core.errors import InputError, describe_bug, suggest

_plug_ins: set[str] = set()
"""The top-level modules of the user's own classes."""


def find_class(key: str, name: str, built_in: Mapping[str, str], folder: Path | None = None) -> Any:
    """`name` is one of `built_in`, or `module:Class` for a module that is installed or lies in `folder`."""
    if name in built_in:
        return resolve_name(built_in[name])
    if ":" not in name:
        raise InputError(
            f"{key}: '{name}' is unknown. {suggest(name, built_in)} Name your own as module:Class."
        )
    _plug_ins.add(name.partition(":")[0].partition(".")[0])
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{key}: cannot load '{name}' ({error}). Install its module, or put it beside the configuration."
        ) from error
    except Exception as error:
        raise InputError(f"{key}: loading '{name}' raised {describe_bug(error)}. Mend that.") from error


def came_through_plug_in(error: BaseException) -> bool:
    modules = {frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)}
    return any(module.partition(".")[0] in _plug_ins - {"siftloop"} for module in modules)
