"""JavaScript: Jest and Babel as the exercises ask for them, installed once."""

import json
import re
from pathlib import Path

from siftloop.core.errors import GradingError
from siftloop.core.sandbox import Exit, Files, Mount
from siftloop.tasks.polyglot.exercise import as_files, text_of
from siftloop.tasks.polyglot.languages.base import KIT, KitBuilder, Language, SuiteRun, ask_host, runner

_INSTALL = """
npm install --ignore-scripts --no-audit --no-fund --no-package-lock --include=dev --prefix . --loglevel=error
rm -f node_modules/.package-lock.json
"""
_SWITCHED_OFF = re.compile(r"\bx(test|it|describe)(?=\s*[(.])")
_CANARY = "\ntest('(end)', () => expect('right').toEqual('wrong'));\n"


class JavaScript(Language):
    probe = "node --version"
    install = "Node.js 18 or later, with npm (Debian: apt install nodejs npm)"
    test_patterns = ("*.spec.js",)
    runners = ("run_jest.js", "lock_jest.js")
    env = {"NPM_CONFIG_UPDATE_NOTIFIER": "false"}  # Or `npm test` is reported for a blocked connection.

    def host_folders(self) -> list[Path]:
        # Not the whole prefix, whose etc/npmrc may hold a token.
        programs = ask_host("node", "--print", "process.execPath")
        return [folder for node in programs for folder in (node.parent, node.parent.parent / "lib")]

    def framework(self, support: Files) -> Files:
        try:
            package = json.loads(text_of(support["package.json"]))
            wanted = package.get("dependencies", {}) | package.get("devDependencies", {})
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise GradingError(f"Its package.json is missing or malformed: {error}") from error
        needed = {name: wanted[name] for name in sorted(wanted) if not re.search("eslint|^@types/", name)}
        return as_files({"package.json": json.dumps({"private": True, "devDependencies": needed})})

    async def build_kit(self, builder: KitBuilder) -> None:
        await builder.install(_INSTALL)
        await builder.write(as_files({name: runner(name) for name in self.runners}))

    def mounts(self, kit: Path) -> list[Mount]:
        # Node and npm look for modules in every folder above the working directory.
        return [Mount(kit, KIT), Mount(kit / "node_modules", "/node_modules")]

    async def test(self, run: SuiteRun) -> Exit:
        lock = f"import {json.dumps(run.box.path(f'{KIT}/lock_jest.js'))};"

        def switched_on(name: str, text: str) -> str | None:
            return lock + _SWITCHED_OFF.sub(r"\1", text) + _CANARY if name.endswith(".spec.js") else None

        specs = await run.add_tests(switched_on)
        return await run.shell('exec node "$KIT/run_jest.js" "$@" 3>&1 >&2', *specs, stdin=run.secret)
