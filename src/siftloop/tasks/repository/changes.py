"""Which of an agent's changes are taken to be graded: its code, and nothing that steers the tests."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from pathspec import GitIgnoreSpec

from siftloop.core.files import read_file
from siftloop.core.sandbox import Box, Files
from siftloop.store.git import Tree
from siftloop.tasks.diffs import diff
from siftloop.tasks.repository.dependencies import SCRIPTS
from siftloop.tasks.repository.history import patterns
from siftloop.tasks.shadowing import HOOKS, module_of, runner_modules

TESTS = patterns(
    """test/ tests/ __tests__/ testdata/ /spec/ /testing/ test_*.py *_test.py test.py tests.py conftest.py
    *_test.go *.test.* *.spec.* *_spec.rb *_test.rb"""
)
_STEERING = patterns(
    f"""{" ".join(HOOKS)} *.pth *.dist-info/ *.egg-info/ /{SCRIPTS}/ tox.ini
    noxfile.py setup.cfg pyproject.toml
    .coveragerc package.json .npmrc vite.config.* babel.config.* .babelrc .cargo/ Cargo.toml go.work pom.xml
    build.gradle* Rakefile Makefile makefile GNUmakefile"""
)
_LITTER = patterns(".git __pycache__/ *.pyc .*_cache/ .venv/ node_modules/")


@dataclass(frozen=True, slots=True)
class Changes:
    written: Files = field(default_factory=dict)
    deleted: Collection[str] = ()

    async def apply(self, box: Box) -> None:
        if self.deleted:
            names = "\0".join(self.deleted).encode(errors="surrogateescape")
            await box.exec(["xargs", "-0", "rm", "-f", "--"], stdin=names, timeout_s=120)
        await box.put(box.workdir, self.written)

    def diff(self, checkout: Path, tree: Tree) -> str:
        before = {name: read_file(checkout / name) for name in (*self.written, *self.deleted) if name in tree}
        return diff(before, self.written)


class ChangeFilter:
    """Judges paths against the checkout that the agent started from."""

    def __init__(
        self, checkout: Path, tree: Tree, fixed: Collection[str], installed: Collection[str]
    ) -> None:
        self._checkout, self._tree, self._fixed = checkout, tree, set(fixed)
        ignore = (checkout / ".gitignore").read_text(errors="replace") if ".gitignore" in tree else ""
        try:
            self._ignored = GitIgnoreSpec.from_lines(ignore.splitlines())
        except (ValueError, re.error):  # git passes over a malformed pattern.
            self._ignored = _LITTER
        self._taken = runner_modules(installed) - set(map(module_of, tree))
        # A file put in place of a folder would take the tests and settings inside with it.
        self._fixed |= {
            str(up) for name in tree if not self.takes(name) for up in PurePosixPath(name).parents
        }

    def takes(self, name: str) -> bool:
        if name in self._fixed or TESTS.match_file(name) or _STEERING.match_file(name):
            return False
        if name in self._tree:
            return True
        # A new `unittest.py` or `pytest/` would be imported in place of the real one.
        return not (
            _LITTER.match_file(name) or self._ignored.match_file(name) or module_of(name) in self._taken
        )

    def changes(self, left: Files) -> Changes:
        written = {
            name: file
            for name, file in left.items()
            if name not in self._tree
            or file != ((self._checkout / name).read_bytes(), self._tree[name].executable)
        }
        return Changes(written, [name for name in self._tree if name not in left and self.takes(name)])
