"""usage: siftloop-try [--all] [--failures] [--json] [TASK ...]

Runs your working copy on shown tasks, by default those under trials/, and prints each score beside the
parent's, with the folder of its trace.

  --all       every shown task
  --failures  print only the totals and the tasks that fall short
  --json      print a list of objects with task, score, parent and folder
"""

# This runs inside an improver's sandbox, on any Python from 3.8, and imports little so as to start quickly.
from __future__ import annotations

import hashlib
import json
import os
import socket
import sys
from binascii import b2a_base64

FLAGS = ("--all", "--failures", "--json")
LITTER = {".git", "__pycache__", "node_modules", ".venv", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


def working_copy(root: str, parent: dict[str, str]) -> dict[str, tuple[str | None, bool]]:
    """By name, each file's content, or None where it is the parent's, and whether it is executable."""
    files = {}
    for folder, inner, names in os.walk(root):
        inner[:] = [name for name in inner if name not in LITTER]
        for path in (os.path.join(folder, name) for name in names):
            if os.path.isfile(path) and not os.path.islink(path):
                with open(path, "rb") as file:
                    data = file.read()
                name = os.path.relpath(path, root)
                same = parent.get(name) == hashlib.sha256(data).hexdigest()
                files[name] = (
                    None if same else b2a_base64(data, newline=False).decode(),
                    bool(os.stat(path).st_mode & 0o100),
                )
    return files


def post(address: str, body: bytes) -> bytes:
    token, _, place = address.partition("@")
    host, _, port = place.rpartition(":")
    head = (
        f"POST /siftloop/try HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(head.encode() + body)
        return connection.makefile("rb").read().partition(b"\r\n\r\n")[2]


def main(words: list[str]) -> int:
    end = words.index("--") if "--" in words else len(words)
    flags = {word for word in words[:end] if word.startswith("--") or word == "-h"}
    if flags - set(FLAGS):
        wants_help = bool(flags & {"-h", "--help"})
        print(__doc__, file=sys.stdout if wants_help else sys.stderr)
        return 0 if wants_help else 2
    with open(os.path.join(os.path.dirname(__file__), "parent.json")) as file:
        files = working_copy(os.environ["SIFTLOOP_WORKSPACE"], json.load(file))
    traces = os.environ["SIFTLOOP_TRACES"]
    asked = {
        "tasks": [word for word in words[:end] if word not in flags] + words[end + 1 :],
        "all": "--all" in flags,
        "failures": "--failures" in flags,
        "traces": traces,
        "files": files,
    }
    try:
        reply = json.loads(post(os.environ["SIFTLOOP_TRY"], json.dumps(asked).encode()))
    except (OSError, ValueError) as error:
        print(
            f"The run could not be reached ({error}). Are there large files in your folder?", file=sys.stderr
        )
        return 1
    for name, text in reply.get("files", {}).items():
        os.makedirs(os.path.dirname(f"{traces}/{name}"), exist_ok=True)
        with open(f"{traces}/{name}", "wb") as trace:
            trace.write(text.encode(errors="replace"))
    if "results" in reply:
        text = json.dumps(reply["results"]) if "--json" in flags else reply["text"]
        sys.stdout.buffer.write(f"{text}\n".encode(errors="replace"))
    if reply.get("error"):
        print(reply["error"]["message"], file=sys.stderr)
        return int(reply["error"].get("exit", 1))
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
