"""Follows a how-to as its reader would: saves its files, runs its commands, and compares what they print."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pages import FENCE, ROOT
from tests.support.project import write
from tests.support.provider import KEY

_FILE_NAME = re.compile(r"`([\w./-]+\.\w+)`:\s*$")
_VARIES = re.compile(r"\b[0-9a-f]{7,40}\b|\d+([.,]\d+)*( (s|min|h|candidates?( \(\d+ rejected\))?)(?!\w))?")
"""Hashes and numbers, with the words that depend on how fast the machine is."""


class HowTo:
    """A block after "`NAME`:" is a file, an `sh` block is run, and any other is output of the last command.

    Output may leave lines out. Those that it shows must have been printed in that order, but for `_VARIES`.
    """

    def __init__(self, name, folder, env):
        self.text = text = (ROOT / "docs/how-to" / name).read_text()
        self.left = [
            (_FILE_NAME.search(text[: found.start()]), *found.groups()) for found in FENCE.finditer(text)
        ]
        self.folder, self.env, self.printed = folder, env, ""
        self._not_printed = []

    def follow(self, until=None, status=0):
        """Goes on up to the block that starts with `until`, or to the end."""
        while self.left and not (until and self.left[0][2].startswith(until)):
            file, language, text = self.left.pop(0)
            if file:
                write(self.folder, {file[1]: text})
            elif language == "sh":
                self.run(text, status)
            else:
                self._compare(text)
        assert bool(self.left) == bool(until), f"No block starts with {until}"
        assert until or not self._not_printed, "The page is out of date. Copy the output below into it."

    def run(self, script, status=0, **env):
        done = subprocess.run(
            ["sh", "-ec", f"exec 2>&1\n{script}"],
            cwd=self.folder,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.printed = done.stdout
        print(f"$ {script.strip()}\n{self.printed}")
        assert done.returncode == status

    def _compare(self, shown):
        rest = _form(self.printed)
        for line in filter(None, map(_form, shown.splitlines())):
            if line in rest:
                rest = rest.partition(line)[2]
            else:
                self._not_printed.append(line)


def _form(text):
    """A terminal breaks lines where a pipe does not."""
    return _VARIES.sub("#", " ".join(text.split()))


@pytest.fixture
def how_to(tmp_path):
    def open_page(name, provider):
        env = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "OPENAI_API_KEY": KEY,
            "OPENAI_BASE_URL": provider.url,
            "GIT_ALLOW_PROTOCOL": "file",
            "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"),
        }
        (folder := tmp_path / "project").mkdir()
        return HowTo(name, folder, os.environ | env)

    return open_page
