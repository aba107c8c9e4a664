"""The real keys: read from the environment, and removed from whatever leaves the gateway."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from siftloop.core.errors import InputError

SHORTEST_SECRET = 8
_PLACEHOLDERS = ("placeholder", "anything", "whatever", "not-needed", "lm-studio")
"""These, and short ones such as "EMPTY", are what local servers get. Removing them would damage real text."""
SECRET_NAME = re.compile(r"auth|key|token|secret|cookie|passw|credential|signature", re.IGNORECASE)
_SECRET_VARIABLE = re.compile(r"(^|_)(\w*key|token|secret|passw(or)?d|credentials?)$", re.IGNORECASE)
MASK = "[secret]"
_RANDOM_VALUE = re.compile(r"(?=.*\d)[\w+/=.-]{24,}")
_ENV_FILE = re.compile(r"\.env(rc|\..*)?|.*\.env")
_ASSIGNMENT = re.compile(r"""^(?:export)?[ \t]*(\w+)[ \t]*=[ \t]*["']?([^\s"']+)""", re.MULTILINE)


class Secrets:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self._spellings: list[bytes] = []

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
        if SECRET_NAME.search(name) or _RANDOM_VALUE.fullmatch(value):
            self.add(value)
            self.add(value.rpartition(" ")[2])
        return value

    def variable(self, name: str, value: str) -> None:
        """The agent is given this one, but a run folder must still be safe to share."""
        if _SECRET_VARIABLE.search(name):
            self.add(value)
        elif login := re.match(r"[\w+]+://[^/:@]*:([^/@]+)@", value):
            self.add(login[1])

    def env_file(self, path: Path) -> None:
        """The same, for each variable of a `.env` file that the agent is given as data."""
        if _ENV_FILE.fullmatch(path.name) and path.is_file():
            for name, value in _ASSIGNMENT.findall(path.read_text(encoding="utf-8-sig", errors="replace")):
                self.variable(name, value)

    def add(self, secret: str) -> None:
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
        known = {*self._spellings, *(spelling.encode() for spelling in spellings)}
        self._spellings = sorted(known, key=len, reverse=True)

    def scrub(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, MASK.encode())
        return data

    def scrub_text(self, text: str) -> str:
        return self.scrub(text.encode(errors="replace")).decode()
