"""The agent's tools. To add one, write a function of strings and list it in `TOOLS`.

The model reads each docstring as the tool's description.
"""

from __future__ import annotations

import os
import re
import select
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Callable

SHELL_TIMEOUT_S = 120
TRIALS_TIMEOUT_S = 7200  # as an improver, it may wait for whole trials
MAX_OUTPUT = 16_000
BOM = "\ufeff"
KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")  # kept from the commands that a model writes


def shell(command: str) -> str:
    """Run a command in a new shell in the task's folder, to read files or run programs. It gets no input
    and two minutes, and long output loses its middle. Start servers or long jobs with `> FILE 2>&1 &`."""
    with subprocess.Popen(
        [shutil.which("bash") or "/bin/sh", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={k: v for k, v in os.environ.items() if k not in KEYS},
        start_new_session=True,
    ) as process:
        limit_s = TRIALS_TIMEOUT_S if "siftloop-try" in command else SHELL_TIMEOUT_S
        deadline = time.monotonic() + limit_s
        try:
            output = _read_output(process, deadline)
            status = f"[exit status {process.wait(max(0, deadline - time.monotonic()))}]"
        except subprocess.TimeoutExpired:
            status = f"[stopped after {limit_s} s]"
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return f"{output.rstrip()}\n{status}".lstrip("\n")


def _read_output(process: subprocess.Popen[bytes], deadline: float) -> str:
    """Keep both ends of the output. Stop soon after the shell does, even if a child holds the pipe open."""
    assert process.stdout
    kept, dropped, half = bytearray(), 0, MAX_OUTPUT // 2
    while time.monotonic() < deadline:
        if process.poll() is not None:
            deadline = min(deadline, time.monotonic() + 0.2)
        if select.select([process.stdout], [], [], 0.05)[0]:
            chunk = os.read(process.stdout.fileno(), 1 << 16)
            if not chunk:
                break
            kept += chunk
            dropped += max(0, len(kept) - MAX_OUTPUT)
            del kept[half:-half]
    if dropped:
        kept[half:half] = f"\n[... {dropped} bytes left out ...]\n".encode()
    return kept.decode("utf-8", "replace")


def edit(path: str, old: str, new: str) -> str:
    """Replace the text `old` with `new` in a file. `old` must occur exactly once, so copy it with its
    indentation and enough of the lines around it."""
    if not old.strip():
        raise ValueError("`old` is empty. Quote the text to replace, or use `write` for a whole file.")
    text = _read(Path(path))
    lines = old.replace("\r\n", "\n").split("\n")
    exact = r"\r?\n".join(map(re.escape, lines))
    ignoring_trailing_space = r"[ \t]*\r?\n".join(re.escape(line.rstrip(" \t")) for line in lines)
    matches = list(re.finditer(exact, text))
    if not matches and lines[-1] == lines[-1].rstrip():
        matches = list(re.finditer(ignoring_trailing_space, text))
    if not matches:
        raise ValueError(_why_not_found(old, text))
    if len(matches) > 1:
        raise ValueError(f"`old` occurs {len(matches)} times. Add the lines around the one that you mean.")
    start, end = matches[0].span()
    changed = text[:start] + _with_line_ends_of(text, new) + text[end:]
    if changed == text:
        raise ValueError("`new` is the same as `old`, so nothing changed.")
    _save(Path(path), changed)
    return f"Edited {path}."


def _why_not_found(old: str, text: str) -> str:
    near = re.search(r"\s*".join(map(re.escape, old.split())), text)
    if not near:
        return "`old` does not occur in the file. Read the file again, and copy the text exactly."
    found = text[text.rfind("\n", 0, near.start()) + 1 : near.end()].encode("utf-8", "replace").decode()
    return f"`old` differs from the file in whitespace. The file has:\n{shorten(found)}"


def write(path: str, content: str) -> str:
    """Create a file, and any folders above it, or replace all of its content."""
    file = Path(path)
    if file.is_file():
        before = _read(file)
        content = (BOM if before.startswith(BOM) else "") + _with_line_ends_of(before, content.lstrip(BOM))
    file.parent.mkdir(parents=True, exist_ok=True)
    _save(file, content)
    return f"Wrote {path}."


def _read(file: Path) -> str:
    """Line ends and bytes that are not UTF-8 pass through `_read` and `_save` unchanged."""
    return file.read_bytes().decode("utf-8", "surrogateescape")


def _save(file: Path, text: str) -> None:
    file.write_bytes(text.encode("utf-8", "surrogateescape"))


def _with_line_ends_of(original: str, text: str) -> str:
    mostly_crlf = original.count("\r\n") * 2 > original.count("\n")
    return re.sub(r"\r?\n", "\r\n" if mostly_crlf else "\n", text)


def shorten(text: str, limit: int = 2000) -> str:
    return text if len(text) <= limit else f"{text[:limit]} [...]"


def _parameters(tool: Callable[..., str]) -> list[str]:
    return list(tool.__code__.co_varnames[: tool.__code__.co_argcount])


TOOLS: dict[str, Callable[..., str]] = {"shell": shell, "edit": edit, "write": write}
DESCRIPTIONS = [
    {
        "name": name,
        "description": " ".join((tool.__doc__ or "").split()),
        "parameters": {
            "type": "object",
            "properties": {parameter: {"type": "string"} for parameter in _parameters(tool)},
            "required": _parameters(tool),
        },
    }
    for name, tool in TOOLS.items()
]


def run(name: str, arguments: dict[str, Any] | None) -> str:
    """A tool's result. Whatever goes wrong becomes a result too, so that the model can put it right."""
    if name not in TOOLS:
        return f"Error: there is no tool {name!r}. The tools are {', '.join(TOOLS)}."
    wanted = _parameters(TOOLS[name])
    if arguments is None or not all(isinstance(arguments.get(key), str) for key in wanted):
        return f"Error: {name} takes a JSON object with these strings: {', '.join(wanted)}."
    try:
        return TOOLS[name](*(arguments[key] for key in wanted))
    except (OSError, ValueError) as error:
        return f"Error: {error}"
