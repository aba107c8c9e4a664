"""The two sides of a comparison: each one's files, and the settings that it runs with."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from siftloop.api.runtime import Runtime, agent_of
from siftloop.core.config import Config
from siftloop.core.config_file import (
    FlatSettings,
    dump_config,
    flat_settings,
    parse_config,
    read_config,
    with_overrides,
)
from siftloop.core.errors import InputError
from siftloop.core.sandbox import Files
from siftloop.store.repository import UserRepository

_SHARED_AGENT_KEYS = ("path", "data", "editable")
_SEND_KEYS = {"base_url", "api_key_env", "headers", "ca_file", "url", "token_env"}
"""Settings that decide which secret goes where."""


class Side(NamedTuple):
    name: Path | str
    repository: UserRepository | None
    """Set where `name` is a revision."""
    config: Config

    def files(self, runtime: Runtime) -> Files:
        if not self.repository:
            return runtime.read_agent(Path(self.name))
        with tempfile.TemporaryDirectory(prefix="siftloop-") as scratch:
            self.repository.check_out(str(self.name), Path(scratch))
            return runtime.read_agent(Path(scratch))


def read_sides(
    config: Config,
    file: Path | None,
    overrides: Sequence[str],
    names: tuple[Path | str, Path | str],
    own_overrides: tuple[Sequence[str], Sequence[str]],
) -> list[Side]:
    """Revisions that differ in the agent's settings in `file` each keep theirs. `overrides` go on top."""
    sides = [_find(name, config) for name in names]
    tables = [_at_revision(side, file, overrides) for side in sides]
    committed = [_parse(side, table) for side, table in zip(sides, tables, strict=True)]
    if not differences(*committed):
        tables, committed = [dump_config(config)] * 2, [config] * 2
    done = []
    for side, table, given, flag in zip(sides, tables, own_overrides, ("--before", "--after"), strict=True):
        if shared := [override for override in given if not _is_own(_key_of(override))]:
            raise InputError(
                f"{flag}-set {shared[0].partition('=')[0]}: only keys of [agent], [models.agent] and "
                "[services] can differ between the sides, and not the agent's path or data. Use --set."
            )
        done.append(side._replace(config=_parse(side, table, given)))
        _require_trusted(done[-1], config, [_key_of(override) for override in given], flag)
    return done


def differences(first: Config, second: Config) -> list[tuple[str, ...]]:
    """The keys of the agent's own settings on which they differ."""
    one, other = _own_settings(first), _own_settings(second)
    return sorted(key for key in one.keys() | other.keys() if one.get(key) != other.get(key))


def _find(name: Path | str, config: Config) -> Side:
    try:
        repository = UserRepository(agent_of(config).path)
    except InputError:
        repository = None
    is_folder = name != "" and Path(name).is_dir()
    is_revision = bool(repository and isinstance(name, str) and repository.find(name))
    if is_folder and is_revision:
        raise InputError(f"'{name}' is both a folder and a git revision. Write ./{name} or {name}~0.")
    if not (is_folder or is_revision):
        where = f"the repository at {repository.root}" if repository else "agent.path, which is not in git"
        raise InputError(f"'{name}' is neither a folder nor a revision of {where}. Name one of the two.")
    return Side(name, repository if is_revision else None, config)


def _at_revision(side: Side, file: Path | None, overrides: Sequence[str]) -> dict[str, Any]:
    """The present configuration, with the agent's settings as that revision of its file has them."""
    table = dump_config(side.config)
    if not (side.repository and file and (text := side.repository.read(str(side.name), file))):
        return table
    with tempfile.NamedTemporaryFile(prefix="siftloop-") as copy:
        Path(copy.name).write_bytes(text)
        try:
            then = read_config(Path(copy.name))
        except InputError as error:
            raise InputError(str(error).replace(copy.name, f"{side.name}:{file.name}")) from None
    for override in overrides:
        with suppress(InputError):  # It may remove a key that was not there yet.
            then = with_overrides(then, [override])
    if isinstance(agent := then.get("agent"), dict):
        shared = {key: value for key, value in table["agent"].items() if key in _SHARED_AGENT_KEYS}
        table["agent"] = {key: value for key, value in agent.items() if _is_own(("agent", key))} | shared
    if isinstance(models := then.get("models"), dict) and "agent" in models:
        table.setdefault("models", {})["agent"] = models["agent"]
    return table | {"services": then.get("services", {})}


def _parse(side: Side, table: dict[str, Any], overrides: Sequence[str] = ()) -> Config:
    shared = side.config
    try:
        config = parse_config(table, shared.folder, overrides, shared.file_name)
    except InputError as error:
        raise InputError(f"{side.name}: {error}") from error
    # The grader's model may follow the agent's, and must be the same for both.
    models = config.models.model_copy(update={"grader": shared.models.of("grader")})
    return config.model_copy(update={"models": models})


def _require_trusted(side: Side, config: Config, given: list[tuple[str, ...]], flag: str) -> None:
    """Somebody else's branch must not send the user's keys to an address of its choice."""
    if not side.repository or side.repository.is_in_history(str(side.name)):
        return
    own = _own_settings(side.config)
    for key in differences(side.config, config):
        if key in own and _SEND_KEYS.intersection(key) and not any(key[: len(k)] == k for k in given):
            raise InputError(
                f"{side.name} changes {'.'.join(key)}, which decides where your keys go, and it is not in "
                f"the history of HEAD. If you trust it, check it out, or give that value with {flag}-set."
            )


def _own_settings(config: Config) -> FlatSettings:
    return {
        key: value for key, value in flat_settings(config.model_dump(mode="json")).items() if _is_own(key)
    }


def _is_own(key: tuple[str, ...]) -> bool:
    is_agents = key[0] == "agent" and len(key) > 1 and key[1] not in _SHARED_AGENT_KEYS
    return is_agents or key[:2] == ("models", "agent") or key[0] == "services"


def _key_of(override: str) -> tuple[str, ...]:
    [key] = flat_settings(with_overrides({}, [f"{override.partition('=')[0]}=0"]))
    return key
