"""The real keys: read from the environment, and removed from whatever leaves the gateway."""

import json
import os
import re
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from siftloop.core.errors import InputError

SHORTEST_SECRET = 8
LARGEST_SEARCHED_BYTES = 8 << 20
_PLACEHOLDERS = ("placeholder", "anything", "whatever", "not-needed", "lm-studio")
"""These, and short ones such as "EMPTY", are what local servers get. Removing them would damage real text."""
SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|passw|credential|signature", re.IGNORECASE)
_SURELY_SECRET = re.compile(
    r"auth(orization)?$|(api|access|private).?key$|secret|cookie|passw|credential", re.I
)
_SECRET_VARIABLE = re.compile(r"(key|token|secret|passw(or)?d|credentials?)$", re.IGNORECASE)
_MADE_UP_AT_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w+/=.:~-]{16,}|(?=.*[a-z].*[A-Z])[a-zA-Z]{24,}")
MASK = "[secret]"
_RANDOM_VALUE = re.compile(r"(?=.*\d)[\w+/=.-]{24,}")
_ENV_FILE = re.compile(r"\.env(rc|\..*)?|.*\.env")
_ASSIGNMENT = re.compile(r"""^(?:export)?[ \t]*(\w+)[ \t]*=[ \t]*["']?([^\s"']+)""", re.MULTILINE)


class Secrets:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._keys: list[bytes] = []
        """The spellings of what the gateway holds, and the agent must never get."""
        self._spellings: list[bytes] = []
        """Those, and of what the agent is given but a run folder must not hold."""

    def read(self, variable: str, setting: str) -> str:
        """The secret in an environment variable that `setting` needs."""
        if variable not in self.environ and not re.fullmatch(r"[A-Z_][A-Z\d_]*|\w{1,24}", variable):
            # The value stays out of the message, since it is most likely the key itself.
            raise InputError(f"{setting} takes the name of an environment variable, not the key itself.")
        value = self.environ.get(variable, "").strip()
        if not value:
            raise InputError(
                f"The environment variable {variable} is not set. Put the key in it, "
                f"or name another variable in {setting}."
            )
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"{variable} holds characters that no key has. Copy the key into it again.")
        self.add(value)
        return value

    def header(self, name: str, value: str, setting: str) -> str:
        """A configured header's value, with each `${VARIABLE}` filled in."""
        value = re.sub(r"\$\{(\w+)\}", lambda found: self.read(found[1], setting), value)
        if not (re.fullmatch(r"[\w.-]+", name, re.ASCII) and value.isprintable()):
            raise InputError(f"{setting}: {name!r} is not a valid header. Remove line breaks and odd signs.")
        if (
            SECRET_NAME.search(name) and _is_secret(name, value.rpartition(" ")[2])
        ) or _RANDOM_VALUE.fullmatch(value):
            self.add(value)
            self.add(value.rpartition(" ")[2])
        return value

    def variable(self, name: str, value: str) -> None:
        """The agent is given this one, but a run folder must still be safe to share."""
        if _SECRET_VARIABLE.search(name) and _is_secret(name, value):
            self.add(value, is_held=False)
        elif login := re.match(r"[\w+]+://[^/:@]*:([^/@]+)@", value):
            self.add(login[1], is_held=False)

    def data(self, path: Path, key_variables: Collection[str]) -> None:
        """Refuse a file or folder of `agent.data` that holds a key, and take note of its `.env` files."""
        keys = Secrets({})
        for value in (self.environ.get(name, "").strip() for name in key_variables):
            if _MADE_UP_AT_RANDOM.fullmatch(value):
                keys.add(value)
        spellings = self._keys + keys._keys
        for file in _files_in(path.resolve()):
            is_env = _ENV_FILE.fullmatch(path.name if path.is_file() else file.name)
            content = _content(file) if spellings or is_env else b""
            text = content.decode("utf-8-sig", "replace") if is_env else ""
            assigned = _ASSIGNMENT.findall(text)
            if any(key in content for key in spellings) or any(
                name in key_variables and _MADE_UP_AT_RANDOM.fullmatch(value) for name, value in assigned
            ):
                raise InputError(
                    f"agent.data: {file} holds the key of a model or a service, which the sandbox must not "
                    "get. Remove the key from that file: the agent finds a stand-in in its environment."
                )
            for name, value in assigned:
                self.variable(name, value)

    def add(self, secret: str, *, is_held: bool = True) -> None:
        if len(secret) < SHORTEST_SECRET or secret.lower() in _PLACEHOLDERS:
            return
        escaped = json.dumps(secret)[1:-1]
        spellings = {
            secret,
            escaped,
            escaped.replace("/", "\\/"),
            json.dumps(escaped)[1:-1],
            quote(secret, ""),
        }
        new = {spelling.encode() for spelling in spellings}
        self._spellings = sorted({*self._spellings, *new}, key=len, reverse=True)
        if is_held:
            self._keys = sorted({*self._keys, *new}, key=len, reverse=True)

    def scrub(self, data: bytes) -> bytes:
        """For whatever is kept, or shown to anyone but the agent."""
        return _without(self._spellings, data)

    def scrub_keys(self, data: bytes) -> bytes:
        """For what the agent gets, which no guess may alter."""
        return _without(self._keys, data)

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode(errors="replace")).decode()


def _without(spellings: list[bytes], data: bytes) -> bytes:
    for spelling in spellings:
        data = data.replace(spelling, MASK.encode())
    return data


def _is_secret(name: str, value: str) -> bool:
    """SORT_KEY and STOP_TOKEN are named like secrets, but hold words."""
    return bool(_SURELY_SECRET.search(name) or _MADE_UP_AT_RANDOM.fullmatch(value))


def _files_in(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
    for folder, _, names in os.walk(path):
        yield from (Path(folder, name) for name in names)


def _content(file: Path) -> bytes:
    """A link leads nowhere in the sandbox, and neither does the agent get a file that we cannot read."""
    with suppress(OSError):
        if stat.S_ISREG((facts := file.lstat()).st_mode) and facts.st_size <= LARGEST_SEARCHED_BYTES:
            return file.read_bytes()
    return b""
