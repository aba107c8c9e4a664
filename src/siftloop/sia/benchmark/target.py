"""The Target's side of a task: how it is started, what it is told, and the agent that a task comes with."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from siftloop.core.cache import built_once_blocking
from siftloop.core.files import files_digest, write_files
from siftloop.core.sandbox import File, Files
from siftloop.core.text_file import read_text
from siftloop.environments.requirements import REQUIREMENTS
from siftloop.sia.benchmark.folder import MOST_TEXT_MB, TaskFolder
from siftloop.sia.benchmark.script import Script

TARGET = "target_agent.py"
DATASET = "public_data"
"""Where the workspace shows `data/public`."""
MOST_LISTED_FILES = 40


def agent_table(task: TaskFolder, folder: Path) -> dict[str, Any]:
    """`[agent]` for a folder with a `target_agent.py`."""
    working = f"{{workspace}}/{task.working_dir}".rstrip("/")
    flags = ["--dataset_dir", f"{{workspace}}/{DATASET}", "--working_dir", working]
    return {"path": str(folder), "command": ["python3", "-u", f"{{agent}}/{TARGET}", *flags]}


def reference_folder(task: TaskFolder) -> Path:
    """The reference agent as a folder of its own, since no agent may see the task's."""
    files = {TARGET: File(task.reference_path.read_bytes())}
    if task.requirements.is_file():
        files[REQUIREMENTS] = File(task.requirements.read_bytes())
    files = with_requirements(files)
    return built_once_blocking(f"sia-agents/{files_digest(files)}", partial(write_files, files))


def with_requirements(files: Files) -> Files:
    """Declares the packages that the agent takes for granted, as SIA's own environment has them."""
    declared = files.get(REQUIREMENTS, File(b"")).data
    missing: list[str] = []
    with suppress(KeyError, SyntaxError, ValueError, RecursionError):
        packages = Script(files[TARGET].data.decode("utf-8-sig")).packages
        missing = [package for package in packages if package.encode() not in declared.lower()]
    lines = [*declared.splitlines(), *map(str.encode, missing)]
    return files | {REQUIREMENTS: File(b"\n".join(lines) + b"\n")} if missing else files


def instruction(task: TaskFolder) -> str:
    entries = sorted(path for path in task.public.iterdir() if not path.name.startswith((".", "__pycache__")))
    names = ", ".join(path.name + "/" * path.is_dir() for path in entries[:MOST_LISTED_FILES])
    working = f"./{task.working_dir}" if task.working_dir else "the current folder"
    return (
        f"{read_text(task.description, MOST_TEXT_MB).strip()}\n\n---\n"
        f"The dataset directory is ./{DATASET}, read-only. It holds: {names}.\n"
        f"The working directory, where the submission belongs, is {working}. "
        "Answer every sample once: one that is left out counts as wrong.\n"
    )


def meta_notes(task: TaskFolder) -> str:
    """What Meta is told of the task."""
    notes = [
        f"Keep {TARGET} and its two flags, and list the packages that it imports in {REQUIREMENTS}. It may "
        "log what it did to agent_execution.json in its working directory.",
        f"<task>\n{instruction(task)}</task>",
    ]
    if task.sample_descriptions.is_file():
        notes.append(
            f"<similar_tasks>\n{read_text(task.sample_descriptions, MOST_TEXT_MB)}\n</similar_tasks>"
        )
    return "\n\n".join(notes)
