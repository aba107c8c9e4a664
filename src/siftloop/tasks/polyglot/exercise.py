"""Exercises as they lie on disk.

<language>/exercises/practice/<name>/
    .docs/*.md           the instruction
    .meta/config.json    which files are the solution, the tests and the example
    ...                  stubs, tests and build files
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Self

import msgspec

from siftloop.core.errors import InputError
from siftloop.core.files import read_file
from siftloop.core.sandbox import File, Files
from siftloop.core.tasks import Task

PRACTICE = "exercises/practice"
_DOCS_ORDER = {"introduction": 0, "instructions": 1}
_HOW_TO_BUILD = {
    "cpp": "\nCMake cannot build here. The tests use g++ -std=c++17 -Wall -Wextra -Wpedantic -Werror.",
    "java": "\nGradle cannot run offline, so call javac yourself.",
}


class _Declared(msgspec.Struct):
    solution: list[str]
    test: list[str]
    example: list[str]


class _ExerciseMeta(msgspec.Struct):
    files: _Declared


def read_task(language: str, folder: Path) -> Task:
    docs = sorted(
        folder.glob(".docs/*.md"),
        key=lambda doc: (_DOCS_ORDER.get(doc.name.partition(".")[0], 2), len(doc.name), doc.name),
    )
    try:
        config = (folder / ".meta/config.json").read_text(encoding="utf-8-sig")
        declared = msgspec.json.decode(config, type=_ExerciseMeta).files
        texts = [doc.read_text(encoding="utf-8-sig").strip() for doc in docs]
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(
            f"The exercise {folder} cannot be read: {error}. It needs UTF-8 text in .docs/*.md, and a "
            ".meta/config.json that lists files.solution, files.test and files.example."
        ) from error
    if not any(texts):
        raise InputError(f"The exercise {folder} has no instruction. Write one in .docs/instructions.md.")
    for kind, names in msgspec.structs.asdict(declared).items():
        if not names:
            raise InputError(f"{folder}/.meta/config.json names no {kind} file. List one in files.{kind}.")
        for name in names:
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts or not (folder / name).is_file():
                raise InputError(
                    f"{folder}/.meta/config.json names '{name}', which is not a file inside that exercise. "
                    f"Add the file, or correct files.{kind}."
                )
        names[:] = [str(PurePosixPath(name)) for name in names]
    texts.append(
        f"Write your solution in: {', '.join(declared.solution)}\n"
        "Keep the names and signatures that are there, since hidden tests use them. "
        "You may add source files beside them. All other changes are discarded."
        f"{_HOW_TO_BUILD.get(language, '')}"
    )
    return Task(
        id=f"{language}/{folder.name}",
        instruction="\n\n".join(texts) + "\n",
        data={"language": language, **msgspec.structs.asdict(declared)},
        assets={"exercise": folder},
    )


@dataclass(frozen=True, slots=True)
class Exercise:
    """An exercise's files, by who may see them."""

    stubs: Files
    """The declared solution files, as they ship."""
    support: Files
    """All else that the agent sees."""
    tests: Files
    examples: Files
    meta: Files
    """Everything in `.meta/`."""

    @classmethod
    def read(cls, task: Task, test_patterns: tuple[str, ...]) -> Self:
        exercise = cls({}, {}, {}, {}, {})
        for name, file in _read_files(task.assets["exercise"]).items():
            if name.startswith(".meta/"):
                exercise.meta[name] = file
            if name in task.data["example"]:
                exercise.examples[name] = file
            elif name in task.data["solution"]:
                exercise.stubs[name] = file
            elif name.startswith(".meta/"):
                continue
            elif name in task.data["test"] or any(fnmatchcase(name, glob) for glob in test_patterns):
                exercise.tests[name] = file
            else:
                exercise.support[name] = file
        return exercise


def _read_files(folder: Path) -> Files:
    """Less links, build products and the dot folders that discuss solutions, such as `.approaches`."""
    products = {"__pycache__", "node_modules", "target", "build"}
    files = {}
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = sorted(
            name
            for name in subfolders
            if name in (".docs", ".meta") or not (name.startswith(".") or name in products)
        )
        for path in (Path(parent, name) for name in sorted(names)):
            if path.is_file() and not path.is_symlink():
                files[path.relative_to(folder).as_posix()] = read_file(path)
    return files


def text_of(file: File) -> str:
    return file.data.decode("utf-8-sig", errors="replace")


def as_files(texts: Mapping[str, str]) -> Files:
    return {name: File(text.encode()) for name, text in texts.items()}
