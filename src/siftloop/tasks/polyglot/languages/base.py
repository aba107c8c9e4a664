"""What a language supplies, and the little that all of them share."""

import asyncio
import inspect
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from siftloop.core.cache import digest
from siftloop.core.errors import GradingError, SandboxError
from siftloop.core.sandbox import Box, BoxSpec, Exit, Files, Mount, Network, Sandbox
from siftloop.tasks.polyglot.exercise import Exercise, as_files, text_of

KIT = "/opt/polyglot"
"""Where a box sees the language's kit: the libraries and caches that all its exercises share."""

RUNNERS = Path(__file__).parent.parent / "runners"
_BUILD_TIMEOUT_S = 1800


@dataclass(frozen=True, slots=True)
class SuiteRun:
    """One test run, in a fresh box whose working directory holds the solution and no test."""

    box: Box
    exercise: Exercise
    solution: Files
    secret: str
    deadline: float

    async def write(self, texts: Mapping[str, str]) -> None:
        await self.box.put(self.box.workdir, as_files(texts))

    async def add_tests(self, rewrite: Callable[[str, str], str | None]) -> list[str]:
        """Put the tests in place. Gives the names of those for which `rewrite(name, text)` gave new text."""
        tests = self.exercise.tests
        texts = {name: text for name in tests if (text := rewrite(name, text_of(tests[name]))) is not None}
        await self.box.put(self.box.workdir, tests | as_files(texts))
        return list(texts)

    @property
    def alias(self) -> str:
        """An identifier that the solution cannot guess, and that does not give the secret away."""
        return f"x{digest(self.secret)[:12]}"

    async def exec(self, *argv: str, stdin: str = "") -> Exit:
        left_s = max(self.deadline - time.monotonic(), 0.1)
        return await self.box.exec(argv, timeout_s=left_s, stdin=stdin.encode())

    async def shell(self, script: str, *arguments: str, stdin: str = "") -> Exit:
        return await self.exec(*_shell(self.box, script), *arguments, stdin=stdin)


@dataclass(frozen=True, slots=True)
class KitBuilder:
    """Where a kit is built. Scripts start in the kit's folder, and raise `GradingError` when they fail."""

    box: Box
    kit: Path
    sandbox: Sandbox
    spec: BoxSpec

    async def write(self, files: Files) -> None:
        await self.box.put(KIT, files)

    async def run(self, script: str, *arguments: str, network: Network = "none") -> None:
        argv = [*_shell(self.box, f'cd "$KIT"\n{script}'), *arguments]
        done = await self.box.exec(argv, timeout_s=_BUILD_TIMEOUT_S, network=network)
        _check(done.ok, done.stdout + done.stderr)

    async def install(self, script: str) -> None:
        """`download` for npm, whose mirrors, logins and certificates can be carried into an image."""
        if not self.sandbox.has_images:
            await self.download(script)
            return
        from siftloop.environments.installer import SetupError, open_installer

        try:
            async with open_installer(self.sandbox, self.spec, {}) as installer:
                await installer.run(_shell(installer.box, f'cd "$KIT"\n{script}'))
        except (SetupError, SandboxError) as error:
            raise GradingError(str(error)) from error

    async def download(self, script: str) -> None:
        """On the host if the tools are its own, where they know the user's mirrors. Run no package's code."""
        if self.sandbox.has_images:
            await self.run(script, network="open")
            return
        argv = ["sh", "-ec", script]
        done = await asyncio.to_thread(subprocess.run, argv, cwd=self.kit, input=b"", capture_output=True)
        _check(done.returncode == 0, done.stdout + done.stderr)


class Language(ABC):
    probe: str
    """A script that fails without the toolchain. What it prints identifies the toolchain in the cache."""
    install: str
    """What to install when `probe` fails."""
    test_patterns: tuple[str, ...] = ()
    """Files that are tests even where an exercise does not declare them."""
    runners: tuple[str, ...] = ()
    env: Mapping[str, str] = {}

    def host_folders(self) -> list[Path]:
        """The host's folders that hold the toolchain, and nothing private. A `bin` goes on the PATH."""
        return []

    def framework(self, support: Files) -> Files:
        """What the kit is made from. The agent sees the kit, so this is given no test and no solution."""
        return {}

    async def build_kit(self, builder: KitBuilder) -> None:  # noqa: B027
        """Complete the kit, which starts as the `framework` files."""

    def recipe(self) -> str:
        """Changes whenever the code that builds the kit or runs the tests does."""
        return digest(Path(inspect.getfile(type(self))), *(RUNNERS / name for name in self.runners))

    def mounts(self, kit: Path) -> list[Mount]:
        return [Mount(kit, KIT)]

    def reference(self, exercise: Exercise) -> Files:
        """The solution files, with the example in place of the stubs."""
        examples = list(exercise.examples.items())
        solution = dict(exercise.stubs)
        for name in solution:
            alike = [pair for pair in examples if _suffix(pair[0]) == _suffix(name)]
            namesakes = [pair for pair in alike if PurePosixPath(pair[0]).name == PurePosixPath(name).name]
            if alike:
                examples.remove(example := (namesakes or alike)[0])
                solution[name] = example[1]
        return solution

    @abstractmethod
    async def test(self, run: SuiteRun) -> Exit:
        """Run every test. Standard output has the records that `results` reads, standard error the rest."""


@dataclass(frozen=True, slots=True)
class Toolchain:
    """A language as one sandbox has it."""

    key: str
    spec: BoxSpec


def _suffix(name: str) -> str:
    return PurePosixPath(name).suffix


def _shell(box: Box, script: str) -> list[str]:
    return ["sh", "-ec", f'KIT="$1"; shift\n{script}', "sh", box.path(KIT)]


def _check(ok: bool, output: bytes) -> None:
    if not ok:
        raise GradingError(output.decode(errors="replace").strip()[-600:] or "a step failed or timed out.")


@cache
def runner(name: str) -> str:
    return (RUNNERS / name).read_text(encoding="utf-8")


def ask_host(*argv: str) -> list[Path]:
    """The path that a tool of the host prints, if the tool is there. This sees through version managers."""
    if shutil.which(argv[0]) is None:
        return []
    answer = subprocess.run(argv, capture_output=True, text=True, check=False, cwd="/").stdout.strip()
    return [Path(answer).resolve()] if answer and Path(answer).exists() else []
