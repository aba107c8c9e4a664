"""Which of the files that an agent added belong to its solution."""

import re
from fnmatch import fnmatchcase

from siftloop.core.sandbox import Files
from siftloop.tasks.polyglot.exercise import Exercise
from siftloop.tasks.polyglot.toolchains import LANGUAGES
from siftloop.tasks.shadowing import module_of, runner_modules

# Plain sources only, never what a build tool or a test runner loads by itself.
_SOURCES = {
    "cpp": r"\w[\w-]*\.(cpp|h|hpp)",
    "go": r"\w[\w-]*\.go",
    "java": r"src/main/java/(\w+/)*\w+\.java",
    "javascript": r"((?!node_modules|__)\w[\w-]*/)?\w[\w-]*\.c?js",
    "python": r"(\w+/)?\w+\.py",
    "rust": r"src/(?!main\.rs|bin/)(\w+/)*\w+\.rs",
}
_PROGRAM = re.compile(rb"^(package main\b|int main\s*\()", re.MULTILINE)


def is_added_source(name: str, language: str, exercise: Exercise) -> bool:
    return (
        re.fullmatch(_SOURCES[language], name, re.ASCII) is not None
        and not any(name in shipped for shipped in (exercise.stubs, exercise.support, exercise.tests))
        and not any(fnmatchcase(name, pattern) for pattern in LANGUAGES[language].test_patterns)
        and not (language == "python" and module_of(name) in runner_modules())
    )


def without_programs(files: Files) -> Files:
    """Less those that the agent wrote to try its code, which cannot be linked with the tests."""
    return {name: file for name, file in files.items() if not _PROGRAM.search(file.data)}
