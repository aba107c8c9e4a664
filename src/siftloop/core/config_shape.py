"""Checking a table of keys against a `Section`, with errors in the user's words."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import ValidationError

from siftloop.core.config import LOADER_KEYS, Config, SearchConfig, Section
from siftloop.core.errors import InputError, suggest

STRATEGY_TABLES = ("race", "sift", "dgm", "hgm", "chain", "best-of-n", "custom")
_COMMANDS = ("command", "setup")
_SHELL_SYNTAX = re.compile(r"[|&;<>`$*\n]|^\s*\w+=|(^|\s)[~#]")
_QUOTED = re.compile(r"""'[^']*'|"[^"$`]*\"""")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RANDOM_RUN = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{20,}|(?=[a-z]*[A-Z])(?=[A-Z]*[a-z])[A-Za-z]{24,}")
_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    Path: "a path in quotes",
    list: 'a list such as ["a", "b"]',
}

S = TypeVar("S", bound=Section)


def validate(model: type[S], data: Any, key: Sequence[str] = (), folder: Path | None = None) -> S:
    tidy = _tidy(data, [model], tuple(key))
    try:
        return model.model_validate(tidy, context={"folder": folder or Path()})
    except ValidationError as error:
        # Not chained: pydantic's own text repeats the values, and one of them may be a secret.
        raise InputError(_explain(error, model, key)) from None


def is_text(key: Sequence[str]) -> bool:
    """Whether this key of the configuration takes nothing but text."""
    kinds: list[Any] = [Config]
    for name in key:
        kinds = _kinds_below(kinds, name)
    return bool(kinds) and all(kind in (str, Path) or get_origin(kind) is Literal for kind in kinds)


def dotted(key: Sequence[str]) -> str:
    return ".".join(name if re.fullmatch(r"[\w-]+", name) else ascii(name).replace("'", '"') for name in key)


def known_keys(model: type[Section] = Config, above: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    """Every key that holds a value. `NAME` stands for a name of the user's choice."""
    keys: list[tuple[str, ...]] = []
    for name in _names(model):
        key, kinds = (*above, name), _kinds_below([model], name)
        if section := _section(kinds):
            keys += known_keys(section, key)
        elif section := _section(_kinds_below(kinds, "NAME")):
            keys += known_keys(section, (*key, "NAME"))
        else:
            keys.append(key)
    return keys


def _names(model: type[Section]) -> list[str]:
    return [name for name in model.model_fields if not (model is Config and name in LOADER_KEYS)]


def _kinds(annotation: Any) -> list[Any]:
    """The plain types that an annotation allows."""
    if get_origin(annotation) is Annotated:
        return _kinds(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for part in get_args(annotation) for kind in _kinds(part)]
    return [] if annotation is NoneType else [annotation]


def _section(kinds: list[Any]) -> type[Section] | None:
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Section)), None)


def _kinds_below(kinds: list[Any], name: str) -> list[Any]:
    if section := _section(kinds):
        field = section.model_fields.get(name)
        return _kinds(field.annotation) if field else []
    return [below for kind in kinds if get_origin(kind) is dict for below in _kinds(get_args(kind)[1])]


def _in_words(kinds: list[Any]) -> str:
    words: list[str] = []
    for kind in kinds:
        if get_origin(kind) is Literal:
            words += ("false" if value is False else f'"{value}"' for value in get_args(kind))
        else:
            words.append(_WORDS.get(get_origin(kind) or kind, "a table of keys"))
    return " or ".join(words)


def _tidy(value: Any, kinds: list[Any], key: tuple[str, ...]) -> Any:
    """Refuses what pydantic would let through or explain badly, and splits a command typed as one string."""
    section = _section(kinds)
    if isinstance(value, Mapping):
        if section:
            _check_names(value, section, key)
        return {name: _tidy(item, _kinds_below(kinds, name), (*key, name)) for name, item in value.items()}
    if not kinds or Any in kinds or value is None or section:
        return value
    if isinstance(value, bool) and bool not in kinds and (value or Literal[False] not in kinds):
        raise InputError(f"{dotted(key)} is true or false, but must be {_in_words(kinds)}.")
    text = "".join(map(str, value if isinstance(value, list) else [value]))
    in_env = key[-2:-1] == ("env",)
    if "\0" in text or (value == "" and not in_env):
        raise InputError(f"{dotted(key)} is empty or holds a NUL character. Give it a value, or remove it.")
    if key[-1] in _COMMANDS and list[str] in kinds:
        return _command(value, dotted(key))
    if key[-1].endswith("_env") and not in_env and isinstance(value, str):
        _check_variable(value, dotted(key))
    return value


def _check_names(table: Mapping[str, Any], section: type[Section], key: tuple[str, ...]) -> None:
    known = [*_names(section), *(STRATEGY_TABLES if section is SearchConfig else ())]
    for name, value in table.items():
        here = dotted((*key, name))
        if name not in known:
            homes = [dotted(home) for home in known_keys() if home[-1] == name]
            if homes and not suggest(name, known).startswith("Did"):
                raise InputError(f"{here} is not a known key here. Did you mean {' or '.join(homes[:3])}?")
            raise InputError(f"{here} is not a known key. {suggest(name, known)}")
        if name not in section.model_fields and not isinstance(value, Mapping):
            raise InputError(f"{here} must be a table of that strategy's settings: write [{here}].")


def _command(value: Any, key: str) -> Any:
    if isinstance(value, list) and len(value) == 1 and re.match(r"[^/\s]+\s+\S", str(value[0])):
        raise InputError(f'{key} has its arguments inside its first word. Write ["program", "argument"].')
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        raise InputError(
            f'{key} is text that looks like a list. Write ["program", "argument"], quotes and all.'
        )
    if _SHELL_SYNTAX.search(_QUOTED.sub("x", value)):
        raise InputError(f'{key} uses shell syntax, but no shell runs it. Write ["sh", "-c", "THE COMMAND"].')
    try:
        return shlex.split(value)
    except ValueError:
        raise InputError(f'{key} has a quote that is not closed. Write ["program", "argument"].') from None


def _check_variable(value: str, key: str) -> None:
    if not _VARIABLE.fullmatch(value) or _RANDOM_RUN.search(value):
        raise InputError(
            f"{key} must be the name of an environment variable, such as MY_TOKEN, with no $ before it. "
            "If you pasted the secret itself, export it in your shell and write the variable's name here."
        )


def _explain(error: ValidationError, model: type[Section], above: Sequence[str]) -> str:
    """One sentence for each key that is wrong."""
    sentences: dict[str, str] = {}
    for problem in error.errors():
        key, kinds = list(above), list[Any]([model])
        for part in problem["loc"]:  # It goes on past the key, into a list or the members of a union.
            if not (below := _kinds_below(kinds, str(part))):
                break
            key, kinds = [*key, str(part)], below
        name, kind = dotted(key), problem["type"]
        if kind == "missing":
            advice = f"is missing. Add it as {_in_words(kinds)}."
        elif kind == "too_short":
            advice = "is empty. Give it a value, or remove it."
        elif kind == "literal_error" and len(kinds) == 1:
            advice = (
                f"is not one of the choices. {suggest(str(problem['input']), map(str, get_args(kinds[0])))}"
            )
        elif kind.startswith(("greater", "less", "finite")):
            advice = f"{problem['msg'].replace('Input should', 'must')}."
        elif kind == "value_error":
            advice = f"cannot be used: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
        else:
            advice = f"must be {_in_words(kinds)}."
        sentences.setdefault(name, f"{name} {advice}")
    return " ".join(sentences.values())
