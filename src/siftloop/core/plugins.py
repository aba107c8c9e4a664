"""Finding a class by its short name or its import path."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from pkgutil import resolve_name
from traceback import walk_tb
from types import CodeType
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
    _plug_ins.add(_top(name))
    try:
        return _project.load(name, folder) if folder else resolve_name(name)
    except (ImportError, AttributeError, SyntaxError, ValueError) as error:
        raise InputError(
            f"{key}: cannot load '{name}' ({error}). Install its module, or put it beside the configuration."
        ) from error
    except Exception as error:
        raise InputError(f"{key}: loading '{name}' raised {describe_bug(error)}. Mend that.") from error


def came_through_plug_in(error: BaseException) -> bool:
    modules = {frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__)}
    return any(_top(module) in _plug_ins - {"siftloop"} for module in modules)


class _ProjectModules:
    """Imports from one project's folder at a time, and forgets them for another project or after an edit.

    One process, such as a notebook's, may run many projects that each have a `mine.py`.
    """

    def __init__(self) -> None:
        self.sources: dict[str, bytes] = {}
        self._folder = ""
        self._entries: dict[str, str] = {}
        """By project, the very object that we put on `sys.path`. An equal one there is the caller's."""
        self._tops: set[str] = set()
        self._loading = False

    def load(self, name: str, folder: Path) -> Any:
        invalidate_caches()
        if str(folder) != self._folder or any(_read(path) != data for path, data in self.sources.items()):
            self._enter(str(folder))
        self._loading = True
        try:
            # The caller may have imported another project's module of this name.
            imported, own = getattr(sys.modules.get(_top(name)), "__spec__", None), self._own_spec(_top(name))
            if imported and own and own.origin != imported.origin:
                _forget({_top(name)})
            return resolve_name(name)
        finally:
            self._loading = False

    def find_spec(self, name: str, path: Sequence[str] | None = None, _: object = None) -> ModuleSpec | None:
        is_inner = path is not None and _top(name) in self._tops
        spec = PathFinder.find_spec(name, path) if is_inner else None if path else self._own_spec(name)
        if spec:
            self._tops.add(_top(name))
            if type(spec.loader) is SourceFileLoader and spec.origin:
                spec.loader = _FreshLoader(name, spec.origin)
        return spec

    def _enter(self, folder: str) -> None:
        _forget(self._tops)
        sys.path[:] = [entry for entry in sys.path if entry is not self._entries.get(entry)]
        # A copy, since `str(path)` gives the same object to all who ask.
        own = self._entries.setdefault(folder, os.fsdecode(os.fsencode(folder)))
        if folder not in sys.path:
            sys.path.append(own)
        self._folder, self._tops, self.sources = folder, set(), {}
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def _own_spec(self, name: str) -> ModuleSpec | None:
        """What is installed comes first, so a stray `json.py` is harmless. The caller's folder does not."""
        if name == "siftloop" or not (own := PathFinder.find_spec(name, [self._folder])):
            return None
        callers = {"", str(Path.cwd()), str(Path(sys.argv[0]).resolve().parent)}
        callers |= self._entries.keys() - {self._folder}  # The caller may keep a former project there.
        skipped = callers if self._loading and own.origin else ()
        first = PathFinder.find_spec(name, [entry for entry in sys.path if entry not in skipped])
        return own if not first or first.origin == own.origin else None


class _FreshLoader(SourceFileLoader):
    """Cached bytecode would hide an edit that keeps the file's size and second."""

    def get_code(self, fullname: str) -> CodeType:
        source = _project.sources[self.path] = self.get_data(self.path)
        return self.source_to_code(source, self.path)


def _top(name: str) -> str:
    return name.partition(":")[0].partition(".")[0]


def _forget(tops: set[str]) -> None:
    for name in [name for name in sys.modules if _top(name) in tops]:
        del sys.modules[name]


def _read(path: str) -> bytes | None:
    return Path(path).read_bytes() if Path(path).is_file() else None


_project = _ProjectModules()
