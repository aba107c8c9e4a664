"""What a language supplies, and the little that all of them share."""

import inspect
import shutil
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from siftloop.benchmarks.polyglot.exercise import Exercise
from siftloop.core.cache import digest
from siftloop.core.errors import GradingError
from siftloop.core.sandbox import Box, BoxSpec, Exit, Files, Mount, Network

KIT = "/opt/polyglot"
"""Where a box sees the language's kit: the libraries and caches that all its exercises share."""

RUNNERS = Path(__file__).parent.parent / "runners"
_BUILD_TIMEOUT_S = 1800


@dataclass(frozen=True, slots=True)
class Run:
    """One test run, in a fresh box whose working directory holds the solution and no test."""

    box: Box
    exercise: Exercise
    solution: Files
    secret: str
    deadline: float

    async def exec(self, *argv: str, stdin: str = "") -> Exit:
        left_s = max(self.deadline - time.monotonic(), 0.1)
        return await self.box.exec(argv, timeout_s=left_s, stdin=stdin.encode())

    async def shell(self, script: str, *arguments: str, stdin: str = "") -> Exit:
        return await self.exec(*_shell(self.box, script), *arguments, stdin=stdin)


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

    async def build_kit(self, box: Box) -> None:  # noqa: B027
        """Fill `KIT`. No exercise is at hand, so nothing in a kit comes from a test or a solution."""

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
    async def test(self, run: Run) -> Exit:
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


async def build_step(box: Box, script: str, *arguments: str, network: Network = "none") -> None:
    done = await box.exec([*_shell(box, script), *arguments], timeout_s=_BUILD_TIMEOUT_S, network=network)
    if not done.ok:
        output = (done.stdout + done.stderr).decode(errors="replace").strip()
        raise GradingError("it ran out of time" if done.timed_out else output[-600:])


@cache
def runner(name: str) -> str:
    return (RUNNERS / name).read_text(encoding="utf-8")


def ask_host(*argv: str) -> list[Path]:
    """The path that a tool of the host prints, if the tool is there. This sees through version managers."""
    if shutil.which(argv[0]) is None:
        return []
    answer = subprocess.run(argv, capture_output=True, text=True, check=False, cwd="/").stdout.strip()
    return [Path(answer).resolve()] if answer and Path(answer).exists() else []
